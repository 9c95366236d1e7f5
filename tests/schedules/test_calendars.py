"""Calendars, against a walk over every day."""

import random
import sys
from datetime import date, datetime, time, timedelta

import holidays
import pytest

from celery_tempus import At, Calendar, Cron, Every, RRule
from celery_tempus.schedules import Timetable, get_zone, parse_calendar, public_holidays, to_utc
from celery_tempus.schedules.calendars import DAY, WEEKDAYS
from celery_tempus.schedules.rolling import Mark
from tests.schedules.helpers import NY, chain, utc

# Clock changes, two of them at midnight, and the holidays at the turn of the year.
PLACES = [
    (NY, "2027-03-14"),
    (NY, "2027-11-07"),
    ("America/Santiago", "2027-04-03"),
    ("America/Santiago", "2027-09-05"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Asia/Tokyo", "2027-12-28"),
]
US = holidays.country_holidays("US", years=[2026, 2027, 2028])


def some_calendar(chance, middle):
    days = [middle + DAY * number for number in chance.sample(range(-8, 8), 6)]
    return Calendar(
        country=chance.choice([None, "US"]),
        weekend=chance.choice([("sat", "sun"), ("fri", "sat"), ("sun",), ()]),
        closed=days[: chance.randint(0, 4)],
        open=days[4 : chance.randint(4, 6)],
        roll=chance.choice(["skip", "previous", "next"]),
        offset=chance.choice([0, 0, 1, -1, 3, -2]),
    )


def walk(calendar, day):
    def is_open(day):
        is_off = WEEKDAYS[day.weekday()] in calendar.weekend or (calendar.country and day in US)
        return day in calendar.open or not (is_off or day in calendar.closed)

    while not is_open(day):
        if calendar.roll == "skip":
            return None
        day += DAY if calendar.roll == "next" else -DAY
    left = abs(calendar.offset)
    while left:
        day += DAY if calendar.offset > 0 else -DAY
        left -= is_open(day)
    return day


def some_schedule(chance, zone, middle):
    """Return a schedule, and each of its instants around that day with the wall time that it stands for."""
    days = [middle + DAY * number for number in range(-30, 30)]
    if chance.random() < 0.5:
        clock = time(chance.choice([0, 1, 2, 9, 23]), chance.choice([0, 30]))
        step = chance.choice([1, 1, 3])
        walls = [datetime.combine(day, clock) for day in days[::step]]
        cron, rule = Cron(f"{clock.minute} {clock.hour} * * *"), RRule("FREQ=DAILY;INTERVAL=3", walls[0])
        return cron if step == 1 else rule, [(to_utc(wall, zone), wall) for wall in walls]
    every, first = Every(minutes=chance.choice([47, 300, 2000])), utc(f"{days[0]}T00:00")
    instants = [first + every.interval * number for number in range(60 * DAY // every.interval)]
    return every, [(at, at.astimezone(zone).replace(tzinfo=None, fold=0)) for at in instants]


def moved(calendar, zone, instant, wall):
    day = walk(calendar, wall.date())
    return instant if day == wall.date() else day and to_utc(datetime.combine(day, wall.time()), zone)


@pytest.mark.parametrize("seed", range(8))
def test_a_calendar_agrees_with_a_walk_from_any_moment_and_after_any_change(seed):
    chance = random.Random(seed)
    for _ in range(20):
        name, middle = chance.choice(PLACES)
        zone, middle = get_zone(name), date.fromisoformat(middle)
        calendar, other = some_calendar(chance, middle), some_calendar(chance, middle)
        schedule, unmoved = some_schedule(chance, zone, middle)
        anchor, start, end = (utc(f"{middle + DAY * days}T00:00") for days in (-30, -7, 7))
        case = (schedule, calendar, other, name, middle)

        expected = sorted({moved(calendar, zone, *each) for each in unmoved} - {None})
        within = [at for at in expected if start < at <= end]
        timetable = Timetable([schedule], name, anchor, calendar=calendar)
        assert list(timetable.between(start, end)) == within, case
        assert timetable.latest(start, end, 3) == within[-3:], case
        for _ in range(10):
            moment = start + (end - start) * chance.random()
            found = [*timetable.between(moment, end)][:1] if len(within) < 30 else chain(timetable, moment, 1)
            assert found == [at for at in (within if len(within) < 30 else expected) if at > moment][:1], case

        if within and calendar.roll != "skip":
            now = chance.choice(within)
            left = {moved(other, zone, *each) for each in unmoved if moved(calendar, zone, *each) > now}
            changed = Timetable(
                [schedule], name, anchor, calendar=other, marks=[Mark.of(now, calendar, zone)]
            )
            first = changed.first_after_marks()
            assert [first, *chain(changed, first, 3)][:2] == sorted(left - {None})[:2], (*case, now)


@pytest.mark.parametrize(
    ("schedule", "calendar", "days"),
    [
        (
            Cron("0 18 L * *"),
            Calendar(country="US", roll="previous"),
            ["01-29", "02-26", "03-31", "04-30", "05-28"],
        ),
        (Cron("0 9 1 * *"), Calendar(market="NYSE", roll="next", offset=2), ["01-06", "02-03", "03-03"]),
        (Cron("0 9 6 * *"), Calendar(country="de", subdivision="Bayern"), ["04-06", "07-06"]),
        (At("2027-01-02T09:00"), Calendar(roll="next"), ["01-04"]),
    ],
)
def test_known_days(schedule, calendar, days):
    now = utc("2027-01-01T00:00")
    found = chain(Timetable([schedule], "UTC", now, calendar=calendar), now, len(days))
    assert [f"{at:%m-%d}" for at in found] == days
    assert parse_calendar(calendar.to_data()) == calendar == eval(repr(calendar))


def test_bounds_and_one_shots_go_by_the_moved_instant():
    now, calendar = utc("2027-01-01T00:00"), Calendar(roll="next")
    for ends_at, expected in ((None, [utc("2027-01-04T09:00")]), (utc("2027-01-03T00:00"), [])):
        timetable = Timetable([At("2027-01-02T09:00")], "UTC", now, None, ends_at, calendar)
        assert timetable.one_shots() == chain(timetable, now, 2) == expected


def test_the_search_ends_when_every_instant_is_dropped_or_time_does():
    for expression, now in (
        ("* * * * * sat", utc("2027-01-01T00:00")),
        ("0 9 * * *", utc("9999-12-31T10:00")),
    ):
        assert Timetable([Cron(expression)], NY, now, calendar=Calendar(offset=1)).next_after(now) is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"country": "Germny"}, "unknown country 'Germny'; did you mean 'DE'"),
        ({"country": "United States"}, "did you mean 'US'"),
        ({"country": "NYSE"}, "'NYSE'; 'NYSE' is a market"),
        ({"country": False}, "a code such as 'US'"),
        ({"market": "NYSEE"}, "did you mean 'NYSE'"),
        ({"country": "US", "subdivision": "Californa"}, "did you mean 'CA'"),
        ({"country": "DE", "subdivision": "Bavaria"}, "of DE; it has .*BW, BY, HB"),
        ({"subdivision": "CA"}, "needs its country"),
        ({"weekend": WEEKDAYS}, "seven days"),
        ({"weekend": [5]}, "not one of mon"),
        ({"weekend": None}, "must be a list"),
        ({"closed": ["2027-02-30"]}, "not a date"),
        ({"closed": ["2027-02-01T09:00"]}, "not a date"),
        ({"closed": ["2027-02-01"], "open": [date(2027, 2, 1)]}, "both closed and open"),
        ({"roll": "back"}, "roll must be"),
        ({"offset": 10**9}, "from -366 to 366"),
        ({"contry": "US"}, "did you mean 'country'"),
        ("US", "a mapping such as"),
    ],
)
def test_a_bad_calendar_is_refused_with_its_cause(data, message):
    with pytest.raises(ValueError, match=message):
        parse_calendar(data)


def test_only_holidays_need_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "holidays.registry", None)
    public_holidays._codes.cache_clear()
    assert Calendar(roll="next").move(date(2027, 1, 2)) == date(2027, 1, 2) + timedelta(days=2)
    with pytest.raises(ValueError, match="pip install holidays"):
        Calendar(country="US")
