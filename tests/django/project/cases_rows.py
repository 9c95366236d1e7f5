"""django-celery-beat's rows, under a beat that the test steps, and whose own thread follows them."""

import logging
from datetime import timedelta
from unittest import TestCase
from zoneinfo import ZoneInfo

from shop.ready import app, names, tempus

# isort: split
from django.conf import settings
from django.db import connection
from django.utils import timezone
from django_celery_beat.models import (
    ClockedSchedule,
    CrontabSchedule,
    IntervalSchedule,
    PeriodicTask,
    PeriodicTasks,
)
from django_celery_beat.schedulers import ModelEntry

from celery_tempus.admin import Admin
from celery_tempus.context import Context
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.jobs import periodic_tasks
from celery_tempus.model.access import operator
from celery_tempus.scheduler.replica import Replica
from celery_tempus.sources.declarations import Declarations
from celery_tempus.sources.importers import django_beat
from celery_tempus.sources.importers.import_batch import ImportBatch
from tests.support.waiting import wait_for

context = Context.of(app)
HOUR = timedelta(hours=1)
TICK = {"task": "shop.tasks.work", "schedule": 0.2, "args": ["from the entry"]}


def every(number, period="hours"):
    return IntervalSchedule.objects.create(every=number, period=period)


def row(name, **fields):
    if not fields.keys() & {"interval", "crontab", "clocked"}:
        fields["interval"] = every(1)
    return PeriodicTask.objects.create(name=name, **{"task": "shop.tasks.work", **fields})


def clocked(name, at):
    return row(name, clocked=ClockedSchedule.objects.create(clocked_time=at), one_off=True)


def runs(name):
    return tempus.runs.list(job=name, limit=None)


def problems():
    found = Admin(context, operator("test")).overview.status().problems
    return {problem.subject: problem.message for problem in found if problem.kind == "job_refused"}


class WithBeat(TestCase):
    def setUp(self):
        self.beats = []
        self.addCleanup(self.stop)
        PeriodicTask.objects.all().delete()
        tables = context.store.tables
        for statement in (tables.jobs.delete(), tables.runs.delete()):
            context.store.write(lambda tx, statement=statement: tx.execute(statement))
        context.store.write(lambda tx: tx.execute(tables.state.update().values(left_periodic_tasks_at=None)))

    def start(self, **entries):
        self.beats.append(Replica(context, Declarations(context, entries, max_interval=300)))
        self.beats[-1].start(wake=lambda: None)
        self.beats[-1].step()

    def stop(self):
        while self.beats:
            self.beats.pop().close()

    def until(self, condition):
        return wait_for(lambda: [beat.step() for beat in self.beats] and condition())

    def job(self, name, condition=lambda job: True):
        return self.until(lambda: (job := tempus.jobs.get(name)) and condition(job) and job)

    def settle(self):
        """Wait until beat has seen every change so far, and has had a second to plan."""
        marker = row("marker", interval=every(1, "seconds"))
        before = len(runs("marker"))
        self.until(lambda: len(runs("marker")) > before)
        marker.delete()
        self.until(lambda: "marker" not in names())


class Changes(WithBeat):
    def test_each_way_of_changing_rows_takes_effect(self):
        self.start()
        shared = CrontabSchedule.objects.create(minute="30", hour="9", timezone="Asia/Tokyo")
        first = row("first", crontab=shared, args="[1]", queue="mail", priority=3, expire_seconds=50)
        row("second", crontab=shared)
        job = self.job("first")
        assert job.next_run_at.astimezone(ZoneInfo("Asia/Tokyo")).strftime("%H:%M") == "09:30"
        assert (job.args, job.queue, job.priority, job.overlap) == ([1], "mail", 3, "allow")
        assert job.options == {"headers": {"periodic_task_name": "first"}}
        assert "django-celery-beat" in job.origin

        shared.minute = "45"
        shared.save()
        for name in ("first", "second"):
            self.job(name, lambda job: job.next_run_at.minute == 45)

        first.queue, first.name = None, "renamed"
        first.save()
        assert self.job("renamed").queue is None
        assert tempus.jobs.get("first") is None

        for is_enabled in (False, True):
            PeriodicTask.objects.update(enabled=is_enabled)  # as the admin's actions do
            PeriodicTasks.update_changed()
            self.until(lambda want=is_enabled: [job.paused for job in tempus.jobs] == [not want] * 2)

        shared.delete()
        self.until(lambda: names() == [])

    def test_a_reload_puts_back_what_the_row_says(self):
        row("report", args="[1]")
        self.start()
        tempus.jobs.save({**self.job("report").to_data(), "args": [2], "timeout": 60})
        tempus.jobs.reload()
        assert self.job("report", lambda job: job.args == [1]).timeout == timedelta(seconds=60)

    def test_a_row_that_does_not_go_with_an_edit_of_its_job_is_named(self):
        task = row("report", crontab=CrontabSchedule.objects.create(minute="0", hour="9"))
        self.start()
        tempus.jobs.save({**self.job("report").to_data(), "calendar": {"weekend": ["sat", "sun"]}})
        task.crontab.day_of_week = "sun"
        task.crontab.save()
        assert "never fires" in self.until(problems)["report"]
        assert tempus.jobs.get("report").paused
        task.crontab.day_of_week = "mon"
        task.crontab.save()
        self.until(lambda: not problems() and not tempus.jobs.get("report").paused)

    def test_a_bad_row_is_named_and_stops_no_other(self):
        broken = row("bad json")
        self.start()
        self.job("bad json")
        with self.assertLogs("celery_tempus", logging.ERROR) as logs:
            broken.kwargs = "{'single': 'quotes'}"
            broken.save()
            row("bad arguments", task="shop.tasks.takes_one")
            row("bad crontab", crontab=CrontabSchedule.objects.create(minute="61"))
            row("bad but disabled", args="(", enabled=False)
            zone = CrontabSchedule.objects.create()
            with connection.cursor() as cursor:
                table = CrontabSchedule._meta.db_table
                cursor.execute(f"UPDATE {table} SET timezone = 'Mars/Base' WHERE id = %s", [zone.pk])
            PeriodicTask.objects.bulk_create([PeriodicTask(name="bad zone", task="t", crontab_id=zone.pk)])
            PeriodicTasks.update_changed()
            self.settle()
        assert sorted(problems()) == ["bad arguments", "bad crontab", "bad json", "bad zone"]
        logged = [record.getMessage() for record in logs.records if record.module == "source"]  # no alerts
        assert sorted(message.split("'")[1] for message in logged) == sorted(problems())
        assert "Mars/Base" in problems()["bad zone"]
        assert "kwargs" in tempus.jobs.get("bad json").pause_reason

        PeriodicTask.objects.exclude(name="bad json").delete()
        broken.kwargs = "{}"
        broken.save()
        self.until(lambda: not problems() and not tempus.jobs.get("bad json").paused)


class Runs(WithBeat):
    def test_runs_are_written_back_without_a_reload_and_none_would_be_repeated(self):
        often = row("often", interval=every(200_000, "microseconds"), total_run_count=7)
        overdue = row("overdue", last_run_at=timezone.now() - 5.5 * HOUR)
        recent = row("recent", last_run_at=timezone.now() - 0.5 * HOUR)
        noted = PeriodicTasks.last_change()
        self.start()
        self.start()
        self.until(lambda: PeriodicTask.objects.get(name="often").total_run_count > 10)
        self.stop()
        for task in (often, overdue):
            task.refresh_from_db()
        assert often.total_run_count == 7 + len(runs("often"))
        assert django_beat.read_time(often.last_run_at) == max(run.planned_at for run in runs("often"))
        assert (len(runs("overdue")), overdue.total_run_count, runs("recent")) == (1, 1, [])
        assert tempus.jobs.get("recent").next_run_at == django_beat.read_time(recent.last_run_at + HOUR)
        assert not ModelEntry(overdue, app=app).is_due().is_due
        assert PeriodicTasks.last_change() == noted

    def test_a_start_time_long_ago_gives_one_run_at_once(self):
        self.start()
        row("report", interval=every(1, "minutes"), start_time=timezone.now() - 24 * HOUR)
        self.settle()
        assert len(runs("report")) == 1

    def test_a_one_off_fires_once_each_time_it_is_enabled(self):
        self.start()
        self.start()
        clocked("clocked", timezone.now() - HOUR)
        row("interval", interval=every(200_000, "microseconds"), one_off=True)
        for count in (1, 2):
            self.until(lambda: not PeriodicTask.objects.filter(enabled=True).exists())
            self.settle()
            assert [len(runs(name)) for name in ("clocked", "interval")] == [count, count]
            assert not PeriodicTask.objects.filter(total_run_count__gt=0).exists()
            PeriodicTask.objects.update(enabled=True)
            PeriodicTasks.update_changed()

    def test_a_one_off_that_is_given_a_later_time_as_it_runs_stays_armed(self):
        task = clocked("again", timezone.now() - HOUR)
        self.start()
        self.job("again")
        with self.beats[0]._periodic_tasks._working:  # so that its run is not written back yet
            self.until(lambda: runs("again"))
            task.clocked = ClockedSchedule.objects.create(clocked_time=timezone.now() + HOUR)
            task.save()
        job = self.job("again", lambda job: job.next_run_at)
        assert job.next_run_at == django_beat.read_time(task.clocked.clocked_time)
        assert PeriodicTask.objects.get().enabled

    def test_a_one_off_that_the_old_scheduler_ran_last_is_not_repeated(self):
        task = clocked("spent", timezone.now() - HOUR)
        PeriodicTask.objects.update(total_run_count=1, last_run_at=timezone.now())
        self.start()
        self.settle()
        task.refresh_from_db()
        assert (runs("spent"), task.enabled) == ([], False)

    def test_deleting_a_spent_one_off_leaves_its_run_in_the_queue(self):
        context.store.autocommit(queues.note_consumers, ["busy"])
        task = clocked("reminder", timezone.now() - HOUR)
        task.queue = "busy"
        task.save()
        self.start()
        self.until(lambda: PeriodicTask.objects.filter(enabled=False).delete()[0])
        self.until(lambda: names() == [])
        assert [run.state for run in runs("reminder")] == ["queued"]

    def test_what_the_old_scheduler_ran_in_between_is_not_caught_up_on(self):
        def ago(hours):
            return django_beat.read_time(now - hours * HOUR)

        now, entry = timezone.now(), {"entry": {"task": "shop.tasks.work", "schedule": 3600}}
        daily = CrontabSchedule.objects.create(minute="0", hour=str(ago(2).hour), timezone="UTC")
        row("daily", crontab=daily)
        for name in ("hourly", "overdue", "entry"):
            row(name)
        self.start(**entry)
        self.until(lambda: len(names()) == 4)
        self.stop()
        stopped = context.store.tables.jobs.update().values(anchor=ago(6), next_run_at=ago(5))
        context.store.write(lambda tx: tx.execute(stopped))
        PeriodicTask.objects.update(last_run_at=now - 0.5 * HOUR)
        PeriodicTask.objects.filter(name="overdue").update(last_run_at=now - 3.5 * HOUR)
        self.start(**entry)
        self.settle()
        assert [len(runs(name)) for name in ("daily", "hourly", "entry", "overdue")] == [0, 0, 0, 1]
        assert [tempus.jobs.get(name).next_run_at for name in ("hourly", "entry")] == [ago(-0.5)] * 2

    def test_a_row_that_was_disabled_while_beat_was_down_does_not_catch_up(self):
        row("often", interval=every(200_000, "microseconds"))
        self.start()
        self.until(lambda: runs("often"))
        self.stop()
        PeriodicTask.objects.update(enabled=False)
        fired = tempus.jobs.get("often").run_count
        wait_for(lambda: tempus.jobs.get("often").next_run_at < context.store.now())
        self.start()
        self.settle()
        assert tempus.jobs.get("often").run_count == fired


class OtherSources(WithBeat):
    def test_an_entry_defines_the_job_and_its_row_disables_it(self):
        task = row("tick", args='["from the row"]', enabled=False)
        self.start()
        self.job("tick")
        self.stop()
        self.start(tick=TICK)
        self.settle()
        assert (runs("tick"), problems()) == ([], {})
        task.enabled = True
        task.save()
        self.until(lambda: PeriodicTask.objects.get().total_run_count)
        assert {tuple(run.args) for run in runs("tick")} == {("from the entry",)}
        PeriodicTask.objects.update(enabled=False)
        PeriodicTasks.update_changed()
        assert "disabled in django-celery-beat" in self.job("tick", lambda job: job.paused).pause_reason

    def test_a_team_that_has_moved_out_may_drop_the_tables(self):
        context.store.write(periodic_tasks.leave)
        table = PeriodicTasks._meta.db_table
        with connection.cursor() as cursor, self.assertLogs("celery_tempus", logging.DEBUG) as logs:
            cursor.execute(f"ALTER TABLE {table} RENAME TO dropped")
            try:
                self.start()
                self.until(lambda: any(table in line for line in logs.output))
            finally:
                cursor.execute(f"ALTER TABLE dropped RENAME TO {table}")
        assert {record.levelname for record in logs.records if table in record.getMessage()} == {"DEBUG"}

    def test_resuming_the_job_of_a_disabled_row_says_that_it_will_not_last(self):
        row("tick", enabled=False)
        row("report", enabled=False)
        self.start(tick=TICK)
        for name in ("tick", "report"):
            self.job(name, lambda job: job.paused)
        self.stop()
        for name in ("tick", "report"):
            assert "Enable its periodic task" in Admin(context, operator("test")).jobs.resume(name).message

    def test_after_an_import_changes_are_named_until_the_rows_are_turned_on(self):
        row("report", queue="mail")
        row("untouched")
        clocked("once", timezone.now() - HOUR)
        batch = ImportBatch(context)
        django_beat.gather(batch, settings.SOURCE_URL)
        batch.apply()
        context.store.write(periodic_tasks.leave)
        self.start()
        self.until(lambda: runs("once"))
        PeriodicTask.objects.filter(name="report").update(enabled=False, queue=None)
        PeriodicTasks.update_changed()
        row("new")
        self.until(lambda: sorted(problems()) == ["new", "report"])
        assert not tempus.jobs.get("report").paused
        self.stop()

        store, before = context.store, context.store.settings
        store.settings = before.model_copy(update={"periodic_tasks": True})
        self.addCleanup(setattr, store, "settings", before)
        self.start()
        self.settle()
        assert names() == ["new", "once", "report", "untouched"]
        report = tempus.jobs.get("report")
        assert (report.paused, report.queue, report.source) == (True, None, "django-celery-beat")
        assert (len(runs("once")), problems()) == (1, {})
        self.stop()

        store.settings = before.model_copy(update={"periodic_tasks": False})
        self.start()
        self.until(lambda: {job.source for job in tempus.jobs} == {None})
