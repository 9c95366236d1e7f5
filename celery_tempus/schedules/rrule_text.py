"""Reads the text of an RFC 5545 recurrence rule.

dateutil's own parser accepts numbers that later crash or hang it (`INTERVAL=0`), takes an unknown zone for
none, and does not tell what it has read. So the text is read here, and dateutil is given plain numbers.
"""

import re
from dataclasses import dataclass
from datetime import date, datetime
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from .instants import parse_instant
from .zones import get_zone

FREQUENCIES = ("YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY")  # as in dateutil
WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")

_RANGES = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYEASTER": (-80, 250),  # dateutil's addition; it fails on a day outside Easter's year
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_RANGES)
_LARGEST = 2**31 - 1
_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)(?:T(\d\d)(\d\d)(\d\d)(Z?))?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Rule:
    """The parts of a rule, under the RFC's names."""

    freq: str
    interval: int = 1
    count: int | None = None
    until: date | None = None  # a date, or a datetime
    wkst: int = 0
    byday: tuple[tuple[int, int | None], ...] = ()  # a weekday, and which one of the month or year
    bymonth: tuple[int, ...] = ()
    byweekno: tuple[int, ...] = ()
    byyearday: tuple[int, ...] = ()
    bymonthday: tuple[int, ...] = ()
    byeaster: tuple[int, ...] = ()
    byhour: tuple[int, ...] = ()
    byminute: tuple[int, ...] = ()
    bysecond: tuple[int, ...] = ()
    bysetpos: tuple[int, ...] = ()
    dtstart: datetime | None = None
    exdates: frozenset[date] = frozenset()  # dates, and datetimes

    @property
    def names_days(self) -> bool:
        """Whether it says on which days it falls, rather than leave that to its start."""
        return bool(self.byweekno or self.byyearday or self.bymonthday or self.byday or self.byeaster)


@lru_cache(maxsize=1024)
def parse_rule(text: str) -> Rule:
    """Read a rule and its DTSTART and EXDATE lines, which blanks or line breaks separate."""
    rules: list[str] = []
    times: dict[str, list[date]] = {"DTSTART": [], "EXDATE": []}
    for line in text.split():
        head, _, value = line.rpartition(":")
        name, *parameters = head.split(";")
        if name.upper() in times:
            times[name.upper()] += [_time(name, item, parameters) for item in value.split(",")]
        elif head.upper() in ("", "RRULE"):
            rules.append(value.upper())
        else:
            raise ValueError(f"a line is RRULE, DTSTART or EXDATE, not {head!r:.80}")
    if len(rules) != 1 or len(times["DTSTART"]) > 1:
        raise ValueError("it takes one RRULE, written without blanks, and one DTSTART at most")
    start = next(map(parse_instant, times["DTSTART"]), None)
    rule = Rule(**_parts(rules[0]), dtstart=start, exdates=frozenset(times["EXDATE"]))
    _check_numbered_days(rule)
    return rule


def _parts(text: str) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for item in text.rstrip(";").split(";"):
        name, _, value = item.partition("=")
        if name not in _PARTS:
            close = get_close_matches(name[:80], _PARTS, n=1)
            hint = f"did you mean {close[0]}?" if close else "write it like 'FREQ=WEEKLY;BYDAY=MO'"
            raise ValueError(f"{name!r:.80} is no part of a rule; {hint}")
        if name.lower() in parts:
            raise ValueError(f"{name} is given twice")
        parts[name.lower()] = _value(name, value)
    if "freq" not in parts:
        raise ValueError("it has no FREQ")
    return parts


def _value(name: str, text: str) -> Any:
    match name:
        case "FREQ":
            return FREQUENCIES[_choice(name, text, FREQUENCIES)]
        case "WKST":
            return _choice(name, text, WEEKDAYS)
        case "INTERVAL" | "COUNT":
            return _number(name, text, 1, _LARGEST)
        case "UNTIL":
            return _time(name, text, [])
        case "BYDAY":
            return tuple(dict.fromkeys(map(_day, text.split(","))))
    return tuple(sorted({_number(name, item, *_RANGES[name]) for item in text.split(",")}))


def _day(text: str) -> tuple[int, int | None]:
    day = text.lstrip("+-0123456789")
    number = text.removesuffix(day)
    return _choice("BYDAY", day, WEEKDAYS), _number("BYDAY", number, -53, 53) if number else None


def _check_numbered_days(rule: Rule) -> None:
    numbers = [abs(number) for _, number in rule.byday if number]
    if not numbers:
        return
    if rule.freq not in ("YEARLY", "MONTHLY"):
        raise ValueError("a number in BYDAY needs FREQ=MONTHLY or FREQ=YEARLY")
    if len(numbers) < len(rule.byday):  # dateutil would take only the days that are both
        raise ValueError("BYDAY mixes days with and without a number; give the job a rule for each kind")
    if max(numbers) > 5 and (rule.freq == "MONTHLY" or rule.bymonth):
        raise ValueError("in BYDAY, a month has five of a weekday at most")


def _choice(name: str, text: str, choices: tuple[str, ...]) -> int:
    if text not in choices:
        raise ValueError(f"in {name}, {text!r:.80} is not one of {', '.join(choices)}")
    return choices.index(text)


def _number(name: str, text: str, low: int, high: int) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text) or not low <= int(text) <= high:
        raise ValueError(f"in {name}, {text!r:.80} is not a number from {low} to {high}")
    if int(text) == 0 and low == -high:
        raise ValueError(f"{name} counts from 1, or back from -1, so it cannot be 0")
    return int(text)


def _time(name: str, text: str, parameters: list[str]) -> date:
    match = _TIME.fullmatch(text)
    if match is None:
        raise ValueError(f"in {name}, {text!r:.80} is not a time such as 20270301T090000, or a date")
    moment = parse_instant("{}-{}-{}T{}:{}:{}".format(*match.groups("00")[:6]) + (match[7] or ""))
    for parameter in parameters:
        key, _, value = parameter.partition("=")
        if key.upper() == "TZID" and moment.tzinfo is None:
            moment = moment.replace(tzinfo=get_zone(value))
        elif parameter.upper() not in ("VALUE=DATE", "VALUE=DATE-TIME"):
            raise ValueError(f"in {name}, {parameter!r:.80} does not go with {text}")
    return moment if match[4] else moment.date()
