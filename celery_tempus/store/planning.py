"""Planning: one transaction inserts the runs that are due and moves each job's clock past them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Integer, Table, bindparam, case, select
from sqlalchemy.exc import DBAPIError

from celery_tempus.model.call import Call, open_call
from celery_tempus.model.overlap import in_the_way
from celery_tempus.model.text import describe_error, stamp, storable
from celery_tempus.model.timing import TICK, Due, Timing, decode_timing, due_instants, instant_after
from celery_tempus.store import due, locks, outbox, replacing, runs
from celery_tempus.store.dialects import Dialect
from celery_tempus.store.jobs import cadence_of, clock_damage, owed_since
from celery_tempus.store.keepalive import kept_alive
from celery_tempus.store.prebuilt import prebuilt
from celery_tempus.store.tables import Tables
from celery_tempus.store.tx import Row, Tx
from celery_tempus.store.types import Moment

# Given when an in-code schedule last fired: whether it is due, and in how many seconds to ask again.
AskCode = Callable[[datetime], tuple[bool, float]]

BATCH = 500
_TIME_BUDGET = 0.3  # a transaction that computes for longer looks frozen to the database
_TRY_DAMAGED_AGAIN = timedelta(seconds=30)  # a newer replica may be able to read it, or someone repairs it
_LONG_DOWNTIME = timedelta(minutes=10)
_WORTH_A_STATEMENT = 50
_MOST_BYTES = 8 * 2**20  # of arguments, of which each run has its own copy


class _Advance(NamedTuple):
    next_run_at: datetime | None
    last_planned_at: datetime | None
    cadence: int
    started: int
    skipped: int
    missed: int


class _Job(NamedTuple):
    """Read many times over, which is faster from this than from SQLAlchemy's row."""

    name: str
    call_json: str
    timing_json: str
    zone: str
    anchor: datetime
    in_code: bool
    origin: str | None
    problem: str | None
    next_run_at: datetime
    owed_since: datetime | None
    last_planned_at: datetime | None
    run_count: int


@dataclass(slots=True)
class Planned:
    jobs: int = 0
    set_aside: dict[str, str] = field(default_factory=dict)  # newly, each with its problem
    taken: outbox.Batch | None = None
    has_left_runs: bool = False  # in the outbox
    has_more: bool = False


@prebuilt
def _due_jobs(tables: Tables, has_jobs_in_code: bool) -> due.DueQueries:
    c = tables.jobs.c
    query = select(*(c[name] for name in _Job._fields)).where(
        due.can_fire(c.in_code, c.name, has_jobs_in_code)
    )
    return due.queries(query, c.next_run_at, BATCH, c.cadence)


def plan(tx: Tx, horizon: datetime, in_code: Mapping[str, AskCode | None], take: bool = False) -> Planned:
    """Plan a batch of due jobs. Instants before `horizon` came during downtime.

    With `take`, the runs that can go out at once are leased to the caller, which spares each two updates.
    """
    jobs = [_Job(*row) for row in due.lock_due(tx, _due_jobs(tx.tables, bool(in_code)), in_code)]
    keys = [runs.lock_of(job.name) for job in jobs]
    lines = locks.lines(tx, keys)
    planned = Planned()
    ready: list[runs.NewRun] = []
    others: list[runs.NewRun] = []
    advances: dict[_Advance, list[str]] = defaultdict(list)
    shared: dict[Any, Due] = {}
    replaced: list[tuple[list[Row], str]] = []
    size = 0
    deadline = time.monotonic() + _TIME_BUDGET
    for job, key in zip(jobs, keys, strict=True):
        planned.jobs += 1
        line = lines.get(key, [])
        try:
            timing, call = decode_timing(job.timing_json), open_call(job.call_json)[0]
            instants = _shared_instants(tx, job, timing, horizon, in_code.get(job.name), shared)
            instants = _first_part(instants, job)
            made = _runs_for(tx, job, timing, call, instants, line)
        except DBAPIError:
            raise
        except Exception as error:
            _set_aside(tx, job, error, planned)
            continue
        if call.overlap == "replace" and instants.on_time and line:
            replaced.append((line, f"Replaced by the run of {stamp(instants.on_time[-1])}."))
        is_ready = take and len(made) == 1 and not line and _can_go_out(made[0], tx.now)
        (ready if is_ready else others).extend(made)
        advances[_advance(job, timing, instants, made)].append(job.name)
        size += len(job.call_json) * len(made)
        if time.monotonic() > deadline or size > _MOST_BYTES:
            break
    planned.has_more = len(jobs) >= BATCH or planned.jobs < len(jobs)
    planned.taken = outbox.insert_taken(tx, ready) if ready else None
    runs.insert(tx, others, skip_duplicates=True)
    _move_clocks(tx, advances)
    # Last, because a run that ends as failed can pause its job.
    for line, reason in replaced:
        replacing.make_way(tx, line, reason)
    # Whoever plans dispatches next, so nobody else needs waking.
    planned.has_left_runs, tx.news.has_work = tx.news.has_work, False
    return planned


def _first_part(instants: Due, job: _Job) -> Due:
    """A long catch-up with large arguments takes several transactions."""
    most = max(_MOST_BYTES // len(job.call_json), 1)
    if len(instants.late) <= most:
        return instants
    return Due([], instants.late[:most], instants.missed, instants.late[most])


def _can_go_out(run: runs.NewRun, now: datetime) -> bool:
    is_expired = run["expires_at"] is not None and run["expires_at"] <= now
    return run["state"] == "pending" and run["due_at"] <= now and not is_expired


def _shared_instants(
    tx: Tx, job: _Job, timing: Timing, horizon: datetime, ask: AskCode | None, shared: dict[Any, Due]
) -> Due:
    """Jobs that are due together mostly share their schedule, and so the answer."""
    if damage := clock_damage(job):
        raise ValueError(damage)
    if timing.is_judged_in_code or job.owed_since or job.next_run_at <= job.anchor:
        return _instants(tx, job, timing, horizon, ask)
    # A lone interval's grid follows from its next instant, whatever the anchor.
    key = (job.timing_json, job.zone, job.next_run_at, job.anchor if len(timing.schedule) > 1 else None)
    if key not in shared:
        shared[key] = _instants(tx, job, timing, horizon, ask)
    return shared[key]


def _instants(tx: Tx, job: Row, timing: Timing, horizon: datetime, ask: AskCode | None) -> Due:
    if not timing.is_judged_in_code:
        timetable = timing.timetable(job.zone, job.anchor)
        first = job.next_run_at
        if job.owed_since:  # set while the row could not be read, so it need not be one of its instants
            first = instant_after(timetable, job.anchor, job.owed_since - TICK)
            horizon = max(horizon, tx.now - tx.grace)  # for this job, that was downtime
        # A changed schedule may still list a one-shot that has run.
        while first and first <= job.anchor and runs.has_instant(tx, job.name, first):
            first = instant_after(timetable, job.anchor, first)
        if first is None:
            return Due([], [], None, None)
        with kept_alive(tx) if first < horizon - _LONG_DOWNTIME else nullcontext():
            return due_instants(timing, timetable, job.anchor, first, tx.now, horizon)
    if ask is None:
        raise ValueError("its schedule lives in code that this replica does not have")
    with kept_alive(tx):
        is_due, seconds = ask(job.last_planned_at or job.anchor)
    return Due([tx.now] if is_due else [], [], None, tx.now + timedelta(seconds=seconds))


def _runs_for(
    tx: Tx, job: Row, timing: Timing, call: Call, instants: Due, line: list[Row]
) -> list[runs.NewRun]:
    def run_at(instant: datetime) -> runs.NewRun:
        start = timing.start_of(job.name, instant)
        return runs.run_of_job(tx, job, call, "schedule", start, planned_at=instant, instant=instant)

    made = []
    if missed := instants.missed:
        # It takes no instant's key: a backfill may hold the first, and the row must stand for the rest.
        run = {**run_at(missed.first), "instant": None, "missed_until": missed.last}
        made.append(runs.not_run(run, "missed", missed.reason))
    allowed = timing.max_runs - job.run_count if timing.max_runs else float("inf")
    waiting = sum(run.state == "pending" for run in line)
    for position, instant in enumerate([*instants.late, *instants.on_time]):
        if allowed <= 0:
            break
        run = run_at(instant)
        is_catch_up = position < len(instants.late)
        reason = None if is_catch_up or not line else _why_skip(call, timing, line, waiting, instant)
        made.append(runs.not_run(run, "skipped", reason) if reason else run)
        if not reason:
            allowed -= 1
            waiting += 1
    return made


def _why_skip(call: Call, timing: Timing, line: list[Row], waiting: int, instant: datetime) -> str | None:
    if call.overlap == "skip" and (blocker := in_the_way(line, instant)):
        return f"Run {blocker.id} was still {blocker.state}."
    if call.overlap == "queue" and waiting >= timing.catch_up_limit:
        return f"Run {line[0].id} was still {line[0].state}, and {waiting} were waiting (catch_up_limit)."
    return None


def _advance(job: Row, timing: Timing, instants: Due, made: list[runs.NewRun]) -> _Advance:
    states = [run["state"] for run in made]
    started = states.count("pending")
    is_spent = timing.max_runs is not None and job.run_count + started >= timing.max_runs
    following = None if is_spent else instants.next
    last = (made[-1]["missed_until"] or made[-1]["planned_at"]) if made else job.last_planned_at
    cadence = cadence_of(last, following)
    return _Advance(following, last, cadence, started, states.count("skipped"), states.count("missed"))


def _moved_clock(table: Table, given: Mapping[str, Any]) -> dict[str, Any]:
    c = table.c
    return {
        **{name: given[name] for name in ("next_run_at", "last_planned_at", "cadence")},
        "owed_since": None,
        "problem": None,
        "run_count": c.run_count + given["started"],
        "skipped_count": c.skipped_count + given["skipped"],
        "missed_count": c.missed_count + given["missed"],
        "skips_in_row": case((given["started"] == 0, c.skips_in_row), else_=0) + given["skipped"],
    }


@prebuilt
def _move_together(tables: Tables, dialect: Dialect) -> Any:
    given = {
        name: bindparam(f"given_{name}", type_=Moment if name.endswith("_at") else Integer)
        for name in _Advance._fields
    }
    jobs = tables.jobs
    return jobs.update().where(dialect.among(jobs.c.name, "names")).values(_moved_clock(jobs, given))


def _move_clocks(tx: Tx, advances: Mapping[_Advance, list[str]]) -> None:
    """Many jobs on one schedule share a statement."""
    others: list[dict[str, Any]] = []
    for advance, names in advances.items():
        values = advance._asdict()
        if len(names) < _WORTH_A_STATEMENT:
            others += [{**values, "name": name} for name in names]
        else:
            given = {f"given_{name}": value for name, value in values.items()}
            tx.execute(_move_together(tx.tables, tx.dialect), {**given, "names": tx.dialect.listed(names)})
    tx.update_each(tx.tables.jobs, others, _moved_clock)


def _set_aside(tx: Tx, job: Row, error: Exception, planned: Planned) -> None:
    table = tx.tables.jobs
    problem = storable(f"Set aside: {error if type(error) is ValueError else describe_error(error)}")
    values = {"problem": problem, "owed_since": owed_since(job, tx.now)}
    tx.execute(
        table.update()
        .where(table.c.name == job.name)
        .values(**values, next_run_at=tx.now + _TRY_DAMAGED_AGAIN)
    )
    if problem != job.problem:
        planned.set_aside[job.name] = problem
