from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from celery_tempus.schedules import Cron

from .helpers import chain, utc

START = utc("2028-02-09 08:20:05")  # a Wednesday in a leap year


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ("10-50/15 8 * * *", ["02-09 08:25", "02-09 08:40", "02-10 08:10"]),
        ("35/12 8 * * *", ["02-09 08:35", "02-09 08:47", "02-09 08:59"]),
        ("*/25 20 8 * * *", ["02-09 08:20:25", "02-09 08:20:50", "02-10 08:20"]),
        ("*/90 * * * *", ["02-09 09:00", "02-09 10:00"]),
        ("5 14-14 * * *", ["02-09 14:05", "02-10 14:05"]),
        ("0 4 * * Sat-SUN", ["02-12 04:00", "02-13 04:00", "02-19 04:00"]),
        ("0 4 ? * 7", ["02-13 04:00", "02-20 04:00"]),
        ("0 4 * * 3/2", ["02-11 04:00", "02-13 04:00", "02-16 04:00"]),
        ("0 4 2 aPr-oct/3 ?", ["04-02 04:00", "07-02 04:00", "10-02 04:00"]),
        ("0 4 10,L * *", ["02-10 04:00", "02-29 04:00", "03-10 04:00"]),
        ("0 4 * * thuL", ["02-24 04:00", "03-30 04:00"]),
        ("0 4 * * tue#5", ["02-29 04:00", "05-30 04:00"]),
        ("0 4 * * sat,mon#2", ["02-12 04:00", "02-14 04:00", "02-19 04:00"]),
        ("0 4 10 * mon", ["02-10 04:00", "02-14 04:00", "02-21 04:00"]),
        ("0 4 10 * mon#3", ["02-10 04:00", "02-21 04:00", "03-10 04:00"]),
        ("0 4 */2 * thu", ["02-10 04:00", "02-11 04:00", "02-13 04:00"]),
        ("0 4 30 2 mon", ["02-14 04:00", "02-21 04:00"]),
        ("\t@Weekly ", ["02-13 00:00", "02-20 00:00"]),
    ],
)
def test_syntax(expr, expected):
    assert chain(Cron(expr), START, len(expected)) == [utc(f"2028-{text}") for text in expected]


def test_days_can_be_anded():
    assert Cron("0 4 13 * fri", days="and").next_after(START) == utc("2028-10-13 04:00")


def test_the_rarest_day_is_found_across_a_century_without_a_leap_day():
    sunday = Cron("0 0 29 2 sun", days="and")
    assert sunday.next_after(utc("2088-03-01 00:00")) == utc("2128-02-29 00:00")


def test_next_is_strictly_after_to_the_microsecond():
    nine = utc("2028-02-09 09:00")
    assert Cron("@hourly").next_after(nine - timedelta(microseconds=1)) == nine
    assert Cron("@hourly").next_after(nine) == nine + timedelta(hours=1)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("75 1 1 * * *", "second field"),
        ("R * * * *", "minute field"),
        ("? * * * *", "minute field"),
        ("*/0 * * * *", "minute field.*zero"),
        ("\u0663 * * * *", "minute field"),
        ("0 22-2 * * *", "hour field.*backwards"),
        ("0 1, * * *", "hour field.*empty"),
        ("0 1 9W * *", "day of month field"),
        ("0 1 L, * *", "day of month field"),
        ("0 1 * 13 *", "the month field"),
        ("0 1 * * fri-mon", "day of week field"),
        ("0 1 * * 2#6", "day of week field"),
        ("0 1 * * L", "day of week field"),
        ("0 1 * *", "found 4"),
        ("@reboot", "@hourly"),
        ("1," * 500 + "1 * * * *", "1000 characters"),
        (None, "is text"),
    ],
)
def test_a_malformed_expression_is_refused_with_its_cause(expr, message):
    with pytest.raises(ValueError, match=message):
        Cron(expr)


def test_an_impossible_date_is_refused_and_a_leap_day_is_not():
    with pytest.raises(ValueError, match=r"never fires: day of month '31'.*month '2'"):
        Cron("0 0 31 2 *")
    assert Cron("0 0 29 2 *").next_after(utc("2028-03-01 00:00")) == utc("2032-02-29 00:00")


def test_anded_days_that_never_meet_are_refused():
    with pytest.raises(ValueError, match=r"never fires.*day of week 'mon#1'"):
        Cron("0 0 20 * mon#1", days="and")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"gap": "shift"}, "gap"), ({"days": "xor"}, "days"), ({"timezone": "Mars/Olympus"}, "time zone")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Cron("@daily", **options)


def test_spelling_of_blanks_and_zones_does_not_affect_equality():
    assert Cron(" 0  3\t* * *\n", ZoneInfo("Asia/Tokyo")) == Cron("0 3 * * *", "Asia/Tokyo")


def test_threads_can_share_a_schedule():
    cron = Cron("* * * * *")
    starts = [utc("2028-01-01 00:00") + timedelta(days=day) for day in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda start: chain(cron, start, 600), starts))
    assert results == [[start + timedelta(minutes=n + 1) for n in range(600)] for start in starts]
