"""Edits of jobs through the HTTP API: versions, races, and what is recorded."""

from functools import partial
from types import SimpleNamespace

from celery_tempus.engine.access import projects
from celery_tempus.engine.jobs import jobs
from celery_tempus.errors import Conflict
from celery_tempus.model.access import Grant
from tests.flower.site import LOGIN, ok
from tests.support.driver import race


def edit(site, name, changes, version=None):
    return site.api.post(f"jobs/{name}/edit", json={"changes": changes}, params={"version": version or ""})


def test_of_the_edits_and_deletions_that_race_from_one_version_one_wins(any_site):
    site = any_site

    def by_api(queue, version):
        return edit(site, "pay", {"queue": queue}, version).status_code

    def by_python(queue, version):
        try:
            site.driver.jobs.save({"name": "pay", "task": "work", "queue": queue}, version=version)
        except Conflict:
            return 409
        return 200

    def delete(queue, version):
        return site.api.post("jobs/pay/delete", params={"version": version}).status_code

    for turn in range(12):
        version = site.driver.save("pay", queue="first").version
        rivals = {
            "a": by_api,
            "b": by_api,
            "c": by_python,
            "d": by_python,
            **({None: delete} if turn % 2 else {}),
        }
        statuses = race([partial(rival, queue, version) for queue, rival in rivals.items()])
        assert sorted(statuses) == [200] + [409] * (len(rivals) - 1)
        job = site.driver.jobs.get("pay")
        assert (job and job.queue) == [*rivals][statuses.index(200)]


def test_an_edit_without_a_version_undoes_no_other(any_site):
    changes = {"queue": "slow", "priority": 3, "description": "words", "max_failures": 2}
    for _ in range(5):
        any_site.driver.save("pay")
        replies = race([partial(edit, any_site, "pay", {field: value}) for field, value in changes.items()])
        assert {reply.status_code for reply in replies} in ({200}, {200, 409})
        made = dict(pair for pair, reply in zip(changes.items(), replies, strict=True) if reply.is_success)
        assert any_site.driver.jobs.get("pay").to_data() == {"name": "pay", "task": "work", **made}


def test_a_version_stands_for_one_definition_of_one_job(site):
    for name in ("a", "b"):
        site.driver.save(name, every=60, kwargs={"token": "hunter2"})
    job = site.get("jobs/a")
    version, definition = job["version"], job["definition"]
    site.driver.tick(60)
    site.post("jobs/a/pause")
    assert site.get("jobs/a")["version"] == version

    ok(site.api.post("jobs", json={**definition, "name": "b"}, params={"version": version}), 409)
    for changes in ({"name": "b"}, {"project": "other"}):
        assert "cannot be renamed" in ok(edit(site, "a", changes, version), 422)["error"]
    assert "did you mean 'queue'" in ok(edit(site, "a", {"qeueu": "x"}), 422)["error"]

    site.driver.jobs.delete("a")
    assert (
        "has been deleted"
        in ok(site.api.post("jobs", json=definition, params={"version": version}), 409)["error"]
    )
    ok(edit(site, "a", {}), 404)
    site.driver.save("a", every=60, kwargs={"token": "hunter2"})
    ok(site.api.post("jobs/a/delete", params={"version": version}), 409)
    assert site.post("jobs", {**definition, "queue": "slow"})["queue"] == "slow"
    site.post("jobs/a/delete")


def test_a_version_cannot_confirm_a_guess_at_a_secret(site):
    def version_with(token):
        return site.driver.save("pay", kwargs={"token": token}).version

    def computed_with(token, **columns):
        row = site.driver.store.read(jobs.find, "pay")
        guess = {"call_json": row.call_json.replace("hunter2", token), **columns}
        return jobs.version_of(SimpleNamespace(**{**row._mapping, **guess}))

    assert len({version_with(token) for token in ("hunter2", "wrong", "hunter2")}) == 3
    version = site.get("jobs/pay")["version"]
    assert version_with("hunter2") == computed_with("hunter2") == version
    assert computed_with("hunter2", version_salt="a guess") != version
    # 0.1.0 writes no salt.
    assert computed_with("hunter2", version_salt=None) == computed_with("wrong", version_salt=None)
    assert computed_with("hunter2", version_salt=None) != computed_with("", version_salt=None, updated_at=0)


def test_a_time_among_the_arguments_is_recorded_as_it_was_typed(site):
    site.driver.save("pay", timezone="Asia/Tokyo")
    ok(edit(site, "pay", {"kwargs": {"since": "2020-01-02 03:04:05 UTC"}}))
    for path in ("/actions", "/jobs/pay"):
        assert "to &quot;2020-01-02 03:04:05 UTC&quot;" in site.page(path)


def test_what_an_edit_changed_is_recorded_and_shown_only_to_those_who_may_see_it(site):
    site.post("projects", {"name": "shop", "tasks": ["work"]})
    site.driver.save(
        "shop/pay", project="shop", kwargs={"to": "ann", "token": "hunter2", "n": 1}, retry={"attempts": 2}
    )
    kwargs = {"to": "bob", "token": "hunter3", "n": True, "dsn": "redis://me:hunter4@cache"}
    job = ok(
        edit(site, "shop/pay", {"kwargs": kwargs, "retry.attempts": 3, "schedule": "@daily", "then": "other"})
    )
    assert job["actions"][0]["detail"].splitlines() == [
        'kwargs.to from "ann" to "bob"',
        "kwargs.token changed",
        "kwargs.n from 1 to true",
        f'kwargs.dsn from unset to "{job["kwargs"]["dsn"]}"',
        "retry.attempts from 2 to 3",
        'then from unset to [{"job": "other"}]',
        'schedule from unset to "@daily"',
    ]
    assert "hunter" not in str(job)

    site.driver.store.write(projects.set_member, projects.EVERYWHERE, "root", Grant("admin"))
    site.driver.store.write(projects.set_member, "shop", LOGIN[0], Grant("reader", sees_data=False))
    job = site.get("jobs/shop/pay")
    assert job["actions"][0]["detail"].splitlines()[:3] == [
        "kwargs changed",
        "retry.attempts from 2 to 3",
        "then changed",
    ]
    assert job["version"] is None
    for path in ("", "/jobs/shop/pay"):
        assert "bob" not in site.page(path)
