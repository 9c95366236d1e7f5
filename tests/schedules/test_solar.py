import sys
from datetime import timedelta
from itertools import pairwise

import pytest
from celery import Celery
from celery.schedules import solar

from celery_tempus.schedules import Solar

from .helpers import chain, utc

START = utc("2027-05-01 00:00")


@pytest.mark.parametrize("event", ["dawn_civil", "sunrise", "solar_noon", "sunset", "dusk_astronomical"])
@pytest.mark.parametrize("place", [(51.5, 0), (-36.8, 174.8), (21.3, -157.9), (78.2, 15.6)])
def test_events_agree_with_celery_to_the_second(event, place):
    theirs = solar(event, *place, nowfun=lambda: START, app=Celery(set_as_current=False))
    ours = Solar(event, *place).next_after(START)
    assert ours.microsecond == 0
    assert abs(ours - (START + theirs.remaining_estimate(START))) < timedelta(seconds=1)


@pytest.mark.parametrize("schedule", [Solar("sunrise", 23.8, 90.4), Solar("solar_noon", 0, 180)])
def test_an_event_near_midnight_utc_comes_once_a_day_wherever_the_search_begins(schedule):
    for earlier, later in pairwise(chain(schedule, START, 366)):
        assert abs(later - earlier - timedelta(days=1)) < timedelta(minutes=3)
        assert schedule.next_after(later - timedelta(microseconds=1)) == later


def test_polar_night_is_waited_out():
    assert Solar("sunrise", 78.2, 15.6).next_after(utc("2027-11-15 00:00")).strftime("%Y-%m") == "2028-02"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("teatime", 0, 0), "teatime"),
        (([], 0, 0), "event"),
        (("sunrise", 91, 0), "latitude"),
        (("sunrise", "north", 0), "lat"),
        (("sunrise", 0, float("nan")), "lon"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Solar(*arguments)


def test_a_missing_ephem_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ephem", None)
    with pytest.raises(ValueError, match="pip install ephem"):
        Solar("sunrise", 0, 0)
