"""The half of a job that says when it runs, and what `catch_up` does with times missed during downtime."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, model_validator

from celery_tempus.model import codec, field_schemas
from celery_tempus.model.fields import (
    Count,
    Duration,
    Instant,
    Model,
    PositiveDuration,
    explain,
    listed,
    one_or_list,
)
from celery_tempus.model.text import fraction, stamp
from celery_tempus.schedules import (
    At,
    Calendar,
    InCode,
    Schedule,
    Timetable,
    get_zone,
    parse_calendar,
    parse_schedule,
    to_utc,
)
from celery_tempus.schedules.rolling import Mark

TICK = timedelta(microseconds=1)
_MOST_PER_PASS = 100
_MOST_COUNTED = 10_000
_LONGEST_BATCH = timedelta(seconds=3)  # on a slow broker
_Written = Annotated[Schedule, WithJsonSchema(field_schemas.SCHEDULE)]
_Calendar = Annotated[Calendar, PlainValidator(parse_calendar), WithJsonSchema(field_schemas.CALENDAR)]
_PROBE = datetime(2025, 1, 1, tzinfo=timezone.utc)  # fixed, so that a job is not refused for growing old


def _schedules(value: Any) -> list[Schedule]:
    return [_schedule(item) for item in listed(value)]


def _schedule(value: Any) -> Schedule:
    return _cron(value) if type(value) is str else parse_schedule(value)


@lru_cache(maxsize=2048)
def _cron(text: str) -> Schedule:
    if re.fullmatch(r"\d+ ?[a-z]+", text):
        raise ValueError(
            f"{text!r} is no cron expression. For an interval, write {json.dumps({'every': text})}"
        )
    return parse_schedule(text)


def _zone_name(name: str) -> str:
    get_zone(name)
    return name


class Timing(Model):
    """A job's schedules, their calendar and bounds, its `catch_up` policy, and when it alerts."""

    schedule: Annotated[tuple[Schedule, ...], Field(max_length=100), one_or_list(_schedules, _Written)] = ()
    timezone: Annotated[str, AfterValidator(_zone_name)] | None = None
    calendar: _Calendar | None = None
    starts_at: Instant | None = None
    ends_at: Instant | None = None
    max_runs: Count | None = None
    jitter: Duration = timedelta(0)
    catch_up: Literal["latest", "all", "none"] = "latest"
    catch_up_limit: int = Field(default=100, ge=1, le=10_000)
    catch_up_window: PositiveDuration | None = None
    deadline: PositiveDuration | None = None
    alert_after_failures: Count | None = None

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Timing:
        if self.starts_at and self.ends_at:
            zone = get_zone(self.timezone or "UTC")
            if to_utc(self.ends_at, zone) < to_utc(self.starts_at, zone):
                raise ValueError("ends_at is before starts_at")
        return self

    def to_data(self) -> dict[str, Any]:
        data = super().to_data()
        if len(self.schedule) == 1:
            data["schedule"] = data["schedule"][0]
        return data

    @property
    def has_schedule_in_code(self) -> bool:
        return bool(self.schedule) and type(self.schedule[0]) is InCode

    def timetable(self, zone: str, anchor: datetime, marks: Sequence[Mark] = ()) -> Timetable:
        return Timetable(self.schedule, zone, anchor, self.starts_at, self.ends_at, self.calendar, marks)

    def check_instants(self, zone: str) -> None:
        """Refuse a calendar that drops all of a schedule, and what a schedule in code cannot follow."""
        for field in ("calendar", "deadline") if self.has_schedule_in_code else ():
            if getattr(self, field):
                raise ValueError(f"{field}: it needs instants, and a schedule that lives in code has none")
        if self.calendar is None:
            return
        # Beat would search in vain each time that another schedule fires. One-shots cost it nothing.
        alone = [(repr(each), (each,)) for each in self.schedule if not isinstance(each, At)]
        for what, schedules in [("the job", self.schedule), *alone]:
            is_known = self.starts_at or all(each.has_fixed_days for each in schedules)
            if is_known and _drops_all(schedules, self.calendar, zone, self.starts_at):
                raise ValueError(
                    f"calendar: {what:.200} never fires, since every instant falls on a closed day; "
                    "set roll to 'previous' or 'next'"
                )

    def start_of(self, job: str, instant: datetime) -> datetime:
        """Return when the run for an instant starts: the instant plus its jitter, alike in every process."""
        return instant + self.jitter * fraction(f"{job}@{instant.timestamp()}") if self.jitter else instant


@lru_cache(maxsize=1024)
def _drops_all(
    schedules: tuple[Schedule, ...], calendar: Calendar, zone: str, start: datetime | None
) -> bool:
    unmoved, moved = (Timetable(schedules, zone, _PROBE, start, None, each) for each in (None, calendar))
    return unmoved.next_after(_PROBE) is not None and moved.next_after(_PROBE) is None


@lru_cache(maxsize=2048)
def decode_timing(text: str) -> Timing:
    """Decode a stored schedule. The result is cached and shared by many jobs, so never change it."""
    try:
        return Timing.model_validate(codec.decode(text))
    except ValueError as error:
        raise ValueError(f"its stored schedule cannot be used: {explain(error)}") from None


def instant_after(
    timetable: Timetable, anchor: datetime, after: datetime | None, done: Container[datetime] = ()
) -> datetime | None:
    """Return the next instant after `after` of a schedule that was saved at `anchor`.

    Instants before `anchor` do not count, except one-shots that are not in `done`.
    """
    if after is not None and after >= anchor:
        return timetable.next_after(after)
    overdue = (at for at in timetable.one_shots() if at <= anchor and (after is None or at > after))
    return next((at for at in overdue if at not in done), None) or timetable.next_after(anchor)


def longest_gap(grace: timedelta) -> timedelta:
    """For how long a replica may give no sign of work before that counts as downtime."""
    return max(grace / 2, _LONGEST_BATCH)


@dataclass(frozen=True, slots=True)
class Missed:
    """A stretch of instants that get no run."""

    first: datetime
    last: datetime
    reason: str
    cause: str


@dataclass(frozen=True, slots=True)
class Due:
    """A job's due instants, sorted by what becomes of them, and its next instant."""

    on_time: list[datetime]
    late: list[datetime]
    missed: Missed | None
    next: datetime | None


def due_instants(
    timing: Timing,
    timetable: Timetable,
    anchor: datetime,
    first: datetime,
    now: datetime,
    downtime_cutoff: datetime,
    done: Container[datetime] = (),
) -> Due:
    """Sort the instants from `first` to `now` into on time, late and missed.

    Those before `downtime_cutoff` came during downtime, so `catch_up` decides whether they run.
    """
    late: list[datetime] = []
    missed = None
    instant: datetime | None = first
    if first <= anchor and first in timetable.one_shots():
        # A one-shot that was already past when it was saved has been promised to run.
        return Due([], [first], None, instant_after(timetable, anchor, first, done))
    if first < downtime_cutoff:
        instant = timetable.next_after(downtime_cutoff - TICK)
        superseded = instant is not None and instant <= now
        late, missed = _catch_up(timing, timetable, first, now, downtime_cutoff - TICK, superseded)
    on_time: list[datetime] = []
    while instant is not None and instant <= now and len(on_time) < _MOST_PER_PASS:
        on_time.append(instant)
        instant = timetable.next_after(instant)
    return Due(on_time, late, missed, instant)


def _catch_up(
    timing: Timing, timetable: Timetable, first: datetime, now: datetime, until: datetime, superseded: bool
) -> tuple[list[datetime], Missed | None]:
    wanted = {"none": 0, "latest": 0 if superseded else 1, "all": timing.catch_up_limit}[timing.catch_up]
    newest = timetable.latest(first, until, wanted + 1)
    if len(newest) <= wanted:
        newest.insert(0, first)
    window = timing.catch_up_window
    chosen = [at for at in newest[max(len(newest) - wanted, 0) :] if not window or now - at <= window]
    if len(chosen) == len(newest):
        return chosen, None
    cause = f"while scheduling was down ({_policy(timing)})"
    return chosen, missed_between(timetable, first, newest[-len(chosen) - 1], cause)


def missed_between(timetable: Timetable, first: datetime, last: datetime, cause: str) -> Missed:
    count = 1 + timetable.count(first, last, _MOST_COUNTED)
    if count == 1:
        what = f"1 instant, {stamp(first)}, was"
    else:
        number = f"More than {_MOST_COUNTED:,}" if count > _MOST_COUNTED else f"{count:,}"
        what = f"{number} instants, from {stamp(first)} to {stamp(last)}, were"
    return Missed(first, last, f"{what} missed {cause}.", cause)


def still_missed(missed: Missed, timetable: Timetable, taken: Collection[datetime]) -> list[Missed]:
    """The stretches of a gap that are left between the instants which have had a run."""
    parts = []
    first: datetime | None = missed.first
    for end in [*sorted(at for at in taken if missed.first <= at <= missed.last), missed.last + TICK]:
        if first is not None and first < end:
            last = max([first, *timetable.latest(first, end - TICK, 1)])
            parts.append(missed_between(timetable, first, last, missed.cause))
        first = timetable.next_after(end)
    return parts


def why_too_late(timing: Timing, zone: str, anchor: datetime, instant: datetime, now: datetime) -> str | None:
    """Return why `catch_up` drops a run that was planned but not sent before downtime ended, or None."""
    timetable = timing.timetable(zone, anchor)
    if instant <= anchor and instant in timetable.one_shots():
        return None  # it was already past when it was saved, and has been promised to run
    following = timetable.next_after(max(instant, anchor))  # an edited schedule counts from the edit
    superseded = following is not None and following <= now
    too_old = timing.catch_up_window is not None and now - instant > timing.catch_up_window
    if too_old or timing.catch_up == "none" or (timing.catch_up == "latest" and superseded):
        return f"It could not be sent in time, because scheduling was down ({_policy(timing)})."
    return None


def _policy(timing: Timing) -> str:
    limit = f", catch_up_limit={timing.catch_up_limit}" if timing.catch_up == "all" else ""
    window = f", catch_up_window={timing.catch_up_window}" if timing.catch_up_window else ""
    return f'catch_up="{timing.catch_up}"{limit}{window}'
