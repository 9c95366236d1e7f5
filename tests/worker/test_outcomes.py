from datetime import datetime, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from celery_tempus import Job, RunFailed
from tests.support.waiting import wait_for

TASKS = """
@app.task(name="echo")
def echo(*args, **kwargs):
    run = current_run()
    note("echo", run=run and run.id, job=run and run.job, types=[type(arg).__name__ for arg in args])
    return [args, kwargs]

@app.task(name="fail")
def fail():
    raise KeyError("no such customer")

@app.task(name="patient", bind=True, max_retries=2)
def patient(self, word):
    request = self.request
    note("patient", word=word, retries=request.retries, attempt=current_run().attempt, eta=request.eta)
    if self.request.retries < 2:
        raise self.retry(args=[word + "!"], exc=OSError("busy"), countdown=0.1)
    return word

class InContext(app.Task):
    def __call__(self, *args, **kwargs):
        return {"wrapped": self.run(*args, **kwargs)}

@app.task(name="wrapped", base=InContext)
def wrapped():
    return current_run().job
"""
VALUES = [
    None,
    "żółć 🎉",
    datetime(2027, 3, 1, 9, tzinfo=timezone.utc),
    Decimal("1.10"),
    UUID(int=7),
    b"\xff\x00",
]


@pytest.mark.parametrize(
    ("pool", "database"),
    [("prefork", "postgresql"), ("threads", "mariadb"), ("solo", "sqlite"), ("gevent", "postgresql")],
)
def test_every_pool_claims_runs_and_records_their_outcomes(make_cluster, pool, database):
    cluster = make_cluster(database=database)
    cluster.write_app(TASKS)
    jobs, runs = cluster.tempus.jobs, cluster.tempus.runs
    jobs.save(Job(name="echo", task="echo", args=VALUES, kwargs={"nested": {"a": [1]}}))
    jobs.save_many([Job(name=name, task=name) for name in ("fail", "wrapped")])
    jobs.save(Job(name="patient", task="patient", args=["go"]))
    cluster.worker(pool=pool)
    cluster.beat()
    echo, fail, patient, wrapped = map(jobs.run, ("echo", "fail", "patient", "wrapped"))

    assert echo.wait(60) == [VALUES, {"nested": {"a": [1]}}]
    [seen] = cluster.ledger("echo")
    assert (seen["run"], seen["task_id"], seen["job"]) == (echo.id, echo.id, "echo")
    assert seen["types"] == ["NoneType", "str", "datetime", "Decimal", "UUID", "bytes"]
    run = runs.get(echo.id)
    assert (run.state, run.trigger, run.attempt, run.queue) == ("succeeded", "manual", 1, "celery")
    assert run.worker == "worker1@localhost"
    assert run.started_at <= run.finished_at

    with pytest.raises(RunFailed, match="KeyError: 'no such customer'") as failed:
        fail.wait(60)
    assert 'raise KeyError("no such customer")' in failed.value.run.traceback

    assert patient.wait(60) == "go!!"
    tries = [
        (line["word"], line["retries"], line["attempt"], bool(line["eta"]))
        for line in cluster.ledger("patient")
    ]
    assert tries == [("go", 0, 1, False), ("go!", 1, 2, True), ("go!!", 2, 3, True)]
    attempts = runs.get(patient.id).attempts
    assert [(item.state, item.error) for item in attempts] == [("failed", "OSError: busy")] * 2 + [
        ("succeeded", None)
    ]

    assert wrapped.wait(60) == {"wrapped": "wrapped"}

    plain = cluster.app.send_task("echo")
    assert wait_for(lambda: cluster.ledger("echo")[1:])[0]["run"] is None
    assert runs.get(plain.id) is None


def test_a_worker_on_another_store_says_so_and_runs_the_task_untracked(cluster):
    cluster.write_app(TASKS)
    cluster.write_app(
        TASKS, name="elsewhere", tempus_database_url=f"sqlite:///{cluster.folder / 'other.sqlite3'}"
    )
    cluster.tempus.jobs.save(Job(name="echo", task="echo"))
    worker = cluster.worker(app="elsewhere", pool="solo")
    cluster.beat()
    handle = cluster.tempus.jobs.run("echo")

    [seen] = wait_for(lambda: cluster.ledger("echo"))
    assert (seen["task_id"], seen["run"]) == (handle.id, None)
    assert "belongs to another store" in worker.log
    assert [run.id for run in cluster.wait_for_runs("echo", "sent")] == [handle.id]
