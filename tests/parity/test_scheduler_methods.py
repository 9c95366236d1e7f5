"""What an app may do with the scheduler object, its entries and its schedules under stock beat."""

import logging
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from celery import Celery, beat
from celery.schedules import BaseSchedule, crontab, solar

from celery_tempus import Cron, Job, Scheduler, Tempus
from celery_tempus.schedules import needs_code, parse_schedule
from celery_tempus.testing import Sandbox
from tests.support.waiting import wait_for
from tests.testing.tasks import named_task

LONG_AGO = datetime(2001, 1, 1, tzinfo=timezone.utc)


def due(**fields):
    """An entry that fires once, straight away."""
    last_run_at = datetime.now(timezone.utc) - timedelta(minutes=61)
    return {"task": "shop.work", "schedule": 3600, "last_run_at": last_run_at, **fields}


@pytest.fixture
def cluster(request, make_cluster):
    return make_cluster(database=getattr(request, "param", "sqlite"))


@pytest.fixture
def app(cluster, cleanup):
    app = Celery("shop", broker=cluster.broker_url, set_as_current=False)
    app.conf.update(tempus_database_url=cluster.database_url, result_expires=None)
    cleanup.enter_context(app)
    cleanup.callback(Tempus(app).close)
    return app


@pytest.fixture
def start(app, cleanup, monkeypatch):
    monkeypatch.setattr("celery_tempus.scheduler.beat._tune_interpreter", lambda: None)

    def start(kind=Scheduler, **entries):
        app.conf.beat_schedule = entries
        scheduler = kind(app, max_interval=0.05)
        cleanup.callback(scheduler.close)
        scheduler.tick()
        return scheduler

    return start


def tick_until(scheduler, condition):
    def ticked():
        scheduler.tick()
        return condition()

    return wait_for(ticked, "the scheduler")


def test_entries_are_added_replaced_and_removed_on_a_running_beat(cluster, start):
    scheduler = start(
        first={"task": "shop.work", "schedule": crontab(0, 3)},
        text={"task": "shop.work", "schedule": "@daily"},
    )
    assert scheduler.schedule["first"].schedule == crontab(0, 3)

    scheduler.add(name="added", **due(args=[beat.BeatLazyFunc(int, "1")]))
    scheduler.update_from_dict({"updated": due(args=[2])})
    tick_until(scheduler, lambda: cluster.depth() == 2)
    assert sorted(message.decode()[0] for message in cluster.messages()) == [[1], [2]]

    scheduler.merge_inplace({"first": {"task": "shop.other", "schedule": 60}})
    jobs = cluster.tempus.jobs
    tick_until(scheduler, lambda: jobs.get("first").task == "shop.other")
    assert {job.name for job in jobs if job.paused} == {"added", "updated"}


@pytest.mark.parametrize("cluster", ["sqlite", "postgresql", "mariadb"], indirect=True)
def test_apply_entry_runs_once_for_each_attempt_and_not_for_a_resend(cluster, start):
    applied = []

    class Stamping(Scheduler):
        def apply_entry(self, entry, producer=None):
            applied.append((entry.name, list(entry.args), entry.total_run_count))
            entry.options["headers"]["stamp"] = len(applied)
            super().apply_entry(entry, producer=producer)

    scheduler = start(Stamping, job=due(args=[7]))
    tick_until(scheduler, cluster.depth)
    [run] = cluster.tempus.runs.list()
    assert [(message.headers["id"], message.headers["stamp"]) for message in cluster.messages()] == [
        (run.id, 1)
    ]

    def make_due_again(**values):
        runs = cluster.tempus.store.tables.runs
        cluster.tempus.store.write(
            lambda tx: tx.execute(
                runs.update().values(
                    state="pending", wake_at=tx.now, finished_at=None, sent_at=None, **values
                )
            )
        )
        tick_until(scheduler, cluster.depth)
        return [message.headers["stamp"] for message in cluster.messages()]

    assert make_due_again() == [1]
    assert make_due_again(attempt=2) == [2]
    cluster.tempus.jobs.run("job")
    tick_until(scheduler, cluster.depth)
    assert applied == [("job", [7], 0)] * 2


def test_an_apply_entry_that_sends_nothing_or_fails_leaves_a_true_row(cluster, start):
    class Choosy(Scheduler):
        def apply_entry(self, entry, producer=None):
            if entry.name != "held":
                super().apply_entry(entry, producer=producer)

    scheduler = start(Choosy, held=due(), broken=due(options={"serializer": "none such"}), fine=due())
    tick_until(
        scheduler, lambda: len([run for run in cluster.tempus.runs.list() if run.state != "pending"]) == 3
    )
    runs = {run.job: run for run in cluster.tempus.runs.list()}
    assert (runs["held"].state, runs["held"].reason) == (
        "skipped",
        "The scheduler's apply_entry declined to send it.",
    )
    assert (runs["broken"].state, runs["fine"].state) == ("failed", "sent")
    assert "none such" in runs["broken"].error


def test_an_entry_keeps_its_fixed_task_id_under_a_wrapped_apply_entry(cluster, start):
    class Monitored(Scheduler):
        def apply_entry(self, entry, producer=None):
            super().apply_entry(entry, producer=producer)

    scheduler = start(Monitored, job=due(options={"task_id": "fixed"}))
    tick_until(scheduler, lambda: [run.state for run in cluster.tempus.runs.list()] == ["sent"])
    assert [message.headers["id"] for message in cluster.messages()] == ["fixed"]


def test_nothing_is_stored_twice_where_nobody_wraps_apply_entry(cluster, start):
    tick_until(start(job=due()), cluster.depth)
    store = cluster.tempus.store
    assert [row.message_json for row in store.read(lambda tx: tx.all(tx.tables.runs.select()))] == [None]


@pytest.mark.parametrize("owner", ["scheduler", "entry"])
def test_an_is_due_of_the_scheduler_or_of_its_entries_decides(cluster, start, owner, caplog):
    class OwnEntry(beat.ScheduleEntry):
        def is_due(self):
            return self.name == "chosen", 3600

    class ByEntry(Scheduler):
        Entry = OwnEntry

    class ByItself(Scheduler):
        def is_due(self, entry):
            return entry.name == "chosen", 3600

        def reserve(self, entry):
            raise NotImplementedError

    kind = ByEntry if owner == "entry" else ByItself
    with caplog.at_level(logging.ERROR):
        scheduler = start(kind, chosen={"task": "shop.work", "schedule": 9999}, other=due())
    tick_until(scheduler, cluster.depth)
    assert [run.job for run in cluster.tempus.runs.list()] == ["chosen"]
    assert ("ByItself.reserve is overridden" in caplog.text) == (kind is ByItself)


def test_a_schedules_wait_after_a_yes_outlasts_a_restart_but_not_a_change(app):
    class MonthEnd(BaseSchedule):
        def __init__(self, wait):
            super().__init__()
            self.wait = wait

        def is_due(self, last_run_at):
            return True, self.wait

    named_task(app, name="work")(lambda: None)
    app.conf.beat_schedule = {"job": {"task": "work", "schedule": MonthEnd(86_400)}}
    with Sandbox(app) as sandbox:
        assert len(sandbox.advance("1h")) == 1
        app.conf.beat_schedule["job"]["schedule"] = MonthEnd(86_400)
        assert not sandbox.advance("1h")
        app.conf.beat_schedule["job"]["schedule"] = MonthEnd(1000)
        assert len(sandbox.advance("1h")) == 4


def test_an_entry_keeps_the_name_header_of_the_imported_job_that_it_takes_over(cluster, start):
    headers = {"periodic_task_name": "job"}
    cluster.tempus.jobs.save(Job(name="job", task="shop.work", options={"headers": headers}))
    options = {"expire_seconds": 50, "headers": {"tenant": "acme"}}
    scheduler = start(job=due(args=[beat.BeatLazyFunc(int)], options=options))
    cluster.tempus.jobs.run("job")
    tick_until(scheduler, cluster.depth)
    [message] = cluster.messages()
    assert message.headers.items() >= {**headers, "tenant": "acme"}.items()
    assert cluster.tempus.jobs.get("job").expires == timedelta(seconds=50)


def changed(schedule, **state):
    vars(schedule).update(state)
    return schedule


def test_a_schedule_object_with_state_of_its_own_is_not_taken_for_data(app):
    high_up = solar("sunrise", 41, 29)
    high_up.cal.elev = 3000
    for schedule in (
        changed(crontab(app=app), tz=ZoneInfo("Asia/Tokyo")),
        changed(crontab(app=app), utc_enabled=False),
        changed(crontab(), remaining_estimate=lambda _: timedelta(0)),
        high_up,
    ):
        with pytest.raises(ValueError, match="only work in beat_schedule"):
            parse_schedule(schedule)
    used = crontab(0, 3, app=app)
    used.is_due(LONG_AGO)
    assert not needs_code(used)
    assert not needs_code(solar("sunrise", 41, 29))
    assert parse_schedule(changed(crontab(0, 3), hour={4})) == Cron("0 4 * * *")
