import pytest
import sqlalchemy.exc

from celery_tempus import Retry
from celery_tempus.model.retry import error_names


def waits(policy, seed=""):
    return [policy.delay_after(attempt, seed).total_seconds() for attempt in range(1, policy.attempts)]


def test_backoff_grows_to_its_cap_and_stops_at_the_last_attempt():
    policy = Retry(6, delay=2, factor=3, max_delay=60, jitter=False)
    assert waits(policy) == [2, 6, 18, 54, 60]
    assert policy.delay_after(6) is None
    assert Retry(10**6, jitter=False).delay_after(10**5).total_seconds() == 3600


def test_jitter_is_repeatable_and_takes_off_a_quarter_at_most():
    policy = Retry(2, delay=100)
    spread = {waits(policy, str(seed))[0] for seed in range(50)}
    assert len(spread) == 50
    assert 75 <= min(spread) < max(spread) <= 100
    assert waits(policy, "7")[0] in spread


def test_delays_give_the_sequence_and_the_last_repeats():
    assert waits(Retry(delays=[1, "2h"])) == [1, 7200]
    assert waits(Retry(4, delays=[1, 5])) == [1, 5, 5]


@pytest.mark.parametrize(
    ("error", "is_covered"), [(TimeoutError(), True), (FileNotFoundError(), False), (KeyError(), False)]
)
def test_errors_match_by_their_bases_and_never_on_wins(error, is_covered):
    policy = Retry.model_validate(Retry(on=OSError, never_on=["FileNotFoundError"]).to_data())
    assert policy.covers("failed", error_names(error)) == is_covered


def test_lost_is_always_covered_and_a_timeout_only_on_request():
    assert Retry(on=OSError).covers("lost", ())
    assert not Retry().covers("timeout", ())
    assert Retry(timeouts=True).covers("timeout", ())


def test_a_class_matches_no_namesake_and_a_name_may_leave_out_inner_modules():
    names = error_names(sqlalchemy.exc.TimeoutError())
    assert Retry(never_on=[TimeoutError]).covers("failed", names)
    assert Retry(on=["sqlalchemy.TimeoutError"]).covers("failed", names)
