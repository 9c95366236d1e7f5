"""Cron against references that try every minute or every day."""

from calendar import monthrange
from datetime import timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from celery_tempus.schedules import Cron, Timetable

from .helpers import NY, chain, seeded, utc

MINUTE = timedelta(minutes=1)
CHANGES = [
    (NY, utc("2027-03-14 07:00")),
    (NY, utc("2027-11-07 06:00")),
    ("Europe/Dublin", utc("2027-10-31 01:00")),  # its winter time is the exception
    ("Australia/Lord_Howe", utc("2027-04-03 15:00")),  # half an hour
    ("Australia/Lord_Howe", utc("2027-10-02 15:30")),
    ("Pacific/Chatham", utc("2027-09-25 14:00")),  # at a quarter to three
    ("America/Santiago", utc("2023-04-02 03:00")),  # at midnight
    ("America/Santiago", utc("2023-09-03 04:00")),
    ("Antarctica/Troll", utc("2023-10-29 01:00")),  # two hours
    ("Pacific/Apia", utc("2011-12-30 10:00")),  # a whole day
]


def listed(values):
    return ",".join(map(str, sorted(values)))


def clock_field(size, values):
    stepped = st.integers(1, size // 2).map(lambda step: (f"*/{step}", set(range(0, size, step))))
    return stepped | st.sets(values, min_size=1, max_size=4).map(lambda chosen: (listed(chosen), chosen))


def walk_minutes(start, end, zone, matches, fixed, gap):
    def wall(instant):
        return instant.astimezone(zone).replace(tzinfo=None)

    instant, highest = start, wall(start)
    while (instant := instant + MINUTE) <= end:
        now = wall(instant)
        newly_passed = [highest + n * MINUTE for n in range(1, (now - highest) // MINUTE + 1)]
        candidates = (newly_passed if gap == "run" else newly_passed[-1:]) if fixed else [now]
        if any(map(matches, candidates)):
            yield instant
        highest = max(highest, now)


@seeded
@given(
    change=st.sampled_from(CHANGES),
    minute=clock_field(60, st.integers(0, 59)),
    hour=clock_field(24, st.sampled_from([23, 0, 1, 2, 3])),
    gap=st.sampled_from(["run", "skip"]),
    offsets=st.lists(st.integers(-9000, 9000), min_size=5, max_size=5),
)
def test_instants_near_a_clock_change_follow_the_rule(change, minute, hour, gap, offsets):
    zone, moment = change
    start, end = moment - timedelta(hours=3), moment + timedelta(hours=4)
    fixed = "*" not in minute[0] + hour[0]

    def matches(wall):
        return wall.minute in minute[1] and wall.hour in hour[1]

    expected = list(walk_minutes(start, end, ZoneInfo(zone), matches, fixed, gap))
    timetable = Timetable([Cron(f"{minute[0]} {hour[0]} * * *", gap=gap)], zone, start, ends_at=end)
    assert list(timetable.between(start, end)) == expected
    for offset in offsets:
        after = moment + timedelta(seconds=offset)
        assert timetable.next_after(after) == next((t for t in expected if t > after), None)


@seeded
@given(
    days=st.sets(st.integers(1, 31) | st.sampled_from([29, 30, 31, "L"]), min_size=1, max_size=3),
    months=st.sets(st.integers(1, 12), min_size=2),
    weekdays=st.sets(
        st.tuples(st.integers(0, 7), st.sampled_from(["", "", "L", "#1", "#4", "#5"])), min_size=1, max_size=3
    ),
    rule=st.sampled_from(["or", "and"]),
)
def test_days_follow_the_rule(days, months, weekdays, rule):
    def matches(date):
        left = monthrange(date.year, date.month)[1] - date.day
        suffixes = {"", f"#{(date.day + 6) // 7}", "L" if left < 7 else ""}
        by_day = date.day in days or ("L" in days and left == 0)
        by_weekday = any(n % 7 == date.isoweekday() % 7 and suffix in suffixes for n, suffix in weekdays)
        return date.month in months and (any if rule == "or" else all)([by_day, by_weekday])

    start = utc("2027-01-01 00:00")
    expected = [date for n in range(1, 800) if matches(date := start + timedelta(days=n))]
    expr = f"0 0 {listed(map(str, days))} {listed(months)} {listed(f'{n}{s}' for n, s in weekdays)}"
    try:
        instants = chain(Cron(expr, days=rule), start, len(expected) + 1)
    except ValueError:
        instants = []
    assert [t for t in instants if t < start + timedelta(days=800)] == expected
