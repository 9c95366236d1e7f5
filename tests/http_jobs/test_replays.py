"""A project's limits follow its calls into the dead letters."""

import pytest

from celery_tempus.admin import Admin
from celery_tempus.context import Context
from celery_tempus.errors import Forbidden, InvalidInput
from celery_tempus.model.access import Access, Grant
from celery_tempus.model.project import Project
from tests.http_jobs.target import reply


@pytest.fixture
def writer(tempus, admin, target):
    admin.projects.save(Project(name="billing", base_url=f"{target.url}/hooks", env=["BILLING_TOKEN"]))
    return Admin(Context.of(tempus.app), Access("wanda", projects={"billing": Grant("writer")}))


def test_corrected_arguments_are_held_to_the_limits(call, writer, sandbox, target):
    target.will(reply(404), reply())
    letter = call("/typo", name="billing/hook")
    for kwargs in (
        {"url": "/../admin"},
        {"url": f"{target.url}/admin", "project": None},
        {"url": "/right", "headers": {"X-Note": {"env": "HOME"}}},
    ):
        with pytest.raises(InvalidInput, match="Nothing was replayed"):
            writer.dlq.replay([letter.id], kwargs=kwargs)
    writer.dlq.replay([letter.id], kwargs={"url": "/right", "project": "other"})
    replay = sandbox.advance()[-1]
    assert (replay.state, replay.kwargs["project"]) == ("succeeded", "billing")
    assert target.paths == ["/hooks/typo", "/hooks/right"]


def test_the_arguments_of_one_run_are_held_to_the_limits(call, writer, sandbox, target):
    target.will(reply(), reply())
    call("/usual", name="billing/hook")
    for wrong in (
        {"kwargs": {"url": "/../admin"}},
        {"kwargs": {"url": f"{target.url}/admin", "project": None}},
        {"kwargs": {"headers": {"X-Note": {"env": "HOME"}}}},
        {"kwargs": {"body": "********"}},
        {"args": [f"{target.url}/admin"]},
    ):
        with pytest.raises(InvalidInput):
            writer.jobs.run("billing/hook", **wrong)
    writer.jobs.run("billing/hook", kwargs={"url": "/other", "project": "other"})
    assert sandbox.advance()[-1].kwargs["project"] == "billing"
    assert target.paths == ["/hooks/usual", "/hooks/other"]


def test_a_deleted_projects_letter_does_not_become_the_operators(call, admin, sandbox, target):
    admin.projects.save(Project(name="billing"))
    letter = call(target.url, name="billing/hook")
    admin.jobs.delete("billing/hook")
    admin.projects.delete("billing")
    admin.dlq.replay([letter.id])
    replay = sandbox.advance()[-1]
    assert (replay.state, target.requests) == ("failed", [])
    assert "does not exist" in replay.error


def test_a_variable_that_is_taken_away_is_no_longer_sent(call, admin, writer, sandbox, target, monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", "k3y")
    target.will(reply(500))
    letter = call({"url": "/", "headers": {"Cookie": {"env": "BILLING_TOKEN"}}}, name="billing/hook")
    admin.projects.save(Project(name="billing", base_url=target.url))
    writer.dlq.replay([letter.id])
    assert "may not read" in sandbox.advance()[-1].error
    assert len(target.requests) == 1


def test_a_member_cannot_choose_the_arguments_of_a_task_outside_the_limits(tempus, writer, sandbox):
    @tempus.app.task(name="refund", shared=False)
    def refund(amount):
        raise RuntimeError

    tempus.jobs.save({"name": "billing/refund", "task": "refund", "args": [1]})
    letter = tempus.jobs.run("billing/refund")
    sandbox.advance()
    with pytest.raises(Forbidden, match="refund"):
        writer.dlq.replay([letter.id], args=[1000])
