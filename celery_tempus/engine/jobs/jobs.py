"""Reads jobs, and works out when each runs next."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, func, select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.db.types import UNREADABLE
from celery_tempus.engine.jobs import deadlines, tags
from celery_tempus.errors import Conflict, InvalidInput, NotFound
from celery_tempus.model import codec
from celery_tempus.model.fields import did_you_mean, explain
from celery_tempus.model.job import StoredJob, UnreadableJob
from celery_tempus.model.position import Position, decode_position, encode_position, mark
from celery_tempus.model.text import digest, is_name, new_uuid
from celery_tempus.model.timing import TICK, Timing, decode_timing, instant_after
from celery_tempus.schedules import get_zone

_MOST_NAMES_COMPARED = 5_000
_LONGEST_CADENCE = 10**9
_MOST_ONE_SHOTS_KEPT = 1_000
_CLOCK_COLUMNS = ("anchor", "next_run_at", "owed_since", "last_planned_at")
_VERSIONED = ("name", "created_at", "timing_json", "project", "tags", "paused")
_WITH_SECRETS = ("call_json", "description")
_OWN_PAUSE_OF_FIRST_RELEASE = "% runs in a row failed (max_failures); the last was %."


def find(tx: Tx, name: str, *, lock: bool = False) -> Row | None:
    return by_name(tx, [name], lock=lock).get(name)


def require(tx: Tx, name: str, *, lock: bool = False) -> Row:
    row = find(tx, name, lock=lock)
    if row is None:
        known = tx.column(select(tx.tables.jobs.c.name).limit(_MOST_NAMES_COMPARED))
        raise NotFound(f"There is no job named {name[:220]!r}{did_you_mean(name[:220], known) or '.'}")
    return row


@prebuilt
def _named(tables: Tables, dialect: Dialect, lock: bool) -> Any:
    jobs = tables.jobs
    query = select(jobs).where(dialect.among(jobs.c.name, "names")).order_by(jobs.c.name)
    return query.with_for_update() if lock else query


def by_name(tx: Tx, names: Iterable[str], *, lock: bool = False) -> dict[str, Row]:
    found: dict[str, Row] = {}
    # Locking in one order keeps two bulk writers from deadlocking.
    for chunk in chunks(sorted(filter(is_name, names))):
        rows = tx.all(_named(tx.tables, tx.dialect, lock), {"names": tx.dialect.listed(chunk)})
        found.update((row.name, row) for row in rows)
    return found


def lock_or_pass(tx: Tx, names: Iterable[str | None]) -> set[str]:
    """Lock these jobs, and return those that someone else holds. A user's transaction can do so for long."""
    c = tx.tables.jobs.c
    query = select(c.name).where(c.name.in_(set(filter(None, names))))
    return set(tx.column(query)) - set(tx.column(query.with_for_update(skip_locked=True)))


def definition(row: Row) -> dict[str, Any]:
    """Return the job's fields as data. Raises ValueError for a damaged row."""
    call, timing = codec.decode(row.call_json), codec.decode(row.timing_json)
    if not isinstance(call, dict) or not isinstance(timing, dict):
        raise ValueError("is not a JSON object")
    about = {"paused": row.paused, "description": row.description, "project": row.project}
    about["tags"] = tags.from_column(row.tags)
    return {"name": row.name, **call, **timing, **{field: value for field, value in about.items() if value}}


def version_of(row: Row) -> str:
    """Return a text that changes with the job's definition, whichever release or source writes that.

    Without the salt, whoever sees a secret masked could test guesses against it. A job that only 0.1.0 has
    saved has none, so the time of its last change stands for the columns that may hold secrets.
    """
    others = ("version_salt", *_WITH_SECRETS) if row.version_salt else ("updated_at",)
    return digest("\0".join(str(getattr(row, column)) for column in (*_VERSIONED, *others)))[:16]


def salt_after(old: Row | None, columns: Mapping[str, Any]) -> str:
    """Return a saved job's salt. If it stayed, saving a right guess would bring an earlier version back."""
    is_same = old and all(getattr(old, column) == columns[column] for column in _WITH_SECRETS)
    return (old.version_salt if old and is_same else None) or new_uuid()


def check_version(row: Row | None, name: str, version: str | None) -> None:
    """Raise Conflict if a version is given, and the job is no longer at it."""
    if version is not None and (row is None or version_of(row) != version):
        what = "changed" if row else "deleted"
        raise Conflict(f"Job {name!r} has been {what} since you read it, so nothing was done.")


def pause_reason(row: Row) -> str | None:
    reason: str | None = row.held_reason or row.retired_reason
    return reason or ("Its definition says paused." if row.paused else None)


def held_until(row: Row) -> datetime | None:
    """Return when the job's pause ends by itself. 0.1.0 may have ended or replaced it meanwhile."""
    is_timed = row.held_reason and row.held_reason == row.held_for and isinstance(row.held_until, datetime)
    return row.held_until if is_timed else None


def declared_fields(row: Row) -> list[str]:
    return str(row.declared_fields or "").split()


def clock_damage(row: Row) -> str | None:
    for column in _CLOCK_COLUMNS:
        if getattr(row, column) is UNREADABLE:
            return f"its stored {column} is not a date and time"
    try:
        get_zone(row.zone)
    except ValueError as error:
        return f"its stored zone cannot be used: {error}"
    return None


def owed_since(row: Row, now: datetime) -> datetime | None:
    """Return from when on the job's instants have yet to be planned."""
    owed: datetime | None = row.owed_since or row.next_run_at
    return now if owed is UNREADABLE else owed


def as_stored_job(row: Row) -> StoredJob:
    """Convert a row for users. A damaged one gives a job with a `problem`, and hides no other."""
    copied = ("zone", "source", "origin", "run_count", "failures_in_row", "last_success_at", "anchor")
    damage = clock_damage(row)
    problem = row.problem or (damage and f"Set aside: {damage}")
    state = {
        **{column: getattr(row, column) for column in (*copied, "created_at", "updated_at")},
        "next_run_at": None if problem else row.next_run_at,
        "problem": problem,
        "version": version_of(row),
        "is_only_retired": bool(row.retired_reason and not row.held_reason and not row.paused),
        "paused": pause_reason(row) is not None,
        "pause_reason": pause_reason(row),
        "paused_until": None if row.paused or row.retired_reason else held_until(row),
        "declared_fields": tuple(declared_fields(row)),
    }
    try:
        return StoredJob.model_validate({**definition(row), **state})
    except ValueError as error:
        state.update(problem=row.problem or f"Its stored definition {explain(error)}", next_run_at=None)
        return UnreadableJob.model_construct(name=row.name, task=row.task, **state)


def clock_after(old: Row | None, changes: Mapping[str, Any], now: datetime) -> dict[str, Any]:
    """Work out the columns that say when a job runs and is judged next, once `changes` apply to its row."""
    new = {**(old._mapping if old else {}), **changes}
    is_paused = bool(new["paused"] or new.get("held_reason") or new.get("retired_reason"))
    try:
        timing = decode_timing(new["timing_json"])
        get_zone(new["zone"])
    except ValueError:
        timing = None
    clock = _next_run(old, new, timing, is_paused, now)
    return {
        **clock,
        **deadlines.after_change({**new, **clock}, timing, is_paused, now),
        "alert_after_failures": timing.alert_after_failures if timing else new.get("alert_after_failures"),
    }


def is_out_of_date(row: Row, now: datetime) -> bool:
    """Whether this process would give the job another next instant, as it does with newer holidays."""
    if row.problem or clock_damage(row) or not row.next_run_at or row.next_run_at <= now:
        return False  # planning works out what is due
    return bool(clock_after(row, {}, now)["next_run_at"] != row.next_run_at)


def _next_run(
    old: Row | None, new: dict[str, Any], timing: Timing | None, is_paused: bool, now: datetime
) -> dict[str, Any]:
    for column in ("anchor", "last_planned_at"):
        if new.get(column) is UNREADABLE:
            new[column] = now
    last = new.get("last_planned_at")
    stopped = {
        "next_run_at": None,
        "owed_since": None,
        "problem": None,
        "last_planned_at": last,
        "cadence": 0,
        "one_shots_done": new.get("one_shots_done"),
        "has_runs_until": new.get("has_runs_until"),
        "calendar_position": new.get("calendar_position"),
    }
    owed = old and owed_since(old, now)
    if timing is None:
        # Planning will set it aside and say why, or else go on from `owed`.
        if not owed:
            stopped["calendar_position"] = None
        owed = None if is_paused else owed or now
        return {**stopped, "anchor": new["anchor"], "next_run_at": owed, "owed_since": owed}
    is_fresh = old is None or schedule_of(old.timing_json) != schedule_of(new["timing_json"])
    anchor = now if is_fresh else new["anchor"]
    done = one_shots_done(old.one_shots_done) if old else set()
    if old and is_fresh and (lately := _one_shots_planned(old, owed, now)):
        done |= lately
        stopped["one_shots_done"] = " ".join(at.isoformat() for at in sorted(done)[-_MOST_ONE_SHOTS_KEPT:])
    position = _position_after(None if is_fresh else old, timing, new["zone"], owed, max(now, last or now))
    stopped["calendar_position"] = encode_position(position)
    if is_paused or (timing.max_runs and new.get("run_count", 0) >= timing.max_runs):
        return {**stopped, "anchor": anchor}
    timetable = timing.timetable(new["zone"], anchor, position.planned if position else ())
    following: datetime | None
    if timing.has_schedule_in_code:
        following = now
        if old and pause_reason(old):
            stopped["last_planned_at"] = now  # or `is_due` would make up for the pause
    elif is_fresh:
        following = instant_after(timetable, anchor, None, done)
    elif position:
        following = position.first_owed(timing, new["zone"], anchor, owed)
    elif owed and owed <= now:
        following = instant_after(timetable, anchor, owed - TICK, done)
    else:
        following = timetable.next_after(max(now, last or now))
    cadence = cadence_of(following, following and timetable.next_after(following))
    # What passed while it was set aside, or has moved into the past, is for `catch_up`. Planning must know.
    has_moved = position and owed and not is_fresh and following != owed
    is_overdue = old and (old.owed_since or has_moved) and following and following <= now
    if is_overdue and has_moved and last:
        stopped["has_runs_until"] = now  # it may meet an instant that has had its run
    running = {"next_run_at": following, "owed_since": following if is_overdue else None}
    return {**stopped, **running, "anchor": anchor, "cadence": cadence}


def _position_after(
    old: Row | None, timing: Timing, zone: str, owed: datetime | None, now: datetime
) -> Position | None:
    """Carry over how far a job has got, if it has or had a calendar. `old` is None for a new schedule."""
    position = decode_position(old.calendar_position) if old else None
    if timing.has_schedule_in_code or not (position or timing.calendar):
        return None
    since = min(now, owed - TICK) if owed and old else now
    try:
        before = decode_timing(old.timing_json) if old and old.zone == zone else None
    except ValueError:
        before = None
    if old is None or before is None:
        return Position(mark(since, timing, zone)) if timing.calendar else None
    if position is None:
        last = old.last_planned_at if isinstance(old.last_planned_at, datetime) else None
        position = Position(mark(since, before, zone), (mark(last, before, zone),) if last else ())
    past = tuple(each for each in position.planned if each.at <= now)  # the clock may have been set back
    is_rewound = past != position.planned or (position.start and position.start.at > now)
    if not owed or is_rewound or (before.starts_at, before.ends_at) != (timing.starts_at, timing.ends_at):
        return Position(mark(since, timing, zone), past)
    return position


def one_shots_done(column: str | None) -> set[datetime]:
    """Return the one-shot times that the job's earlier schedules dealt with. Their runs may be pruned."""
    try:
        return {*map(datetime.fromisoformat, (column or "").split())}
    except ValueError:
        return set()


def _one_shots_planned(old: Row, owed: datetime | None, now: datetime) -> set[datetime]:
    try:
        listed = decode_timing(old.timing_json).timetable(old.zone, now).one_shots()
    except ValueError:
        return set()
    last = now if old.last_planned_at is UNREADABLE else old.last_planned_at
    return {at for at in listed if last and at <= last and (owed is None or at < owed)}


def cadence_of(instant: datetime | None, following: datetime | None) -> int:
    seconds = (following - instant).total_seconds() if instant and following else _LONGEST_CADENCE
    return int(min(seconds, _LONGEST_CADENCE))


def schedule_of(timing_json: str) -> Any:
    try:
        return json.loads(timing_json).get("schedule")
    except (ValueError, AttributeError):
        return None


def require_its_code(row: Row) -> None:
    if row.in_code and row.retired_reason:
        raise InvalidInput(f"Job {row.name!r} cannot run: it lives in code that no running beat has.")


def is_held_by_failures(row: Row) -> bool:
    """Whether it is certain that `max_failures` paused the job, and that nobody has paused it since."""
    return bool(row.held_by == "failures" and row.held_reason == row.held_for)


def has_paused_itself(tables: Tables) -> ColumnElement[bool]:
    """Match the jobs that `max_failures` has paused. Of a pause that 0.1.0 made, only words tell."""
    c = tables.jobs.c
    is_recorded = func.coalesce(c.held_for, "") == c.held_reason
    by_words = ~is_recorded & c.held_reason.like(_OWN_PAUSE_OF_FIRST_RELEASE)
    return c.held_reason.is_not(None) & ((is_recorded & (c.held_by == "failures")) | by_words)
