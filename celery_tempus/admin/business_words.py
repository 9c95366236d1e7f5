"""Describes recurrence rules and calendars in the reader's language."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from gettext import NullTranslations
from itertools import product

from celery_tempus.schedules import Calendar, RRule
from celery_tempus.schedules.calendars import WEEKDAYS
from celery_tempus.schedules.rrule_pattern import completed
from celery_tempus.schedules.rrule_text import Rule

_MOST_TIMES = 6


class BusinessWords:
    """The part of a `Wording` that is about rules and calendars."""

    def __init__(self, locale: str, translations: NullTranslations) -> None:
        _ = translations.gettext
        self._locale, self._translations = locale, translations
        self._weekdays = _("Monday Tuesday Wednesday Thursday Friday Saturday Sunday").split()
        self._months = _(
            "January February March April May June July August September October November December"
        ).split()

    def rule(self, schedule: RRule) -> str:
        rule = completed(schedule.rule, schedule.rule.dtstart) if schedule.rule.dtstart else schedule.rule
        parts = [self._frequency(rule), *self._days(rule), *self._times(rule), *self._limits(rule)]
        zone = schedule.own_zone()
        return ", ".join(parts) + (f" ({zone})" if zone else "")

    def _frequency(self, rule: Rule) -> str:
        ngettext, n = self._translations.ngettext, rule.interval
        return {
            "YEARLY": ngettext("Every year", "Every {n} years", n),
            "MONTHLY": ngettext("Every month", "Every {n} months", n),
            "WEEKLY": ngettext("Every week", "Every {n} weeks", n),
            "DAILY": ngettext("Every day", "Every {n} days", n),
            "HOURLY": ngettext("Every hour", "Every {n} hours", n),
            "MINUTELY": ngettext("Every minute", "Every {n} minutes", n),
            "SECONDLY": ngettext("Every second", "Every {n} seconds", n),
        }[rule.freq].format(n=n)

    def _days(self, rule: Rule) -> Iterator[str]:
        _ = self._translations.gettext
        weekdays = [
            _("the {nth} {weekday}").format(nth=self._nth(n), weekday=self._weekdays[day])
            if n
            else self._weekdays[day]
            for day, n in rule.byday
        ]
        yield from _filled(_("in {months}"), months=(self._months[month - 1] for month in rule.bymonth))
        yield from _filled(_("in the {nth} week of the year"), nth=self._in_order(rule.byweekno))
        yield from _filled(_("on the {nth} day of the year"), nth=self._in_order(rule.byyearday))
        yield from _filled(_("on the {nth} day of the month"), nth=self._in_order(rule.bymonthday))
        yield from _filled(_("{days} days from Easter"), days=map(str, rule.byeaster))
        yield from _filled(_("on {weekdays}"), weekdays=weekdays)

    def _times(self, rule: Rule) -> Iterator[str]:
        _ = self._translations.gettext
        if rule.freq in ("HOURLY", "MINUTELY", "SECONDLY"):
            hours, minutes, seconds = rule.byhour, rule.byminute, rule.bysecond
        else:
            hours, minutes, seconds = (each or (0,) for each in (rule.byhour, rule.byminute, rule.bysecond))
        if 0 < len(hours) * len(minutes) * len(seconds) <= _MOST_TIMES:
            times = (
                f"{h:02}:{m:02}" + (f":{s:02}" if s else "") for h, m, s in product(hours, minutes, seconds)
            )
            yield from _filled(_("at {times}"), times=times)
            return
        yield from _filled(_("in hour {numbers}"), numbers=map(str, hours))
        yield from _filled(_("at minute {numbers}"), numbers=map(str, minutes))
        if seconds != (0,) or rule.freq == "SECONDLY":
            yield from _filled(_("at second {numbers}"), numbers=map(str, seconds))

    def _limits(self, rule: Rule) -> Iterator[str]:
        _, ngettext = self._translations.gettext, self._translations.ngettext
        yield from _filled(_("only the {nth} of those"), nth=self._in_order(rule.bysetpos))
        if rule.dtstart:
            yield _("from {date}").format(date=rule.dtstart.date())
        if rule.until:
            yield _("until {date}").format(
                date=rule.until.date() if isinstance(rule.until, datetime) else rule.until
            )
        if n := rule.count:
            yield ngettext("once", "{n} times", n).format(n=n)
        if n := len(rule.exdates):
            yield ngettext("with one exception", "with {n} exceptions", n).format(n=n)

    def weekday_of_month(self, n: int, weekday: int) -> str:
        """Name a month's nth such weekday. Monday is 0, and the last one is -1."""
        _ = self._translations.gettext
        return _("on the {nth} {weekday} of the month").format(
            nth=self._nth(n), weekday=self._weekdays[weekday]
        )

    def _in_order(self, numbers: Iterable[int]) -> Iterator[str]:
        return map(self._nth, sorted(numbers, key=lambda n: (n < 0, n)))

    def _nth(self, n: int) -> str:
        _ = self._translations.gettext
        if n < 0:
            return _("last") if n == -1 else _("{nth} last").format(nth=self._nth(-n))
        endings = {} if n % 100 in (11, 12, 13) else {1: _("{n}st"), 2: _("{n}nd"), 3: _("{n}rd")}
        return endings.get(n % 10, _("{n}th")).format(n=n)

    def calendar(self, calendar: Calendar) -> str:
        _, ngettext, n = self._translations.gettext, self._translations.ngettext, abs(calendar.offset)
        text = {
            "skip": _("only on business days"),
            "previous": _("or the business day before if that day is closed"),
            "next": _("or the next business day if that day is closed"),
        }[calendar.roll]
        region = "-".join(filter(None, (calendar.country, calendar.subdivision)))
        if places := ", ".join(filter(None, (region, calendar.market))):
            text += f" ({places})"
        if calendar.offset > 0:
            text += ", " + ngettext("then one business day later", "then {n} business days later", n).format(
                n=n
            )
        elif calendar.offset:
            text += ", " + ngettext(
                "then one business day earlier", "then {n} business days earlier", n
            ).format(n=n)
        return text

    def why_moved(self, calendar: Calendar, day: date) -> str:
        """Say why the instants of `day` run on another."""
        _ = self._translations.gettext
        if calendar.is_open(day):
            return _("The calendar's offset moves it from {date}.").format(date=self._date(day))
        return _("{cause}, so its run moves to this day.").format(cause=self._why_closed(calendar, day))

    def why_dropped(self, calendar: Calendar, day: date) -> str:
        _ = self._translations.gettext
        return _("{cause}, so its run is left out.").format(cause=self._why_closed(calendar, day))

    def _why_closed(self, calendar: Calendar, day: date) -> str:
        _ = self._translations.gettext
        name = calendar.holiday(day, self._locale)
        if name is None and WEEKDAYS[day.weekday()] not in calendar.weekend:
            return _("{date} is closed").format(date=self._date(day))
        if name is None:
            return _("{date} is a {weekday}").format(
                date=self._date(day), weekday=self._weekdays[day.weekday()]
            )
        return _("{date} is {holiday}").format(date=self._date(day), holiday=name)

    def _date(self, day: date) -> str:
        return f"{day.day} {self._months[day.month - 1]}"


def _filled(template: str, **lists: Iterable[str]) -> Iterator[str]:
    """Yield the template with its list filled in, unless that is empty."""
    joined = {name: ", ".join(items) for name, items in lists.items()}
    if all(joined.values()):
        yield template.format(**joined)
