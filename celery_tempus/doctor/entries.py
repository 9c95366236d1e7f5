"""Examines the jobs that the app declares, and compares its `beat_schedule` with stock beat."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from itertools import islice
from typing import Any

from celery import Celery, beat
from celery.schedules import crontab, solar
from celery.schedules import schedule as interval
from celery.utils.imports import symbol_by_name

from celery_tempus.broker.publishing.custom_apply_async import has_custom_apply_async
from celery_tempus.broker.publishing.custom_apply_entry import is_wrapped
from celery_tempus.context import Context
from celery_tempus.db.django import project
from celery_tempus.db.transaction import Row
from celery_tempus.doctor.report import Entry, Report
from celery_tempus.doctor.stock_instants import first_disagreement, stock_instants
from celery_tempus.engine.jobs import jobs
from celery_tempus.model.arguments import argument_error
from celery_tempus.model.call import WORKFLOW_TASK
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.job import Job
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.scheduler.beat import Scheduler
from celery_tempus.schedules import get_zone
from celery_tempus.sources.declarations import Declarations
from celery_tempus.sources.importers.django_beat import read_time
from celery_tempus.sources.importers.django_database import Record
from celery_tempus.sources.importers.stock_beat import read_last_runs

_SHOWN = 3
_ALIASES = {"tempus": "celery_tempus:Scheduler"}


def examine(context: Context, report: Report, is_readable: bool) -> None:
    app = context.app
    scheduler = _scheduler_class(app, report)(app, lazy=True)
    scheduler.setup_schedule()
    given = scheduler.entries.to_declare()
    declarations = Declarations(context, given, scheduler.max_interval)
    report.problems += declarations.refused.values()
    report.problems += [
        f"{name} is overridden, but Tempus never calls it." for name in scheduler.entries.unused_overrides()
    ]
    if is_wrapped(scheduler.entries.running):
        report.differences.append(
            "The scheduler's apply_entry is wrapped. It runs for each attempt of every job, retries included."
        )
    stored = context.store.read(jobs.by_name, [job.name for job in declarations.jobs]) if is_readable else {}
    now = context.store.now() if is_readable else datetime.now(timezone.utc)
    namesakes: dict[str, Record] = {}
    if project.has_app("django_celery_beat"):
        from celery_tempus.doctor import periodic_tasks

        declared = {job.name for job in declarations.jobs}
        namesakes = periodic_tasks.examine(context, report, declared, now, is_readable)
    examiner = _Examiner(context, report, now, namesakes)
    keys = {as_name(str(key)): key for key in given}
    for job in sorted(declarations.jobs, key=lambda job: job.name):
        entry = given[keys[job.name]] if job.name in keys else None
        if entry is not None and str(keys[job.name]) != job.name:
            examiner.differs(job, "is the shortened name of an entry")
        is_in_code = job.name in declarations.in_code.due_checks
        examiner.check_call(job, entry if isinstance(entry, Mapping) else None, is_in_code)
        ours, stock = examiner.instants(
            job, entry if isinstance(entry, Mapping) else {}, stored.get(job.name)
        )
        zone = job.timezone or context.zone
        report.entries.append(Entry(job.name, job.task, declarations.queue_of(job), zone, ours, stock))


def _scheduler_class(app: Celery, report: Report) -> type[Scheduler]:
    """Return the app's own subclass of our scheduler, if its settings name one."""
    name = app.conf.beat_scheduler
    try:
        named = symbol_by_name(name, _ALIASES)
    except Exception as error:
        report.differences.append(f"beat_scheduler, {name}, cannot be loaded here: {describe_error(error)}")
        return Scheduler
    if isinstance(named, type) and issubclass(named, Scheduler):
        return named
    is_django_beats = getattr(named, "__module__", None) == "django_celery_beat.schedulers"
    if named not in (beat.Scheduler, beat.PersistentScheduler) and not is_django_beats:
        report.differences.append(
            f"beat_scheduler is {name}. Its own code does not run after the switch, and the entries that it "
            "keeps elsewhere are not listed here. See the manual's pages on moving in."
        )
    return Scheduler


class _Examiner:
    def __init__(
        self, context: Context, report: Report, now: datetime, namesakes: Mapping[str, Record]
    ) -> None:
        self._app = context.app
        self._zone = context.zone
        self._report = report
        self._now = now
        self._last_runs = read_last_runs(self._app.conf.beat_schedule_filename)
        self._disabled = {name for name, task in namesakes.items() if not task["enabled"]}
        for name, task in namesakes.items():
            if last_run := read_time(task["last_run_at"]):
                self._last_runs[name] = last_run
        self._disagreements: dict[Any, tuple[datetime | None, datetime | None] | None] = {}

    def differs(self, job: Job, how: str) -> None:
        self._report.differences.append(f"{job.name!r} {how}.")

    def check_call(self, job: Job, entry: Mapping[str, Any] | None, is_in_code: bool) -> None:
        task = self._app.tasks.get(job.task)
        if task is None and job.task not in (HTTP_TASK, WORKFLOW_TASK):
            self.differs(job, f"has the task {job.task}, which this app lacks: some worker must have it")
        if is_in_code:
            self.differs(job, "stays in code, so only a beat that declares it fires it")
        if entry is None:  # any other job's arguments were checked as it was declared
            return
        if "expire_seconds" in (entry.get("options") or {}):
            self.differs(job, "expires by its option expire_seconds, which stock beat ignores")
        if task is not None and not has_custom_apply_async(task):
            problem = argument_error(task, entry.get("args") or (), entry.get("kwargs") or {})
            self._report.problems += [f"{job.name!r} fails each time: {problem}"] if problem else []

    def instants(
        self, job: Job, entry: Mapping[str, Any], row: Row | None
    ) -> tuple[list[datetime] | None, list[datetime] | None]:
        """Return its next instants, and stock beat's. A schedule in code is not asked: it may keep count."""
        if job.has_schedule_in_code:
            return None, None
        now, zone, schedule = self._now, job.timezone or self._zone, entry.get("schedule")
        last = min(self._last_runs.get(job.name) or _aware(entry.get("last_run_at")) or now, now)
        if row is not None and not jobs.clock_damage(row):
            last = row.last_planned_at or row.anchor
        timetable = job.timetable(zone, last if row is None or jobs.clock_damage(row) else row.anchor)
        ours = list(islice(timetable.between(now, now + timedelta(days=36_600)), _SHOWN))
        if job.max_runs is not None:
            ours = ours[: max(job.max_runs - (row.run_count if row is not None else 0), 0)]
        if job.paused or job.name in self._disabled or (row is not None and jobs.pause_reason(row)):
            self.differs(job, "is paused")
            ours = []
        if type(schedule) not in (crontab, interval, solar):
            return ours, None
        if type(schedule) is interval:
            # One that is overdue is run at once by both, and only stock beat counts on from there.
            stock = stock_instants(self._app, schedule, last, now)
            return ours, list(islice((instant for instant in stock if instant > now), _SHOWN))
        if (key := job.schedule) not in self._disagreements:
            self._disagreements[key] = first_disagreement(self._app, schedule, timetable, zone, now)
        if found := self._disagreements[key]:
            mine, theirs = (
                f"at {at.astimezone(get_zone(zone)):%Y-%m-%d %H:%M %Z}" if at else "not" for at in found
            )
            self.differs(job, f"fires {mine} where stock beat fires {theirs}")
        return ours, list(islice(stock_instants(self._app, schedule, now, now), _SHOWN))


def _aware(moment: Any) -> datetime | None:
    if not isinstance(moment, datetime):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
