"""Lengths of time, read from and written as short text."""

import re
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache

LONGEST = timedelta(days=36_500)
MICROSECOND = timedelta(microseconds=1)

_SECONDS_IN = {
    name: seconds
    for seconds, names in [
        (Fraction(1, 1000), "ms millisecond milliseconds"),
        (Fraction(1), "s sec secs second seconds"),
        (Fraction(60), "m min mins minute minutes"),
        (Fraction(3600), "h hr hrs hour hours"),
        (Fraction(86_400), "d day days"),
        (Fraction(604_800), "w week weeks"),
    ]
    for name in names.split()
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER}) *([a-z]+) *")
_MAX_TEXT = 100
# The same grammar in one expression, for JSON Schema.
TEXT_PATTERN = rf"^ *(?:{_NUMBER} *|(?:{_NUMBER} *(?:{'|'.join(_SECONDS_IN)}) *)+)$"


def parse_duration(value: object) -> timedelta:
    """A timedelta from seconds, a timedelta or text such as "90s" and "1h 30m"."""
    is_small = type(value) in (int, float, timedelta) or (type(value) is str and len(value) <= _MAX_TEXT)
    return _parse_remembered(value) if is_small else _parse(value)


def _parse(value: object) -> timedelta:
    seconds = _seconds(value)
    if seconds is None:
        raise ValueError(
            f"{value!r:.80} is not a duration; give seconds or text such as '90s' or '1h30m' "
            "(units: ms, s, m, h, d, w)"
        )
    if seconds < 0:
        raise ValueError(f"a duration cannot be negative, got {value!r:.80}")
    if seconds > LONGEST.total_seconds():
        raise ValueError(f"a duration can be {LONGEST.days} days at most, got {value!r:.80}")
    return round(seconds * 1_000_000) * MICROSECOND


# Exact arithmetic is slow, and a bulk submit gives the same duration again and again.
_parse_remembered = lru_cache(maxsize=256, typed=True)(_parse)


def _seconds(value: object) -> Fraction | None:
    if isinstance(value, timedelta):
        return Fraction(value // MICROSECOND, 1_000_000)
    if isinstance(value, str):
        return _read(value.strip()) if len(value) <= _MAX_TEXT else None
    return exact_number(value)


def _read(text: str) -> Fraction | None:
    sign = -1 if text.startswith("-") else 1  # read, so that the refusal can say what is wrong
    text = text.removeprefix("-")
    if re.fullmatch(_NUMBER, text):
        return sign * Fraction(text)
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _SECONDS_IN for _, unit in terms):
        return None
    return sign * Fraction(sum(Fraction(number) * _SECONDS_IN[unit] for number, unit in terms))


def exact_number(value: object) -> Fraction | None:
    """A finite int or float as a fraction, which cannot overflow. None for anything else, bool included."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    try:
        return Fraction(value)
    except (ValueError, OverflowError):  # NaN and infinity
        return None


def format_duration(duration: timedelta) -> str:
    """Short text that `parse_duration` reads back exactly, such as "1m30s"."""
    rest = duration // MICROSECOND
    text = "-" if rest < 0 else ""
    rest = abs(rest)
    if 0 < rest < 1_000_000:
        return f"{text}{rest / 1000:g}ms"
    for unit in "dhm":
        count, rest = divmod(rest, int(_SECONDS_IN[unit]) * 1_000_000)
        if count:
            text += f"{count}{unit}"
    if rest or not text:
        text += f"{rest / 1_000_000:.6f}".rstrip("0").rstrip(".") + "s"
    return text
