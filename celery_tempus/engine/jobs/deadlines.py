"""Judges whether jobs' instants were done by their deadline.

A job's row says which instant is judged next, and when, so a check reads only the jobs that are due. Only
the latest instant past its deadline counts: its success would end the alert about any earlier one.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

from sqlalchemy import ColumnElement, and_, select

from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.project_filter import Within, confined
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.model.alert import Alert
from celery_tempus.model.run import DEAD, UNFINISHED
from celery_tempus.model.timing import Timing, decode_timing
from celery_tempus.schedules.zones import get_zone

BATCH = 500
_TIME_BUDGET = 0.3  # a transaction that computes for longer looks frozen to the database
_TRY_DAMAGED_AGAIN = timedelta(seconds=30)
_COLUMNS = ("deadline_of", "deadline_at", "missed_instant", "missed_deadline")


def after_change(
    job: Mapping[str, Any], timing: Timing | None, is_paused: bool, now: datetime
) -> dict[str, Any]:
    """Work out the deadline columns of a job whose other columns have changed. `timing` may be unreadable."""
    kept = {name: value if isinstance(value := job.get(name), datetime) else None for name in _COLUMNS}
    if is_paused or (timing and not (timing.deadline and timing.schedule)):
        return dict.fromkeys(_COLUMNS)
    if timing is None or timing.deadline is None:
        return {**kept, "deadline_at": kept["deadline_at"] or now}  # a beat may be able to read it
    if kept["missed_deadline"] and kept["missed_deadline"] > now + _TRY_DAMAGED_AGAIN:  # the clock was ahead
        kept.update(missed_instant=None, missed_deadline=None)
    pending, planned = kept["deadline_of"], job["last_planned_at"]
    instant = pending if pending and planned and pending <= planned else job["next_run_at"]
    return {**kept, **_awaiting(instant, timing.deadline)}


def _awaiting(instant: datetime | None, deadline: timedelta) -> dict[str, datetime | None]:
    try:
        return {"deadline_of": instant, "deadline_at": instant and instant + deadline}
    except OverflowError:
        return {"deadline_of": None, "deadline_at": None}


def next_time(tx: Tx) -> datetime | None:
    """Return when there is next a deadline to judge."""
    when = tx.tables.jobs.c.deadline_at
    soonest: datetime | None = tx.scalar(select(when).where(when.is_not(None)).order_by(when).limit(1))
    return soonest


def judge(tx: Tx) -> tuple[int, list[Alert]]:
    """Judge a batch of the deadlines that have passed. Returns how many jobs it took, and the misses."""
    table = tx.tables.jobs
    c = table.c
    clock = (c.timing_json, c.zone, c.anchor, c.next_run_at, c.owed_since, c.last_planned_at, c.updated_at)
    query = select(c.name, *clock, *(c[name] for name in _COLUMNS)).where(c.deadline_at <= tx.now)
    changed: dict[str, dict[str, Any]] = {}
    judged: dict[tuple[datetime, datetime], dict[str, str]] = defaultdict(dict)  # names, with zones
    out_of_time = time.monotonic() + _TIME_BUDGET
    for job in tx.all(query.order_by(c.deadline_at).limit(BATCH).with_for_update(skip_locked=True)):
        values = changed[job.name] = {name: getattr(job, name) for name in ("name", *_COLUMNS)}
        try:
            timing = decode_timing(job.timing_json)
            if timing.deadline:
                instant, following = _instants_around(job, timing, tx.now - timing.deadline)
                values.update(_awaiting(following, timing.deadline))
                if instant:
                    judged[instant, instant + timing.deadline][job.name] = job.zone
            else:
                values.update(dict.fromkeys(_COLUMNS))
        except (ValueError, TypeError, OverflowError):  # planning sets it aside, which is an alert too
            values["deadline_at"] = tx.now + _TRY_DAMAGED_AGAIN
        if time.monotonic() > out_of_time:
            break
    missed = []
    for (instant, deadline), names in judged.items():
        done = _done_in_time(tx, [*names], instant, deadline)
        for name in names:
            verdict = (None, None) if name in done else (instant, deadline)
            changed[name]["missed_instant"], changed[name]["missed_deadline"] = verdict
        missed += [_alert(tx, name, names[name], instant, deadline) for name in names if name not in done]
    tx.update_each(table, list(changed.values()))
    return len(changed), missed


def _instants_around(job: Row, timing: Timing, cutoff: datetime) -> tuple[datetime | None, datetime | None]:
    """Return the job's latest unjudged instant up to `cutoff`, and its first one after that."""
    owed, planned = job.owed_since or job.next_run_at, job.last_planned_at
    since = job.deadline_of or job.updated_at
    known = [owed] if owed else []
    if planned and planned >= since:
        known += filter(None, (job.deadline_of, planned))
    # The schedule speaks for the time since the last edit, as far as the job has come or should have.
    timetable, edited = timing.timetable(job.zone, job.anchor), max(since, job.updated_at)
    is_stuck = owed and owed <= cutoff
    reached = cutoff if is_stuck else planned or edited
    known += timetable.latest(edited, min(cutoff, reached), 1)
    following = timetable.next_after(cutoff if is_stuck else max(cutoff, edited))
    if following and (is_stuck or following <= reached):
        known.append(following)
    past, coming = [at for at in known if at <= cutoff], [at for at in known if at > cutoff]
    return max(past, default=None), min(coming, default=None)


def _settles(tx: Tx, instant: Any, deadline: Any) -> ColumnElement[bool]:
    """Match a run, of that instant or a later one, which leaves nothing to alert about.

    A dead letter that was replayed does not, if a replay is one too or was under way at the deadline.
    A replay may have been replayed in turn. They all keep its `planned_at`.
    """
    runs = tx.tables.runs
    c, replay = runs.c, runs.alias("replay").c
    is_undone = replay.dead_at.is_not(None) | (replay.state.in_(UNFINISHED) & (replay.created_at < deadline))
    is_its_own = (replay.job == c.job, replay.seq > c.seq, replay.planned_at == c.planned_at)
    undone_replay = select(replay.seq).where(*is_its_own, replay.triggered_by == "replay", is_undone)
    state = unindexed(c.state)
    is_handled = (
        state.in_(DEAD) & c.dead_at.is_(None) & ~undone_replay.correlate(runs, tx.tables.jobs).exists()
    )
    return and_(c.instant >= instant, state.in_(("succeeded", "sent")) | is_handled)


def _done_in_time(tx: Tx, names: Collection[str], instant: datetime, deadline: datetime) -> set[str]:
    jobs, runs = tx.tables.jobs.c, tx.tables.runs.c
    in_time = select(runs.seq).where(
        runs.job == jobs.name, _settles(tx, instant, deadline), runs.finished_at <= deadline
    )
    return set(tx.column(select(jobs.name).where(jobs.name.in_(names), in_time.exists())))


def _still_missed(tx: Tx) -> ColumnElement[bool]:
    """Match the jobs with a missed deadline that nothing has made up for since."""
    c, runs = tx.tables.jobs.c, tx.tables.runs.c
    made_up = select(runs.seq).where(runs.job == c.name, _settles(tx, c.missed_instant, c.missed_deadline))
    return and_(c.missed_instant.is_not(None), ~made_up.exists())


def missed(tx: Tx, within: Within, limit: int) -> list[Alert]:
    """List the missed deadlines that nothing has made up for since."""
    c = tx.tables.jobs.c
    query = select(c.name, c.zone, c.missed_instant, c.missed_deadline).where(
        _still_missed(tx), confined(unindexed(c.name), within)
    )
    return [_alert(tx, *row) for row in tx.all(query.order_by(c.missed_instant).limit(limit))]


def missed_by(tx: Tx, name: str) -> tuple[datetime, datetime] | None:
    """Return the instant and the deadline that this job has missed, unless that has been made up for."""
    c = tx.tables.jobs.c
    row = tx.first(select(c.missed_instant, c.missed_deadline).where(c.name == name, _still_missed(tx)))
    return (row.missed_instant, row.missed_deadline) if row else None


def _alert(tx: Tx, name: str, zone: str, instant: datetime, deadline: datetime) -> Alert:
    """Word the miss in the job's zone, so that the time is the one in its schedule."""
    try:
        local: tzinfo = get_zone(zone)
    except ValueError:  # a damaged row
        local = timezone.utc
    planned, due = (f"{at.astimezone(local):%Y-%m-%d %H:%M:%S %Z}" for at in (instant, deadline))
    message = f"Job {name!r} missed its deadline: no run of {planned} had succeeded by {due}."
    return Alert("deadline_missed", name, message, tx.now)
