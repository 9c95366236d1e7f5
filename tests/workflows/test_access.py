"""A project's masks and quota hold for the steps of its workflows."""

import json

import pytest

from celery_tempus.admin import Admin
from celery_tempus.errors import Forbidden, NotFound
from celery_tempus.model.access import Access, Grant
from celery_tempus.model.outcome import Outcome, Replacement
from celery_tempus.model.project import Project

STEPS = {"group": [{"task": "send", "args": ["ana@example.com"], "queue": "mail"}] * 2}


pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def admin_of(driver, project, role):
    return Admin(driver.tempus._context, Access(actor="ana", projects={project: Grant(role, False)}))


@pytest.fixture
def operator(driver):
    operator = Admin(driver.tempus._context, Access("root", Grant("admin", True)))
    operator.projects.save(Project(name="crm", tasks=["send"], queues=["mail"], concurrency=1))
    operator.jobs.save({"name": "crm/mail", "workflow": STEPS})
    return operator


def test_a_reader_sees_the_steps_without_their_data_and_a_stranger_sees_none(driver, operator):
    workflow = driver.jobs.run("crm/mail").id
    step = driver.work(ValueError("ana@example.com is unknown"))[0].id
    reader, stranger = admin_of(driver, "crm", "reader"), admin_of(driver, "other", "writer")

    seen = [reader.runs.show(workflow), reader.runs.show(step), reader.runs.page(workflow=workflow)]
    assert [part.run.error for part in seen[0].steps.parts] == ["ValueError"] * 2
    assert len(seen[2].items) == 2
    assert "example.com" not in str([*seen, reader.jobs.show("crm/mail"), reader.dlq.page()])
    with pytest.raises(Forbidden):
        reader.runs.cancel(step)
    assert stranger.runs.page().items == []
    with pytest.raises(NotFound):
        stranger.runs.show(step)


def test_the_projects_quota_holds_for_each_step_and_not_for_the_whole(driver, operator):
    driver.jobs.run("crm/mail")
    driver.finish(driver.start())
    driver.finish(driver.start())
    assert driver.runs.list(job="crm/mail")[0].state == "succeeded"


def test_narrowing_a_project_moves_or_pauses_its_workflows(driver, operator):
    operator.projects.save(Project(name="crm", tasks=["send"], queues=["slow"]))
    job = driver.jobs.get("crm/mail")
    assert (job.queue, job.workflow["group"][0].get("queue")) == ("slow", None)
    operator.projects.save(Project(name="crm"))
    assert "may no longer run send" in driver.jobs.get("crm/mail").pause_reason


def test_a_project_cannot_choose_the_arguments_of_a_task_that_its_own_was_replaced_by(driver, operator):
    operator.jobs.save({"name": "crm/one", "task": "send"})
    run = driver.jobs.run("crm/one").id
    call = json.dumps({"task": "send", "workflow": {"task": "remove", "args": ["/tmp/draft"]}})
    driver.finish(driver.start(), Outcome("sent", replacement=Replacement(call, 1)))
    driver.work(OSError())

    writer = Admin(driver.tempus._context, Access(actor="ana", projects={"crm": Grant("writer", True)}))
    with pytest.raises(Forbidden, match="may not run the task remove"):
        writer.dlq.replay([run], args=["/"])
    writer.dlq.replay([run])
    assert [step.args for step in driver.work()] == [["/tmp/draft"]]
