JOBS = """
- {name: a, task: work, limits: [{name: reports, concurrency: 0}]}
- {name: b, task: work, limits: [{name: api, rate: fast}]}
"""


def test_an_operator_sees_a_limit_and_its_line_and_changes_it(cli, driver):
    assert "no limits" in cli("limits").stdout
    synced = cli.sync(JOBS, code=3)
    assert "not a rate" in synced.stdout + synced.stderr
    cli("jobs add c --task work --set 'limits=[{name: reports, concurrency: 0}]'")
    ids = [driver.jobs.run(name).id for name in "ac"]
    assert driver.dispatch() == []
    shown = cli.json(f"runs show {ids[1]}")
    assert (shown["waiting_for"], shown["limit"], shown["place"]) == ("limit", "reports", 2)
    assert "'reports', at place 2" in cli(f"runs show {ids[1]}").stdout
    assert [(limit["name"], limit["waiting"]) for limit in cli.json("limits")] == [("reports", 2)]

    cli("limits set reports --concurrency 1")
    assert "1 (declared: 0)" in cli("limits list").stdout
    assert [ticket.run_id for ticket in driver.dispatch()] == ids[:1]
    assert "did you mean 'reports'" in cli("limits reset report", 1).stderr
    cli("limits set reports", 2)
    cli("limits reset reports")
    assert driver.tempus.limits.get("reports").concurrency == 0


def test_a_project_has_a_quota_and_cannot_name_the_limits_of_others(cli, driver):
    cli("projects add shop --task work --concurrency 0 --rate 5/m")
    assert driver.tempus.limits.get("project:shop")[2:4] == (0, "5/m")
    cli("projects edit shop --concurrency ''")
    assert driver.tempus.limits.get("project:shop")[2:4] == (None, "5/m")
    cli("jobs add shop/a --task work --set 'limits={name: shop/api, concurrency: 1}'")
    assert (
        "only limits such as `shop/api`"
        in cli("jobs add shop/b --task work --set 'limits={name: api, concurrency: 1}'", 1).stderr
    )
