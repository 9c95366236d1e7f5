"""Describes a cron expression by the values that its fields match, however they are written.

A step starts again in each hour, day or month, so `*/45` is not "every 45 minutes". cron_descriptor words the
expression as it is written, so it is given only the days, as plain lists and ranges.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from gettext import NullTranslations
from itertools import groupby, product

from cron_descriptor import Options, get_description

from celery_tempus.admin.business_words import BusinessWords
from celery_tempus.schedules import Cron
from celery_tempus.schedules.cron_fields import HOUR, MINUTE, MONTH, SECOND, Field
from celery_tempus.schedules.cron_pattern import day_values, split_fields, weekday_alternatives

_MOST_TIMES = 8
_ENGLISH = "en_US"


class CronWords:
    """The part of a `Wording` that is about cron."""

    def __init__(self, locale: str, translations: NullTranslations) -> None:
        self._locale, self._translations = locale, translations
        self._business = BusinessWords(locale, translations)
        self.of = lru_cache(maxsize=1024)(self._describe)

    def _describe(self, cron: Cron) -> str:
        _ = self._translations.gettext
        second, minute, hour, day, month, weekday = split_fields(cron.expr.lower())
        seconds, minutes, hours = map(
            sorted, map(Field.values, (SECOND, MINUTE, HOUR), (second, minute, hour))
        )
        times = self._times(seconds, minutes, hours)
        clock = times or ", ".join(self._rhythm(seconds, minutes, hours))
        days = self._days("* * {} * *", day_values(day).replace(",l", " l").split(), 31)
        weekdays = self._days("* * * * {}", weekday_alternatives(weekday), 7)
        months = self._days("* * * {} *", [",".join(map(str, sorted(MONTH.values(month))))], 12)
        is_either = cron.days == "or" and not {day, weekday} & {"*", "?"}
        if is_either and days and weekdays:
            return "; ".join(", ".join(filter(None, (clock, each, months))) for each in (days, weekdays))
        dates = [*filter(None, (months,) if is_either else (days, weekdays, months))]
        return (
            _("{times}, every day").format(times=times) if times and not dates else ", ".join([clock, *dates])
        )

    def _times(self, seconds: list[int], minutes: list[int], hours: list[int]) -> str | None:
        """List the times of the day, if they are few and not evenly spaced."""
        _ = self._translations.gettext
        is_even = seconds == minutes == [0] and _step(HOUR, hours)
        if is_even or len(seconds) * len(minutes) * len(hours) > _MOST_TIMES:
            return None
        times = (
            f"{h:02}:{m:02}" + (f":{s:02}" if seconds != [0] else "")
            for h, m, s in product(hours, minutes, seconds)
        )
        return _("At {times}").format(times=self._listed([*times]))

    def _rhythm(self, seconds: list[int], minutes: list[int], hours: list[int]) -> Iterator[str]:
        """Say how often it fires, and then within which minutes and hours."""
        _, ngettext = self._translations.gettext, self._translations.ngettext
        if seconds != [0]:
            if n := _step(SECOND, seconds):
                yield ngettext("Every second", "Every {n} seconds", n).format(n=n)
            else:
                yield _("At second {numbers} of the minute").format(numbers=self._numbers(seconds))
            if _step(MINUTE, minutes) != 1:
                yield _("in minute {numbers} of the hour").format(numbers=self._numbers(minutes))
        elif n := _step(MINUTE, minutes):
            yield ngettext("Every minute", "Every {n} minutes", n).format(n=n)
        elif minutes != [0]:
            yield _("At minute {numbers} of the hour").format(numbers=self._numbers(minutes))
        else:
            n = _step(HOUR, hours) or 1
            yield ngettext("Every hour", "Every {n} hours", n).format(n=n)
            if n > 1:
                return
        if len(_stretches(hours)) > 1:
            yield _("in hour {numbers}").format(numbers=self._numbers(hours))
        elif _step(HOUR, hours) != 1:
            yield _("between {start} and {end}").format(start=f"{hours[0]:02}:00", end=f"{hours[-1]:02}:59")

    def _days(self, expression: str, alternatives: Iterable[str], size: int) -> str:
        """Describe one of the three fields of the date. One that matches every day has no words."""
        words = []
        for text in alternatives:
            numbers = [*map(int, text.split(","))] if text.replace(",", "").isdigit() else []
            if text == "*" or len(numbers) == size:
                return ""
            if len(numbers) > 2 and len(_stretches(numbers)) == 1:
                text = f"{numbers[0]}-{numbers[-1]}"
            # cron_descriptor 1.4 leaves the 2 of 5#2 out. l5 is croniter's last Friday.
            if found := re.fullmatch(r"l?(\d)(?:#(\d))?", text) if not numbers else None:
                words.append(self._business.weekday_of_month(int(found[2] or -1), (int(found[1]) - 1) % 7))
            else:
                words.append(_date_in_words(expression.format(text.upper()), self._locale))
        return self._listed(words)

    def _numbers(self, numbers: list[int]) -> str:
        parts = ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run) for run in _stretches(numbers))
        return self._listed([text for part in parts for text in part])

    def _listed(self, items: Sequence[str]) -> str:
        _ = self._translations.gettext
        *others, last = items
        return _("{others} and {last}").format(others=", ".join(others), last=last) if others else last


def _step(field: Field, values: list[int]) -> int | None:
    """Return the distance between the values if it is always the same, also from the last to the first."""
    step = values[1] if len(values) > 1 else None
    is_even = step and len(values) * step == field.high + 1 and values == [*range(0, field.high + 1, step)]
    return step if is_even else None


def _stretches(numbers: list[int]) -> list[list[int]]:
    """Split ascending numbers where one is left out."""
    grouped = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return [[number for _, number in pairs] for _, pairs in grouped]


def _date_in_words(expression: str, locale: str) -> str:
    options = Options()
    try:
        options.locale_code = locale
        return str(get_description(expression, options)).partition(", ")[2]  # after "Every minute"
    except Exception:  # it has fewer languages than a catalogue may bring
        if locale == _ENGLISH:
            raise
        return _date_in_words(expression, _ENGLISH)
