from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from celery_tempus import Job
from celery_tempus.model.job import merge
from celery_tempus.model.text import as_name, is_name, storable
from celery_tempus.model.timing import Timing, due_instants
from tests.support.driver import START, at

GRACE = 10


@given(
    periods=st.lists(st.integers(1, 90), min_size=1, max_size=3),
    gaps=st.lists(st.integers(1, 400), min_size=1, max_size=5),
    policy=st.sampled_from(["latest", "all", "none"]),
    limit=st.integers(1, 20),
    window=st.none() | st.integers(1, 200),
    end=st.none() | st.integers(1, 1000),
)
def test_catch_up_accounts_for_every_instant_once(periods, gaps, policy, limit, window, end):
    timing = Timing(
        schedule=[timedelta(seconds=period) for period in periods],
        catch_up=policy,
        catch_up_limit=limit,
        catch_up_window=window,
        ends_at=end and at(end),
    )
    timetable = timing.timetable("UTC", START)
    following, now = timetable.next_after(START), 0
    for gap in gaps:
        before, now = now, now + gap
        expected = [
            at(second)
            for second in range(before + 1, min(now, end or now) + 1)
            if any(second % period == 0 for period in periods)
        ]
        if not expected:
            assert following is None or following > at(now)
            continue
        due = due_instants(timing, timetable, START, following, at(now), at(now - GRACE))
        missed = [each for each in expected if due.missed and due.missed.first <= each <= due.missed.last]
        assert [*missed, *due.late, *due.on_time] == expected
        assert due.on_time == [each for each in expected if each >= at(now - GRACE)]
        allowed = {"none": [], "latest": expected[-1:], "all": [*missed, *due.late][-limit:]}[policy]
        assert due.late == [
            each for each in allowed if each < at(now - GRACE) and (not window or each >= at(now - window))
        ]
        assert not due.missed or due.missed.reason.startswith(f"{len(missed)} instant")
        following = due.next


CHOICES = {
    "queue": [None, "a", "b"],
    "priority": [None, 0, 5],
    "args": [[], [1]],
    "overlap": ["skip", "allow"],
    "schedule": [None, "0 3 * * *", {"every": 5}],
    "retry": [None, {}, {"delays": [1]}],
    "paused": [False, True],
}
jobs = st.fixed_dictionaries(
    {"name": st.just("job"), "task": st.just("work")},
    optional={field: st.sampled_from(values) for field, values in CHOICES.items()},
)


@given(stored=jobs, earlier=jobs, declared=jobs)
def test_a_merge_gives_each_field_to_its_owner(stored, earlier, declared):
    merged = merge(Job(**stored).to_data(), list(earlier), Job(**declared))
    for field in CHOICES:
        owner = declared if field in declared or field in earlier else stored
        assert getattr(Job(**merged), field) == getattr(Job(**owner), field)
    assert merge(merged, list(declared), Job(**declared)) == merged


@given(st.text(st.characters()), st.sampled_from(["", "x" * 200]))
def test_any_text_gives_a_name_of_its_own(text, start):
    name = as_name(start + text)
    assert is_name(name)
    assert as_name(name) == name
    assert name != as_name(start + text + " ")


@given(st.text(st.characters()), st.integers(1, 200))
def test_any_text_becomes_storable(text, times):
    stored = storable(text * times, 100)
    assert len(stored) <= 100
    assert b"\0" not in stored.encode()
