"""Runs that someone asks for: now, or for a range of past instants."""

from __future__ import annotations

from datetime import datetime
from itertools import islice

from sqlalchemy import ColumnElement, select

from celery_tempus.db.transaction import AuditEntry, Row, Tx, chunks
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import new_runs, transitions
from celery_tempus.errors import InvalidInput
from celery_tempus.model.call import Call, decode_call
from celery_tempus.model.run import NOT_RUN
from celery_tempus.model.text import quantity, stamp
from celery_tempus.model.timing import TICK, decode_timing
from celery_tempus.schedules import get_zone, to_utc

MAX_BACKFILL = 10_000
MAX_BACKFILL_BYTES = 64 * 2**20


def _call_of(job: Row) -> Call:
    jobs.require_its_code(job)
    try:
        return decode_call(job.call_json)
    except ValueError as error:
        raise InvalidInput(f"Job {job.name!r} cannot run: {error}") from None


def run_now(tx: Tx, name: str, call_json: str | None = None, trace_json: str | None = None) -> str:
    """Make a run of the job, and return its id. `call_json` is the job's call with other arguments."""
    job = jobs.require(tx, name)
    call = decode_call(call_json) if call_json else _call_of(job)
    run = new_runs.run_of_job(
        tx, job, call, "manual", tx.now, call_json=call_json or job.call_json, trace_json=trace_json
    )
    transitions.insert(tx, [run])
    detail = call_json and "with other arguments"
    tx.after_commit.audit_entries.append(AuditEntry("ran", name, run["id"], detail))
    return str(run["id"])


def instants_between(job: Row, start: datetime, end: datetime, now: datetime) -> list[datetime]:
    """List the job's past instants from `start` to `end`, both included."""
    zone = get_zone(job.zone)
    start, end = to_utc(start, zone), to_utc(end, zone)
    if end < start:
        raise InvalidInput("The backfill's end is before its start.")
    timing = decode_timing(job.timing_json)
    if not timing.schedule or timing.has_schedule_in_code:
        raise InvalidInput(f"Job {job.name!r} has no schedule whose instants can be listed.")
    instants = list(
        islice(timing.timetable(job.zone, job.anchor).between(start - TICK, min(end, now)), MAX_BACKFILL + 1)
    )
    if len(instants) > MAX_BACKFILL:
        raise InvalidInput(f"That range has more than {MAX_BACKFILL:,} instants. Backfill it in parts.")
    if len(instants) > (most := MAX_BACKFILL_BYTES // max(len(job.call_json), 1)):
        raise InvalidInput(
            f"Each of those {len(instants):,} runs would keep {len(job.call_json):,} bytes of arguments, and "
            f"a backfill stores {MAX_BACKFILL_BYTES // 2**20} MiB at most. "
            f"Backfill {most:,} instants at a time."
        )
    return instants


def _never_ran(tx: Tx) -> ColumnElement[bool]:
    """Match the rows which say that their instant did not run. It is still owed a run."""
    c = tx.tables.runs.c
    return c.state.in_(NOT_RUN) & (c.attempt == 1) & c.started_at.is_(None)


def owed(tx: Tx, name: str, start: datetime, end: datetime) -> list[datetime]:
    """List the instants for which a backfill of this range would now make a run."""
    job, c = jobs.require(tx, name), tx.tables.runs.c
    _call_of(job)
    instants = instants_between(job, start, end, tx.now)
    ran = select(c.instant).where(c.job == name, ~_never_ran(tx))
    taken = {at for chunk in chunks(instants) for at in tx.column(ran.where(c.instant.in_(chunk)))}
    return [at for at in instants if at not in taken]


def backfill(tx: Tx, name: str, instants: list[datetime]) -> list[str]:
    """Make a run for each instant that has not had one. The unique key makes repeating it safe."""
    table = tx.tables.runs
    c = table.c
    job = jobs.require(tx, name, lock=True)
    call = _call_of(job)
    made: list[str] = []
    for chunk in chunks(instants):
        tx.execute(
            table.update().where(c.job == name, c.instant.in_(chunk), _never_ran(tx)).values(instant=None)
        )
        new = [
            new_runs.run_of_job(tx, job, call, "backfill", tx.now, planned_at=at, instant=at) for at in chunk
        ]
        transitions.insert(tx, new, skip_duplicates=True)
        made += tx.column(select(c.id).where(c.id.in_([run["id"] for run in new])).order_by(c.seq))
    if not isinstance(job.has_runs_until, datetime) or job.has_runs_until < instants[-1]:
        stored = tx.tables.jobs
        tx.execute(stored.update().where(stored.c.name == name).values(has_runs_until=instants[-1]))
    return made


def record_backfill(tx: Tx, name: str, made: int, first: datetime, last: datetime) -> None:
    detail = f"{quantity(made, 'run')}, from {stamp(first)} to {stamp(last)}"
    tx.after_commit.audit_entries.append(AuditEntry("backfilled", name, detail=detail))
