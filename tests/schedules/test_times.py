"""Durations, instants and zones."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_tempus.schedules import format_duration, get_zone, parse_duration, parse_instant, to_utc

from .helpers import NY, seeded, utc


@pytest.mark.parametrize(
    ("value", "seconds", "short"),
    [
        (0, 0, "0s"),
        (" 1.5 ", 1.5, "1.5s"),
        ("90s", 90, "1m30s"),
        ("10s", 10, "10s"),
        ("1h30m", 5400, "1h30m"),
        ("1h 30m", 5400, "1h30m"),
        ("500ms", 0.5, "500ms"),
        ("1.5d", 129_600, "1d12h"),
        ("2w", 1_209_600, "14d"),
        ("5 min", 300, "5m"),
        ("2 hours", 7200, "2h"),
        (timedelta(minutes=1), 60, "1m"),
    ],
)
def test_durations(value, seconds, short):
    assert parse_duration(value) == timedelta(seconds=seconds)
    assert format_duration(timedelta(seconds=seconds)) == short


@pytest.mark.parametrize(
    "value",
    [
        -1,
        "-5s",
        timedelta(-1),
        float("nan"),
        "inf",
        1e30,
        "9999w",
        True,
        None,
        "",
        "h",
        "1h30",
        "1M",
        "1.2.3s",
    ],
)
def test_bad_durations_are_refused(value):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(value)


@seeded
@given(st.timedeltas(timedelta(0), timedelta(days=36_500)))
def test_formatted_durations_read_back_exactly(duration):
    assert parse_duration(format_duration(duration)) == duration


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2027-07-01T09:00:00Z", "2027-07-01 09:00"),
        ("2027-07-01 09:00:00.5+0530", "2027-07-01 03:30:00.500"),
        ("2027-07-01T09:00:00.123456789-02", "2027-07-01 11:00:00.123456"),
        ("2027-07-01", "2027-07-01 04:00"),
        ("2027-03-14T02:20:10.5", "2027-03-14 07:00"),  # the end of the gap
        ("2027-11-07T01:20", "2027-11-07 05:20"),  # the first pass
    ],
)
def test_instants_in_new_york(text, expected):
    assert to_utc(parse_instant(text), get_zone(NY)) == utc(expected)


@pytest.mark.parametrize("value", ["tomorrow", "2027-02-30", "2027-01-01T25:00", 1_800_000_000, None])
def test_bad_instants_are_refused(value):
    with pytest.raises(ValueError, match="not a date and time"):
        parse_instant(value)


@pytest.mark.parametrize("name", ["Europe/Pariss", "paris"])
def test_a_misspelt_zone_gets_a_suggestion(name):
    with pytest.raises(ValueError, match="did you mean 'Europe/Paris'"):
        get_zone(name)


@pytest.mark.parametrize("name", ["", "Europe", "../UTC", "zone.tab", "a\0b", "x" * 5000, None], ids=range(7))
def test_what_is_not_a_zone_is_refused(name):
    with pytest.raises(ValueError, match="time zone"):
        get_zone(name)
