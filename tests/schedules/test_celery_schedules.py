from datetime import timedelta

import pytest
from celery import Celery
from celery.schedules import crontab, schedule, solar
from hypothesis import given, reject
from hypothesis import strategies as st

from celery_tempus.schedules import Cron, Every, Solar, needs_code, parse_schedule

from .helpers import chain, seeded, utc

APP = Celery(set_as_current=False)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (crontab(), Cron("* * * * *")),
        (crontab(30, 7, "mon-fri"), Cron("30 7 * * mon-fri")),
        (crontab("*/15", "9-17"), Cron("*/15 9-17 * * *")),
        (crontab(0, 0, "fri", 13), Cron("0 0 13 * fri", days="and")),
        (crontab(0, 0, "fri", "1-31"), Cron("0 0 * * fri")),
        (crontab(0, 0, "0-6", 5), Cron("0 0 5 * *")),
        (crontab(0, "22-2", "fri-mon"), Cron("0 0-2,22,23 * * 0,1,5,6")),
        (crontab(0, 0, "monday,tuesday"), Cron("0 0 * * 1,2")),
        (crontab([30, 0], {3}, month_of_year=range(1, 4)), Cron("0,30 3 * 1-3 *")),
        (crontab(0, range(24)), Cron("0 0-23 * * *")),
        (crontab(0, "*/12,23-1"), Cron("0 */12,1,23 * * *")),
        (schedule(90), Every(seconds=90)),
        (solar("sunset", 48.85, 2.35), Solar("sunset", 48.85, 2.35)),
    ],
)
def test_celery_schedules_become_readable_data(value, expected):
    assert not needs_code(value)
    assert parse_schedule(value) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [(crontab(minute=[]), "minute field"), (crontab(hour=[1.5]), "hour field"), (schedule(), "duration")],
)
def test_a_celery_schedule_that_cannot_fire_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        parse_schedule(value)


class Holidays(crontab):
    pass


class Foreign:
    def is_due(self, last_run_at):
        return False, 60


@pytest.mark.parametrize(
    "value",
    [Holidays(), Foreign(), crontab(nowfun=APP.now), schedule(5, nowfun=APP.now), schedule(5, relative=True)],
)
def test_what_data_cannot_hold_needs_code(value):
    assert needs_code(value)
    with pytest.raises(ValueError, match="only work in beat_schedule"):
        parse_schedule(value)


@pytest.mark.parametrize("value", [30, "@daily", timedelta(hours=1), Every(hours=1), {"every": 1}, None])
def test_other_values_do_not_need_code(value):
    assert not needs_code(value)


def celery_field(low, high):
    number, step = st.integers(low, high), st.integers(1, high)
    item = st.one_of(
        number.map(str),
        st.builds("*/{}".format, step),
        st.builds("{}-{}".format, number, number),
        st.builds("{}-{}/{}".format, number, number, step),
    )
    return st.one_of(
        st.just("*"),
        number,
        st.sets(number, min_size=1),
        st.lists(item, min_size=1, max_size=3).map(",".join),
    )


@seeded
@given(
    fields=st.tuples(*(celery_field(*span) for span in [(0, 59), (0, 23), (0, 6), (1, 31), (1, 12)])),
    minutes=st.integers(0, 1_000_000),
)
def test_a_crontab_fires_when_celery_would(fields, minutes):
    try:
        tab = crontab(*fields, app=APP)
    except ValueError:
        reject()
    last = start = utc("2027-01-01 00:00") + timedelta(minutes=minutes)
    expected = []
    for _ in range(8):
        base, delta, _ = tab.remaining_delta(last)
        expected.append(last := base + delta)
    cron = parse_schedule(tab)
    assert chain(cron, start, 8) == expected
    for ours, theirs in zip(cron.expr.split()[:2], fields[:2], strict=True):
        assert ours.startswith("*") == str(theirs).startswith("*")
