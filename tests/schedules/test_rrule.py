"""Recurrence rules, against dateutil's own iteration from their start."""

import random
from datetime import datetime, timedelta
from itertools import islice
from unittest.mock import patch

import pytest
from dateutil import rrule

from celery_tempus import RRule
from celery_tempus.schedules import Timetable, get_zone, parse_schedule, rrule_pattern, to_utc
from celery_tempus.schedules.rrule_text import FREQUENCIES, WEEKDAYS
from tests.schedules.helpers import NY, chain, utc

# Each shortly before a clock change. Santiago's is at midnight, and Lord Howe's is half an hour.
STARTS = [
    (NY, "2027-03-14T01:30"),
    (NY, "2027-11-07T00:30"),
    ("Europe/Paris", "2027-03-28T01:59"),
    ("America/Santiago", "2027-04-03T22:30"),
    ("America/Santiago", "2027-09-04T23:30"),
    ("Australia/Lord_Howe", "2027-10-03T01:45"),
    ("UTC", "2027-12-29T09:00"),
]


def some_rule(chance):
    """Make a rule whose parts do not rule each other out, since dateutil would then search for ages."""

    def some(values):
        return ",".join(map(str, chance.sample(list(values), chance.randint(1, 3))))

    freq = chance.choice(FREQUENCIES)
    is_long = freq in ("YEARLY", "MONTHLY")
    days = [{}, {"BYDAY": some(WEEKDAYS)}, {"BYMONTHDAY": some([1, 14, 28, 31, -1, -3])}]
    if is_long:
        days += [{"BYDAY": some(["1MO", "2SU", "-1SU", "-2FR"])}, {"BYYEARDAY": some([1, 73, 366, -1])}]
    if freq == "YEARLY":
        days += [{"BYWEEKNO": some([1, 10, 53, -1]), "BYDAY": some(WEEKDAYS)}, {"BYEASTER": some([-2, 0, 1])}]
    parts = {"FREQ": freq, **chance.choice(days)}
    optional = {
        "INTERVAL": chance.choice([2, 3, 5] if is_long else [11, 13, 97]),
        "WKST": chance.choice(WEEKDAYS),
        "BYHOUR": some([0, 1, 2, 3, 23]),
        "BYMINUTE": some([0, 15, 30, 59]),
        "BYSECOND": some([0, 1, 30]),
        "BYSETPOS": chance.choice(["1", "-1", "1,2", "-1,-2,3"]),
        "COUNT": chance.randint(1, 30),
    }
    if not parts.keys() & {"BYYEARDAY", "BYWEEKNO", "BYEASTER"} and freq != "MONTHLY":
        optional["BYMONTH"] = f"3,{some([1, 10, 11, 12])}"
    if "BYYEARDAY" in parts:
        del optional["INTERVAL"]
    parts.update((name, value) for name, value in optional.items() if chance.random() < 0.35)
    return ";".join(f"{name}={value}" for name, value in parts.items())


@pytest.mark.parametrize("seed", range(8))
def test_a_rule_gives_dateutils_wall_times_from_any_moment(seed):
    chance = random.Random(seed)
    for _ in range(25):
        text, (zone, change) = some_rule(chance), chance.choice(STARTS)
        start = datetime.fromisoformat(change) - timedelta(days=chance.choice([0, 0, 1, 7]))
        walls = list(islice(rrule.rrulestr(text, dtstart=start), 25))
        expected = sorted({to_utc(wall, get_zone(zone)) for wall in walls})
        rule, case = RRule(text, start, zone), (text, start, zone)
        assert chain(rule, utc("2020-01-01T00:00"), len(expected)) == expected, case
        if len(walls) < 25:
            assert rule.next_after(expected[-1]) is None, case
        for _ in range(5 if len(expected) > 1 else 0):
            moment = expected[0] + (expected[-1] - expected[0]) * chance.random()
            assert rule.next_after(moment) == next(at for at in expected if at > moment), (*case, moment)


def test_every_other_monday_stays_at_nine_in_the_jobs_zone():
    rule = RRule("FREQ=WEEKLY;INTERVAL=2;BYDAY=MO", start="2027-01-04T09:00")
    now = utc("2027-02-20T00:00")
    assert chain(Timetable([rule], NY, now), now, 2) == [utc("2027-03-01T14:00"), utc("2027-03-15T13:00")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"DTSTART;TZID={NY}:20270313T090000\nRRULE:FREQ=DAILY;COUNT=2", ["03-13T14:00", "03-14T13:00"]),
        ("DTSTART:20270313T090000Z RRULE:FREQ=DAILY;UNTIL=20270314T090000Z", ["03-13T09:00", "03-14T09:00"]),
        ("dtstart:20270301t090000\nrrule:freq=daily;until=20270302", ["03-01T08:00", "03-02T08:00"]),
        (
            "DTSTART:20270301T090000 FREQ=DAILY;COUNT=3 EXDATE:20270301T090000,20270303T080000Z",
            ["03-02T08:00"],
        ),
        ("DTSTART:20270301T090000 FREQ=DAILY;COUNT=2 EXDATE;VALUE=DATE:20270301", ["03-02T08:00"]),
        ("FREQ=DAILY;BYHOUR=9;COUNT=2", ["02-21T08:00", "02-22T08:00"]),
    ],
)
def test_the_lines_of_a_rule(text, expected):
    now, rule = utc("2027-02-20T12:34:56"), parse_schedule(text)
    assert chain(Timetable([rule], "Europe/Paris", now), now, 5) == [utc(f"2027-{at}") for at in expected]
    assert parse_schedule(rule.to_data()) == rule == eval(repr(rule))


def test_a_start_keeps_its_zone_or_its_offset():
    start, after = datetime(2027, 3, 13, 9, tzinfo=get_zone(NY)), utc("2027-03-14T00:00")
    assert RRule("FREQ=DAILY", start) == RRule("FREQ=DAILY", "2027-03-13T09:00", NY)
    assert RRule("FREQ=DAILY", start.isoformat()).next_after(after) == utc("2027-03-14T14:00")
    assert RRule("FREQ=DAILY", start.isoformat(), NY).next_after(after) == utc("2027-03-14T13:00")


@pytest.mark.parametrize("text", ["FREQ=HOURLY;INTERVAL=2;BYHOUR=9", "FREQ=MINUTELY;INTERVAL=15;BYMINUTE=5"])
def test_a_rule_without_a_start_is_refused_if_its_times_are_out_of_step_with_midnight(text):
    with pytest.raises(ValueError, match="never fires"):
        RRule(text)
    assert RRule(text, start="2027-01-04T09:05").next_after(utc("2027-01-04T00:00")) == utc(
        "2027-01-04T09:05"
    )


def test_the_years_since_its_start_are_not_walked():
    rule = RRule("FREQ=SECONDLY;INTERVAL=7", "2027-01-01T00:00")
    with patch.object(rrule_pattern, "_days_of", wraps=rrule_pattern._days_of) as asked:
        found = rule.next_after(utc("2037-01-01T00:00"))
    assert found == utc("2037-01-01T00:00:06")
    assert (found - utc("2027-01-01T00:00")).total_seconds() % 7 == 0
    assert {call.args[1] for call in asked.mock_calls} == {2037}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "never fires"),
        ("FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "never fires"),
        ("FREQ=SECONDLY;BYSETPOS=2", "never fires"),
        ("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1", "never fires"),
        ("FREQ=DAILY;INTERVAL=7;BYDAY=TU", "never fires"),
        ("FREQ=WEEKLY;BYSETPOS=2", "never fires"),
        ("FREQ=DAILY;UNTIL=20261231T000000Z", "never fires"),
        ("FREQ=DAILY;COUNT=1 EXDATE:20270104T090000", "never fires"),
        ("FREQ=DAILY;INTERVAL=0", "in INTERVAL, '0' is not a number from 1"),
        ("FREQ=DAILY;BYHOUR=24", "from 0 to 23"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "cannot be 0"),
        ("FREQ=MONTHLY;BYDAY=9MO", "five of a weekday"),
        ("FREQ=MONTHLY;BYDAY=1MO,TU", "mixes"),
        ("FREQ=WEEKLY;BYDAY=2MO", "needs FREQ=MONTHLY"),
        ("FREQ=WEEKLY;BYDAY=MON", "'MON' is not one of MO"),
        ("FREQ=WEEKLY;BYDAYS=MO", "did you mean BYDAY"),
        ("FREQ=FORTNIGHTLY", "not one of YEARLY"),
        ("FREQ=DAILY;FREQ=DAILY", "twice"),
        ("COUNT=1", "no FREQ"),
        ("", "one RRULE"),
        ("FREQ=DAILY RDATE:20270104T090000", "not 'RDATE'"),
        ("FREQ=DAILY DTSTART:20270104T090000", "not both"),
        ("FREQ=DAILY EXDATE;TZID=Europe/Pariss:20270104T090000", "did you mean 'Europe/Paris'"),
        ("FREQ=DAILY EXDATE:00010101T000000Z", "years 1900 to 9000"),
        (5, "is text"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        RRule(text, start="2027-01-04T09:00")
