"""Describes schedules and times in the reader's language."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from gettext import NullTranslations

from cron_descriptor import Options, get_description

from celery_tempus.admin.business_words import BusinessWords
from celery_tempus.schedules import (
    At,
    Calendar,
    Cron,
    Every,
    InCode,
    RRule,
    Schedule,
    Solar,
    format_duration,
    get_zone,
)
from celery_tempus.schedules.cron_pattern import split_fields


def in_zone(moment: datetime, zone: str) -> datetime:
    """Convert a time to a zone. One that would overflow the calendar stays as it is."""
    try:
        return moment.astimezone(get_zone(zone))
    except OverflowError:
        return moment


def _iso_time(moment: datetime, zone: str) -> str:
    return f"{in_zone(moment, zone):%Y-%m-%d %H:%M:%S %Z}"


@dataclass(frozen=True, eq=False)
class Wording:
    """A language: its translations, and how it writes a time."""

    locale: str = "en_US"
    translations: NullTranslations = field(default_factory=NullTranslations)
    time: Callable[[datetime, str], str] = field(default_factory=lambda: _iso_time)

    @cached_property
    def business(self) -> BusinessWords:
        return BusinessWords(self.locale, self.translations)

    def schedules(self, schedules: Sequence[Schedule], calendar: Calendar | None = None) -> str:
        _ = self.translations.gettext
        if not schedules:
            return _("Only by a link or by hand")
        text = "; ".join(map(self._schedule, schedules))
        return f"{text}, {self.business.calendar(calendar)}" if calendar else text

    def _schedule(self, schedule: Schedule) -> str:
        _ = self.translations.gettext
        if isinstance(schedule, Cron):
            return self._cron(schedule) + (f" ({schedule.timezone})" if schedule.timezone else "")
        if isinstance(schedule, RRule):
            return self.business.rule(schedule)
        if isinstance(schedule, Every):
            return self._every(schedule.interval)
        if isinstance(schedule, At):
            return _("Once, at {time}").format(time=f"{schedule.when:%Y-%m-%d %H:%M:%S %Z}".strip())
        if isinstance(schedule, Solar):
            return _("At {event}, at {lat}, {lon}").format(
                event=schedule.event.replace("_", " "), lat=schedule.lat, lon=schedule.lon
            )
        assert isinstance(schedule, InCode)
        return _("When {name} in the code says so").format(name=schedule.label)

    def _cron(self, cron: Cron) -> str:
        _ = self.translations.gettext
        second, minute, hour, day, month, weekday = split_fields(cron.expr.lower())
        clock = f"{minute} {hour}" if second == "0" else f"{second} {minute} {hour}"
        has_both_day_fields = not {day, weekday} & {"*", "?"}
        # The library's versions disagree about two restricted day fields, so it is given one at a time.
        if has_both_day_fields and cron.days == "or":
            parts = (f"{clock} {day} {month} *", f"{clock} * {month} {weekday}")
            return "; ".join(_describe(part, self.locale) for part in parts)
        if has_both_day_fields:
            parts = (f"{clock} {day} {month} *", f"* * * * {weekday}")
            first, other = (_describe(part, self.locale) for part in parts)
            return f"{first}, {other.partition(', ')[2]}"
        text = _describe(f"{clock} {day} {month} {weekday}", self.locale)
        is_daily = (day, month, weekday) == ("*", "*", "*") and f"{second}{minute}{hour}".replace(
            ",", ""
        ).isdigit()
        return _("{times}, every day").format(times=text) if is_daily else text

    def _every(self, interval: timedelta) -> str:
        _, ngettext = self.translations.gettext, self.translations.ngettext
        seconds = interval.total_seconds()
        if seconds % 86_400 == 0:
            return ngettext("Every day", "Every {n} days", n := int(seconds // 86_400)).format(n=n)
        if seconds % 3600 == 0:
            return ngettext("Every hour", "Every {n} hours", n := int(seconds // 3600)).format(n=n)
        if seconds % 60 == 0:
            return ngettext("Every minute", "Every {n} minutes", n := int(seconds // 60)).format(n=n)
        if seconds % 1 == 0:
            return ngettext("Every second", "Every {n} seconds", n := int(seconds)).format(n=n)
        return _("Every {interval}").format(interval=format_duration(interval))


@lru_cache(maxsize=1024)
def _describe(expression: str, locale: str) -> str:
    options = Options()
    options.use_24hour_time_format, options.locale_code = True, locale
    try:
        return str(get_description(expression.upper(), options))
    except Exception:  # it has fewer languages than a catalogue may bring, and a narrower grammar than ours
        return expression if locale == ENGLISH.locale else _describe(expression, ENGLISH.locale)


ENGLISH = Wording()
