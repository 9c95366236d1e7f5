"""Planning: one transaction inserts the runs that are due and moves each job's clock past them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Table, case, select
from sqlalchemy.exc import DBAPIError

from celery_tempus.model.call import Call, decode_call
from celery_tempus.model.overlap import in_the_way
from celery_tempus.model.text import describe_error, stamp, storable
from celery_tempus.model.timing import TICK, Due, Timing, decode_timing, due_instants, instant_after
from celery_tempus.store import cancelling, due, locks, runs
from celery_tempus.store.jobs import clock_damage, owed_since
from celery_tempus.store.tx import Row, Tx

# Given when an in-code schedule last fired: whether it is due, and in how many seconds to ask again.
AskCode = Callable[[datetime], tuple[bool, float]]

BATCH = 500
_TIME_BUDGET = 0.3  # a transaction that computes for longer looks frozen to the database
_TRY_DAMAGED_AGAIN = timedelta(seconds=30)  # a newer replica may be able to read it, or someone repairs it
_LONG_DOWNTIME = timedelta(minutes=10)
_LONGEST_CADENCE = 10**9
_WORTH_A_STATEMENT = 50


class _Advance(NamedTuple):
    next_run_at: datetime | None
    last_planned_at: datetime | None
    cadence: int
    started: int
    skipped: int
    missed: int


@dataclass(slots=True)
class Planned:
    jobs: int = 0
    set_aside: dict[str, str] = field(default_factory=dict)  # newly, each with its problem


def plan(tx: Tx, horizon: datetime, in_code: Mapping[str, AskCode | None]) -> Planned:
    """Plan a batch of due jobs. Instants before `horizon` came during downtime."""
    c = tx.tables.jobs.c
    query = select(
        *(c.name, c.call_json, c.timing_json, c.zone, c.anchor, c.in_code, c.origin, c.problem),
        *(c.next_run_at, c.owed_since, c.last_planned_at, c.run_count),
    ).where(due.can_fire(c.in_code, c.name, in_code))
    jobs = due.lock_due(tx, query, c.next_run_at, BATCH, c.cadence)
    lines = locks.lines(tx, [runs.lock_of(job.name) for job in jobs])
    planned = Planned()
    new: list[runs.NewRun] = []
    advances: dict[_Advance, list[str]] = defaultdict(list)
    deadline = time.monotonic() + _TIME_BUDGET
    for job in jobs:
        planned.jobs += 1
        try:
            timing, call = decode_timing(job.timing_json), decode_call(job.call_json)
            may_be_slow = timing.is_judged_in_code or job.next_run_at < horizon - _LONG_DOWNTIME
            with tx.dialect.patient(tx.connection) if may_be_slow else nullcontext():
                instants = _instants(tx, job, timing, horizon, in_code.get(job.name))
                made = _runs_for(tx, job, timing, call, instants, lines.get(runs.lock_of(job.name), []))
        except DBAPIError:
            raise
        except Exception as error:
            _set_aside(tx, job, error, planned)
            continue
        if call.overlap == "replace" and instants.on_time and runs.lock_of(job.name) in lines:
            reason = f"Replaced by the run of {stamp(instants.on_time[-1])}."
            cancelling.make_way(tx, runs.lock_of(job.name), reason)
        new += made
        advances[_advance(job, timing, instants, made)].append(job.name)
        if time.monotonic() > deadline:
            break
    runs.insert(tx, new, skip_duplicates=True)
    _move_clocks(tx, advances)
    tx.news.has_work = False  # whoever plans dispatches next, so nobody else needs waking
    return planned


def _instants(tx: Tx, job: Row, timing: Timing, horizon: datetime, ask: AskCode | None) -> Due:
    if damage := clock_damage(job):
        raise ValueError(damage)
    if not timing.is_judged_in_code:
        timetable = timing.timetable(job.zone, job.anchor)
        first = job.next_run_at
        if job.owed_since:  # set while the row could not be read, so it need not be one of its instants
            first = instant_after(timetable, job.anchor, job.owed_since - TICK)
        # A changed schedule may still list a one-shot that has run.
        while first and first <= job.anchor and runs.has_instant(tx, job.name, first):
            first = instant_after(timetable, job.anchor, first)
        if first is None:
            return Due([], [], None, None)
        return due_instants(timing, timetable, job.anchor, first, tx.now, horizon)
    if ask is None:
        raise ValueError("its schedule lives in code that this replica does not have")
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
    cadence = min(int((following - last).total_seconds()), _LONGEST_CADENCE) if following and last else 0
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


def _move_clocks(tx: Tx, advances: Mapping[_Advance, list[str]]) -> None:
    """Many jobs on one schedule share a statement."""
    table = tx.tables.jobs
    others: list[dict[str, Any]] = []
    for advance, names in advances.items():
        values = advance._asdict()
        if len(names) < _WORTH_A_STATEMENT:
            others += [{**values, "name": name} for name in names]
        else:
            tx.execute(table.update().where(table.c.name.in_(names)).values(_moved_clock(table, values)))
    tx.update_each(table, others, _moved_clock)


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
