"""Filters, paging, charts and groups, on every database."""

import re
from html import unescape
from itertools import pairwise

from tests.flower.site import NOW, escaped, ok
from tests.support.driver import at
from tests.support.waiting import wait_for

ODD_NAMES = ["a/b/run", "100%_done", "%2F", "why?x=1#top", "tea 🍵+☕", "Back\\slash"]


def names(jobs):
    return [job["name"] for job in jobs]


def ids(runs):
    return [run["id"] for run in runs]


def test_jobs_are_searched_filtered_and_paged(any_site):
    site, driver = any_site, any_site.driver
    for name in ("b", "B", "a%c", "abc", "a_c", "é"):
        driver.save(name, every=60)
    driver.save("z", task="shop.Mail")
    driver.jobs.pause("abc")
    site.run("b", ValueError("no"))
    site.run("B")

    assert names(site.walk("jobs", limit=2)) == ["B", "a%c", "a_c", "abc", "b", "z", "é"]
    for search, expected in {"%": ["a%c"], "a_": ["a_c"], "mail": ["z"], "é": ["é"], "\0": []}.items():
        assert names(site.walk("jobs", search=search)) == expected
    for state, expected in {"paused": ["abc"], "failing": ["b"], "broken": []}.items():
        assert names(site.walk("jobs", state=state)) == expected
    assert names(site.walk("jobs", state="active", search="c", limit=1)) == ["a%c", "a_c"]
    assert [run["state"] for run in site.get("jobs/b")["recent"]] == ["failed"]

    following = re.search(r'rel="next" href="(.*?)"', site.page("/jobs", search="c", limit=2))[1]
    assert re.findall(r'class="name"><a .*?>(.*?)<', ok(site.pages.get(f"jobs{unescape(following)}"))) == [
        "abc"
    ]


def test_runs_are_filtered_and_paged(any_site):
    site, made = any_site, []
    site.driver.save("a")
    site.driver.save("b")
    for minute in range(6):
        site.driver.move_to(60 * minute)
        made.append(site.run("ab"[minute % 2], ValueError("no") if minute < 3 else None))
    site.driver.save("c", queue="slow")
    made.append(site.driver.jobs.run("c").id)

    for query, expected in [
        ({}, [6, 5, 4, 3, 2, 1, 0]),
        ({"job": "a"}, [4, 2, 0]),
        ({"job": "A"}, []),
        ({"state": ["failed", "pending"]}, [6, 2, 1, 0]),
        ({"job": "b", "state": "succeeded"}, [5, 3]),
        ({"queue": "slow"}, [6]),
        ({"trigger": "backfill"}, []),
        ({"since": "2030-01-01T00:02", "until": "2030-01-01T03:04+03:00"}, [3, 2]),
    ]:
        assert ids(site.walk("runs", limit=2, **query)) == [made[number] for number in expected], query
        assert re.findall(r'/tempus/runs/([\w-]+)"', site.page("/runs", **query)) == ids(
            site.walk("runs", **query)
        )
    assert 'value="2030-01-01T00:04"' in site.page("/runs", until="2030-01-01T03:04+03:00")
    assert site.get(f"runs/{made[0][:13]}")["id"] == made[0]
    for query in ({"after": "x"}, {"state": "gone"}, {"since": "soon"}, {"limit": 501}):
        assert ok(site.api.get("runs", params=query), 422)["fields"].keys() == query.keys()
        assert "That request is not valid" in ok(site.pages.get("runs", params=query), 422)


def test_the_charts_count_outcomes_and_coming_jobs(any_site):
    site, driver = any_site, any_site.driver
    driver.move_to(NOW - 100)
    for number in range(3):
        driver.save(f"nightly{number}", schedule="20 3 * * *")
    driver.save("noon", schedule="0 12 * * *")
    site.run("noon", ValueError("no"))
    site.run("noon")
    driver.save("backdated", schedule={"at": "2001-01-01T00:00:00Z"})
    driver.plan()
    driver.jobs.run("noon")
    driver.move_to(NOW - 58)
    driver.work()

    expected = ["</i>succeeded 3<", "</i>failed 1<", 'data-top="42 sec"', "begins at 03:15, with 3 jobs"]
    wait_for(lambda: all(map(site.page().__contains__, expected)), f"the overview to show {expected}")


def test_any_name_reaches_its_own_job(any_site):
    site = any_site
    for name in ODD_NAMES:
        site.post("jobs", {"name": name, "task": "work", "then": ODD_NAMES[: ODD_NAMES.index(name)][-1:]})
    listed = re.findall(r'class="name"><a href="/tempus(.*?)">(.*?)<', site.page("/jobs"))
    assert sorted(unescape(name) for _, name in listed) == sorted(ODD_NAMES)
    for path, name in listed:
        assert f"<h1>{name} " in site.page(path)
    for name in ODD_NAMES:
        path = f"jobs/{escaped(name)}"
        started = site.post(f"{path}/run")["ids"]
        assert ids(site.get(path)["history"]) == ids(site.walk("runs", job=name)) == started
    for before, name in pairwise(ODD_NAMES):
        links = site.get(f"jobs/{escaped(before)}")["links"]
        assert (name, before) in [(link["source"], link["target"]) for link in links]
    for name in ODD_NAMES:
        site.post(f"jobs/{escaped(name)}/delete")
    assert site.walk("jobs") == []


def test_damaged_jobs_are_shown_and_can_be_deleted(any_site):
    site, jobs = any_site, any_site.driver.store.tables.jobs
    damage = {"call_json": "{", "timing_json": "[]", "zone": "Mars/Olympus", "declared_fields": "{"}
    for column, value in damage.items():
        site.driver.save(column, every=60, then=[])
        run_id = site.run(column, ValueError("no"))
        site.driver.sql(jobs.update().where(jobs.c.name == column).values({column: value}))
        site.page(f"/runs/{run_id}")
    site.driver.save("whole", every=60, then=list(damage))

    for _ in ("before beat has noticed", "and after"):
        for path in ("", "/jobs", "/runs", "/dlq", "/jobs/whole", *(f"/jobs/{name}" for name in damage)):
            site.page(path)
        for name in damage:
            assert site.pages.get(f"edit/{name}").status_code in (200, 422)
        assert all(site.get(f"jobs/{name}")["problem"] for name in ("call_json", "timing_json", "zone"))
        site.driver.clock.moment = at(60)
        site.driver.plan()
    assert "zone" in names(site.walk("jobs", state="broken"))
    for name in damage:
        site.post(f"jobs/{name}/delete")
    assert names(site.walk("jobs")) == ["whole"]


def test_half_a_surrogate_pair_and_other_odd_values_are_shown(any_site):
    site, half = any_site, "\ud83c"
    site.driver.save("odd", args=[half, "\0"], kwargs={"by": {half: 1}})
    runs = [site.run("odd", [half, float("nan")]), site.run("odd", ValueError(half))]
    for path in ("/jobs/odd", "/edit/odd", *(f"/runs/{run_id}" for run_id in runs)):
        assert "\\ud83c" in site.page(path)
    for path in ("/jobs", "/runs", "/dlq"):
        site.page(path)
        assert site.walk(path)[0]["args"] == [half, "\0"]
    assert site.get("jobs/odd")["definition"]["kwargs"] == {"by": {half: 1}}
    assert "NaN" not in site.api.get(f"runs/{runs[0]}").text.replace('"NaN"', "")
    saved = site.api.post("jobs", content=rb'{"name": "odd", "task": "work", "args": ["\ud83d"]}')
    assert ok(saved)["args"] == ["\ud83d"]
