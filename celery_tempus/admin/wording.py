"""Describes schedules and times in the reader's language."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from gettext import NullTranslations

from celery_tempus.admin.business_words import BusinessWords
from celery_tempus.admin.cron_words import CronWords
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

    @cached_property
    def _cron(self) -> CronWords:
        return CronWords(self.locale, self.translations)

    def schedules(self, schedules: Sequence[Schedule], calendar: Calendar | None = None) -> str:
        _ = self.translations.gettext
        if not schedules:
            return _("Only by a link or by hand")
        text = "; ".join(map(self._schedule, schedules))
        return f"{text}, {self.business.calendar(calendar)}" if calendar else text

    def _schedule(self, schedule: Schedule) -> str:
        _ = self.translations.gettext
        if isinstance(schedule, Cron):
            return self._cron.of(schedule) + (f" ({schedule.timezone})" if schedule.timezone else "")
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


ENGLISH = Wording()
