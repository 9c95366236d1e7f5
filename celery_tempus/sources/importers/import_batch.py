"""The jobs found in another scheduler, and how they reach the store."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from celery_tempus.context import Context
from celery_tempus.db.pacing import paced_chunks
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import definitions, jobs
from celery_tempus.errors import InvalidInput
from celery_tempus.model import codec
from celery_tempus.model.arguments import checked
from celery_tempus.model.job import Job, as_job, refusal
from celery_tempus.model.passwords import hide_passwords
from celery_tempus.model.sync_report import JobChange, SyncReport
from celery_tempus.model.text import as_name, describe_error
from celery_tempus.model.timing import Timing
from celery_tempus.sources.beat_schedule import Defaults, read_entry

CLEANUP = "celery.backend_cleanup"
_SHORT_WAIT = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class _Found:
    job: Job
    encoded: definitions.Encoded
    note: str | None


class ImportBatch:
    """Collects the jobs of one import, and those that it leaves out. `apply` stores them."""

    def __init__(self, context: Context, now: datetime | None = None) -> None:
        self.app = context.app
        self.zone = context.zone
        self.now = now or context.store.now()
        self.notices: list[str] = []  # about the source as a whole
        self._context = context
        self._found: dict[str, _Found] = {}
        self._left_out: list[JobChange] = []

    def add(self, fields: Mapping[str, Any], note: str | None = None) -> None:
        """Validate a job and add it. Call it inside `refusing`, since it raises for a bad one."""
        job = as_job(
            {**{key: value for key, value in fields.items() if value is not None}, "overlap": "allow"}
        )
        if job.name in self._found:
            raise ValueError("another job has the same name")
        job = checked(self.app, job)
        self._found[job.name] = _Found(job, definitions.encode(job, self.zone), note)

    @contextmanager
    def refusing(self, name: str, is_declared: bool = False) -> Iterator[None]:
        """List the job as refused if the block raises, so that it stops no other."""
        try:
            yield
        except Exception as error:  # another program's data can be wrong in any way
            if is_declared:
                self._leave_out(name, "beat takes it from beat_schedule")
                return
            cause = error if isinstance(error, ValueError) else ValueError(describe_error(error))
            message = str(error if isinstance(error, InvalidInput) else refusal(name, cause))
            self._left_out.append(JobChange(name, "refused", error=hide_passwords(message)))

    def add_entries(
        self,
        readers: Mapping[str, Callable[[], tuple[dict[str, Any], str | None]]],
        static: Collection[str] = (),
    ) -> None:
        """Add the entries of another Celery scheduler, among which are its copies of `beat_schedule`.

        A copy is imported under the name that beat will declare, so beat takes it over and keeps its timing.
        """
        declared = {*static, *map(str, self.app.conf.beat_schedule)}
        for key, read in readers.items():
            name = as_name(key)
            if key == CLEANUP:
                self._leave_out(name, "beat adds its own where the result backend needs it")
                continue
            with self.refusing(name, key in declared):
                fields, note = read()
                if key in declared and not note:
                    note = "(a copy from beat_schedule, which takes it over when beat starts)"
                self.add({**fields, "name": name}, note)

    def call_and_schedule(
        self, task: Any, schedule: Any, args: Any, kwargs: Any, options: Any
    ) -> dict[str, Any]:
        """Convert the parts of a Celery schedule entry to a job's fields."""
        for field, value, kind in (
            ("args", args, list),
            ("kwargs", kwargs, dict),
            ("options", options, dict),
        ):
            if value and not isinstance(value, kind):
                raise ValueError(f"{field}: must be a JSON {'array' if kind is list else 'object'}")
        entry = {"task": task, "schedule": schedule, "args": args, "kwargs": kwargs, "options": options}
        fields, in_code = read_entry(self.app, "", entry, Defaults(self.app, max_interval=0))
        if in_code:
            raise ValueError("its arguments cannot be stored as JSON of 1 MiB at most")
        return fields

    def phase(self, last_run_at: datetime, interval: timedelta) -> datetime:
        """Return the `starts_at` that continues an interval. One in the past holds up no later schedule."""
        return last_run_at if last_run_at <= self.now else last_run_at + interval

    def overdue(self, fields: Mapping[str, Any], last_run_at: datetime | None) -> str | None:
        """Return a note for a job that the old scheduler would run at once, and that will now wait."""
        if last_run_at is None or fields.get("paused"):
            return None
        given = {name: fields[name] for name in Timing.model_fields if fields.get(name) is not None}
        try:
            timing = Timing.model_validate(given)
        except ValueError:
            return None  # `add` refuses it, and says why
        timetable = timing.timetable(timing.timezone or self.zone, self.now)
        due, following = timetable.next_after(last_run_at), timetable.next_after(self.now)
        if not due or due > self.now or not following or following - self.now < _SHORT_WAIT:
            return None
        return (
            f"(overdue since {due:%Y-%m-%d %H:%M} UTC, and next runs at {following:%Y-%m-%d %H:%M} UTC; "
            "`tempus jobs run` runs it now)"
        )

    def apply(self, dry_run: bool = False) -> SyncReport:
        """Create the jobs as the operator's own. A name that is taken keeps its job and its clock."""
        store = self._context.store if dry_run else self._context.store_for_new_jobs()
        changes = []
        for chunk in paced_chunks(store, self._found.values(), 500, lambda found: found.encoded.size):
            taken = (store.read if dry_run else store.write)(_create, chunk, dry_run)
            changes += [_change(found, taken.get(found.job.name)) for found in chunk]
        return SyncReport(changes + self._left_out)

    def _leave_out(self, name: str, why: str) -> None:
        self._left_out.append(JobChange(name, "unchanged", note=f"(not imported: {why})"))


def _create(tx: Tx, chunk: Sequence[_Found], dry_run: bool) -> dict[str, Row]:
    if dry_run:
        return jobs.by_name(tx, [found.job.name for found in chunk])
    return definitions.create(tx, [found.encoded for found in chunk])


def _change(found: _Found, row: Row | None) -> JobChange:
    name, data = found.job.name, found.job.to_data()
    if row is None:
        return JobChange(
            name, "created", JobChange.between(name, "created", {}, data).fields, note=found.note
        )
    if row.source:
        but = ", but the source has it disabled" if found.job.paused and not jobs.pause_reason(row) else ""
        return JobChange(name, "unchanged", note=f"(it stays with {row.origin}, which declares it{but})")
    stored = jobs.as_stored_job(row).to_data()
    compared = JobChange.between(
        name, "updated", *(codec.decode(codec.encode(each)) for each in (stored, data))
    )
    # An interval's phase drifts with each run in the old scheduler.
    differing = ", ".join(field for field in compared.fields if field != "starts_at")
    note = f"(kept as stored; the source differs in {differing}. To import it anew, delete it first)"
    return JobChange(name, "unchanged", note=note if differing else None)
