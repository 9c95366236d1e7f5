"""What holds for every kind of schedule, and their data forms."""

import json
import pickle
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_tempus.schedules import At, Cron, Every, InCode, Solar, Timetable, parse_schedule

from .helpers import NY, chain, seeded, utc

NOW = utc("2027-01-01 00:00")
FORMS = [
    (Cron("0 3 * * *"), "0 3 * * *"),
    (Cron("* * * * * *", NY), {"cron": "* * * * * *", "timezone": NY}),
    (Cron("0 2 L * 1", gap="skip", days="and"), {"cron": "0 2 L * 1", "gap": "skip", "days": "and"}),
    (Every(hours=1, minutes=30), {"every": 5400}),
    (Every(seconds=0.1), {"every": 0.1}),
    (At("2027-03-01T10:00+01:00"), {"at": "2027-03-01T09:00:00Z"}),
    (At("2027-03-01 09:00"), {"at": "2027-03-01T09:00:00"}),
    (Solar("sunset", 59.9, 10.7), {"solar": "sunset", "lat": 59.9, "lon": 10.7}),
    (InCode("shop.Holidays"), {"in_code": "shop.Holidays"}),
]
every_kind = pytest.mark.parametrize("schedule", [schedule for schedule, _ in FORMS], ids=repr)


@pytest.mark.parametrize(("schedule", "data"), FORMS)
def test_the_data_form_is_json_and_reads_back(schedule, data):
    assert json.dumps(schedule.to_data()) == json.dumps(data)
    assert parse_schedule(data) == schedule


@every_kind
def test_a_schedule_is_an_immutable_value(schedule):
    assert {schedule, pickle.loads(pickle.dumps(schedule)), eval(repr(schedule))} == {schedule}
    assert sum(schedule == other for other, _ in FORMS) == 1
    assert parse_schedule(schedule) is schedule
    with pytest.raises(AttributeError):
        schedule.anything = 1


@every_kind
def test_a_naive_instant_is_refused(schedule):
    with pytest.raises(ValueError, match="time zone"):
        schedule.next_after(NOW.replace(tzinfo=None))


@every_kind
@pytest.mark.parametrize("zone", [NY, "Pacific/Kiritimati"])
def test_the_ends_of_the_calendar_do_not_overflow(schedule, zone):
    timetable = Timetable([schedule], zone, NOW)
    first, last = utc("0001-01-01 00:00"), utc("9999-12-31 23:59:59.999999")
    assert timetable.next_after(last) is None
    for start in (first, last - timedelta(days=2)):
        instants = [start, *chain(timetable, start, 4)]
        assert instants == sorted(set(instants))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (90, Every(seconds=90)),
        (0.5, Every(seconds=0.5)),
        (timedelta(days=2), Every(hours=48)),
        ({"every": "1m 30s"}, Every(minutes=1.5)),
        ({"at": NOW}, At("2027-01-01T00:00:00Z")),
        ({"at": date(2027, 1, 1)}, At("2027-01-01T00:00:00")),
        ({"cron": "@daily", "timezone": None}, Cron("@daily")),
    ],
)
def test_other_spellings(value, expected):
    assert parse_schedule(value) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (True, "not a schedule"),
        (None, "not a schedule"),
        (["@daily"], "not a schedule"),
        (0, "positive"),
        ({}, "found none"),
        ({"lunar": "full"}, "'lunar'"),
        ({"every": 1, "at": NOW}, "exactly one"),
        ({"cron": "@daily", "tz": NY}, "unknown key 'tz'"),
        ({"cron": "@daily", "timezone": [NY]}, "IANA"),
        ({"solar": "sunset", "lat": 1}, "needs lon"),
        ({"at": 5}, "not a date"),
        ({"at": "0001-01-01T00:00+05:00"}, "outside the years"),
        ({"in_code": 5}, "must be text"),
    ],
)
def test_anything_else_is_refused_with_its_cause(value, message):
    with pytest.raises(ValueError, match=message):
        parse_schedule(value)


@pytest.mark.parametrize("seconds", [0, -1, 0.0001, 1e300, 10**400, float("nan"), float("inf"), True, "5"])
def test_an_interval_must_be_a_sane_number(seconds):
    with pytest.raises(ValueError, match="positive"):
        Every(seconds=seconds)


@seeded
@given(st.timedeltas(timedelta(milliseconds=1), timedelta(days=36_500)))
def test_an_interval_survives_json_to_the_microsecond(interval):
    every = parse_schedule(json.loads(json.dumps(parse_schedule(interval).to_data())))
    assert every.interval == interval
    assert every.next_after(NOW) == NOW + interval


def test_standing_alone_a_naive_one_shot_is_utc_and_fires_once():
    assert chain(At("2027-03-01T09:00"), NOW, 2) == [utc("2027-03-01 09:00")]


def test_a_schedule_in_code_has_no_instants():
    assert InCode("custom").next_after(NOW) is None
