"""Planning: one transaction inserts the runs that are due and moves each job's clock past them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError

from celery_tempus.db.keepalive import kept_alive
from celery_tempus.db.pacing import MOST_BYTES
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import changes, due
from celery_tempus.engine.jobs.advancing import Advance, move_clocks
from celery_tempus.engine.jobs.jobs import cadence_of, clock_damage, one_shots_done, owed_since
from celery_tempus.engine.limits import admission
from celery_tempus.engine.runs import new_runs, outbox, runs, transitions
from celery_tempus.model.call import Call, open_call
from celery_tempus.model.position import Position, decode_position, encode_position, mark
from celery_tempus.model.text import describe_error, storable
from celery_tempus.model.timing import (
    TICK,
    Due,
    Missed,
    Timing,
    decode_timing,
    due_instants,
    instant_after,
    longest_gap,
    still_missed,
)
from celery_tempus.schedules import RRule

# Given when an in-code schedule last fired: whether it is due, and in how many seconds to ask again.
AskCode = Callable[[datetime], tuple[bool, float]]

BATCH = 500
_TIME_BUDGET = 0.3  # a transaction that computes for longer looks frozen to the database
_TRY_DAMAGED_AGAIN = timedelta(seconds=30)  # a newer replica may be able to read it, or someone repairs it
_LONG_DOWNTIME = timedelta(minutes=10)


class _Job(NamedTuple):
    """The columns that planning needs, which are faster to read from this than from SQLAlchemy's row."""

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
    has_runs_until: datetime | None
    one_shots_done: str | None
    calendar_position: str | None
    run_count: int


class _Alike(NamedTuple):
    """How a job was planned, for the others of its batch that are like it."""

    run: new_runs.NewRun
    advanced: list[str]  # the jobs whose clocks move as its own
    kept: tuple[Call, Due]  # or other objects could get their ids


@dataclass(slots=True)
class Planned:
    """What one transaction of planning did."""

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
    resumed = changes.end_pauses(tx)
    jobs = [_Job(*row) for row in due.lock_due(tx, _due_jobs(tx.tables, bool(in_code)), in_code)]
    planned = _plan(tx, jobs, horizon, in_code, take)
    planned.jobs += resumed
    # Whoever plans dispatches next, so nobody else needs waking.
    planned.has_left_runs, tx.after_commit.has_work = tx.after_commit.has_work, False
    return planned


def plan_before_edit(tx: Tx, names: Collection[str]) -> None:
    """Plan all that is due of these jobs, which the transaction has locked, as beat would now."""
    c, beats = tx.tables.jobs.c, tx.tables.replicas.c
    is_serving = beats.seen_at >= tx.now - longest_gap(tx.grace)
    serving_since = tx.scalar(select(func.min(beats.serving_since)).where(is_serving))
    horizon = min(serving_since or tx.now, tx.now) - tx.grace
    query = select(*(c[name] for name in _Job._fields)).where(c.name.in_(names), c.next_run_at <= tx.now)
    while rows := tx.all(query.with_for_update()):
        _plan(tx, [_Job(*row) for row in rows], horizon, {}, take=False)


def _plan(
    tx: Tx, jobs: list[_Job], horizon: datetime, in_code: Mapping[str, AskCode | None], take: bool
) -> Planned:
    lines = admission.runs_under_way(tx, [job.name for job in jobs])
    planned = Planned()
    ready: list[new_runs.NewRun] = []
    others: list[new_runs.NewRun] = []
    advances: dict[Advance, list[str]] = defaultdict(list)
    shared: dict[Any, Due] = {}
    alike: dict[Any, _Alike] = {}
    positions: list[dict[str, Any]] = []
    replaced: list[tuple[list[Row], datetime]] = []
    size = 0
    deadline = time.monotonic() + _TIME_BUDGET
    for job in jobs:
        if planned.jobs and (time.monotonic() > deadline or size > MOST_BYTES):
            break
        planned.jobs += 1
        line = lines.get(job.name, [])
        try:
            timing, call = decode_timing(job.timing_json), open_call(job.call_json)[0]
            due_now = _shared_instants(tx, job, timing, horizon, in_code.get(job.name), shared)
            likeness = None if line else _likeness(job, timing, call, due_now)
            if earlier := alike.get(likeness):
                ready.append(new_runs.run_like(tx, earlier.run, job))
                earlier.advanced.append(job.name)
                size += len(job.call_json)
                continue
            instants = _first_part(due_now, job)
            position = _position_after(job, timing, instants)
            instants, missed = _still_owed(tx, job, timing, instants)
            made = _runs_for(tx, job, timing, call, instants, missed, line)
        except DBAPIError:
            raise
        except Exception as error:
            _set_aside(tx, job, error, planned)
            continue
        if line and instants.on_time and admission.replaces(tx, job, call, line, instants.on_time[-1]):
            replaced.append((line, instants.on_time[-1]))
        is_ready = take and len(made) == 1 and not line and _can_go_out(made[0], tx.now)
        (ready if is_ready else others).extend(made)
        advance = _advance(job, timing, instants, made)
        advances[advance].append(job.name)
        if position != job.calendar_position:
            positions.append({"name": job.name, "calendar_position": position})
        size += sum(len(run["call_json"]) for run in made)
        if is_ready and likeness:
            alike[likeness] = _Alike(made[0], advances[advance], (call, due_now))
    planned.has_more = len(jobs) >= BATCH or planned.jobs < len(jobs)
    planned.taken = outbox.insert_leased(tx, ready) if ready else None
    transitions.insert(tx, others, skip_duplicates=True)
    move_clocks(tx, advances)
    tx.update_each(tx.tables.jobs, positions)
    # Last, because a run that ends as failed can pause its job.
    for line, instant in replaced:
        admission.replace(tx, line, instant)
    return planned


def _likeness(job: _Job, timing: Timing, call: Call, instants: Due) -> Any:
    """Return what jobs share whose runs differ only in name and arguments. None if its own row matters."""
    if timing.jitter or timing.max_runs or timing.calendar or job.calendar_position or job.has_runs_until:
        return None
    return None if instants.late else (id(call), id(instants), job.in_code, job.origin)


def _position(job: _Job, timing: Timing) -> Position | None:
    """Return how far a job has got through its schedule, if it has or lately had a calendar."""
    position = decode_position(job.calendar_position)
    if position is None and timing.calendar:
        return Position(mark((job.owed_since or job.next_run_at) - TICK, timing, job.zone))
    return position


def _position_after(job: _Job, timing: Timing, instants: Due) -> str | None:
    position = _position(job, timing)
    if position and (instants.on_time or instants.late or instants.missed):
        last = max([*instants.on_time, *instants.late, *([instants.missed.last] if instants.missed else [])])
        position = position.after(last, timing, job.zone)
    return encode_position(position)


def _still_owed(tx: Tx, job: _Job, timing: Timing, instants: Due) -> tuple[Due, list[Missed]]:
    """Return the instants that have not had a run, and the stretches of missed ones."""
    missed = instants.missed
    taken = runs.instants_with_runs(tx, job, job.owed_since or job.next_run_at)
    if not taken:
        return instants, [missed] if missed else []
    on_time, late = ([at for at in each if at not in taken] for each in (instants.on_time, instants.late))
    gaps = still_missed(missed, timing.timetable(job.zone, job.anchor), taken) if missed else []
    return Due(on_time, late, None, instants.next), gaps


def _first_part(instants: Due, job: _Job) -> Due:
    """Cut a long catch-up with large arguments down to what one transaction can hold."""
    most = max(MOST_BYTES // len(job.call_json), 1)
    if len(instants.late) <= most:
        return instants
    return Due([], instants.late[:most], instants.missed, instants.late[most])


def _can_go_out(run: new_runs.NewRun, now: datetime) -> bool:
    is_expired = run["expires_at"] is not None and run["expires_at"] <= now
    return "ends_as" not in run and run["due_at"] <= now and not (is_expired or run["has_steps"])


def _shared_instants(
    tx: Tx, job: _Job, timing: Timing, horizon: datetime, ask: AskCode | None, shared: dict[Any, Due]
) -> Due:
    """Work out a job's due instants, once for all the jobs of a batch that share its schedule."""
    if damage := clock_damage(job):
        raise ValueError(damage)
    if timing.has_schedule_in_code or job.owed_since or job.next_run_at <= job.anchor:
        return _instants(tx, job, timing, horizon, ask)
    # A lone interval's grid follows from its next instant, whatever the anchor.
    is_lone = len(timing.schedule) == 1 and not timing.calendar and not isinstance(timing.schedule[0], RRule)
    needs_anchor = not is_lone and any(schedule.counts_from_origin for schedule in timing.schedule)
    key = (job.timing_json, job.zone, job.next_run_at, job.calendar_position, needs_anchor and job.anchor)
    if key not in shared:
        shared[key] = _instants(tx, job, timing, horizon, ask)
    return shared[key]


def _instants(tx: Tx, job: Row, timing: Timing, horizon: datetime, ask: AskCode | None) -> Due:
    if not timing.has_schedule_in_code:
        position = _position(job, timing)
        timetable = timing.timetable(job.zone, job.anchor, position.planned if position else ())
        first, done = job.next_run_at, one_shots_done(job.one_shots_done)
        if position:  # the last process to plan it may have known other holidays
            first = position.first_owed(timing, job.zone, job.anchor, job.owed_since or first)
        elif job.owed_since:  # set while the row could not be read, so it need not be one of its instants
            first = instant_after(timetable, job.anchor, job.owed_since - TICK, done)
        if job.owed_since or first != job.next_run_at:
            horizon = max(horizon, tx.now - tx.grace)  # for this job, that was downtime
        # A changed schedule may still list a one-shot that has run.
        while first and first <= job.anchor and runs.has_instant(tx, job.name, first):
            first = instant_after(timetable, job.anchor, first, done)
        if first is None or first > tx.now:
            return Due([], [], None, first)
        with kept_alive(tx) if first < horizon - _LONG_DOWNTIME else nullcontext():
            return due_instants(timing, timetable, job.anchor, first, tx.now, horizon, done)
    if ask is None:
        raise ValueError("its schedule lives in code that this replica does not have")
    with kept_alive(tx):
        is_due, seconds = ask(job.last_planned_at or job.anchor)
    return Due([tx.now] if is_due else [], [], None, tx.now + timedelta(seconds=seconds))


def _runs_for(
    tx: Tx, job: Row, timing: Timing, call: Call, instants: Due, gaps: list[Missed], line: list[Row]
) -> list[new_runs.NewRun]:
    def run_at(instant: datetime) -> new_runs.NewRun:
        start = timing.start_of(job.name, instant)
        return new_runs.run_of_job(tx, job, call, "schedule", start, planned_at=instant, instant=instant)

    made = []
    for missed in gaps:
        # It takes no instant's key: a backfill may take the first, and the row must stand for the rest.
        run = {**run_at(missed.first), "instant": None, "missed_until": missed.last}
        made.append(new_runs.not_run(run, "missed", missed.reason))
    allowed = timing.max_runs - job.run_count if timing.max_runs else float("inf")
    added = 0
    for position, instant in enumerate([*instants.late, *instants.on_time]):
        if added >= allowed:
            break
        run = run_at(instant)
        is_catch_up = position < len(instants.late)
        if line and not is_catch_up:
            run = admission.judge_planned(tx, job, call, timing, run, line, added)
        made.append(run)
        added += "ends_as" not in run
    return made


def _advance(job: Row, timing: Timing, instants: Due, made: list[new_runs.NewRun]) -> Advance:
    states = [run.get("ends_as") for run in made]
    started = states.count(None)
    is_spent = timing.max_runs is not None and job.run_count + started >= timing.max_runs
    following = None if is_spent else instants.next
    last = max((run["missed_until"] or run["planned_at"] for run in made), default=job.last_planned_at)
    cadence = cadence_of(last, following)
    return Advance(following, last, cadence, started, states.count("skipped"))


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
