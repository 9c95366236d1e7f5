import pytest
from celery import chord, group

from tests.support.waiting import wait_for


@pytest.mark.parametrize("mishap", ["raise", "retry", "die"])
def test_a_canvas_goes_on_after_a_retry(shop, mishap):
    durable, echo = shop.tasks.durable, shop.tasks.echo

    def members():
        return [durable.si(mishap, "ok"), echo.si("other")]

    chained = (echo.si() | durable.si(mishap, "ok") | echo.s()).delay()
    grouped = group(members()).delay()
    joined = chord(members(), echo.s()).delay()

    assert shop.result(chained) == ("SUCCESS", "done")
    assert [shop.result(member)[1] for member in grouped.results] == ["done", "other"]
    assert shop.result(joined) == ("SUCCESS", ["done", "other"])
    assert [len(shop.notes("echo", last)) for last in (chained, joined)] == [1, 1]
    assert shop.story(chained.parent) == ("succeeded", 2)


@pytest.mark.parametrize(
    ("task", "step", "attempts"),
    [
        ("durable", "raise", 2),
        ("durable", "die", 2),
        ("durable", "unpicklable", 2),
        ("durable", "unprintable", 2),
        ("durable", "odd error", 2),
        ("durable_late", "die", 3),
        ("durable_late", "requeue", 3),
        ("durable", "reject", 1),
    ],
)
def test_the_errback_and_the_result_wait_for_the_last_attempt(shop, task, step, attempts):
    call = shop.app.tasks[task].apply_async([step], link_error=shop.tasks.errback.s())

    assert shop.story(call)[1] == attempts
    assert shop.result(call)[0] == "FAILURE"
    assert len(wait_for(lambda: shop.notes("errback", call))) == 1
    assert shop.notes("errback", call)[0]["time"] > shop.notes("start", call)[-1]["time"]


@pytest.mark.parametrize(
    ("task", "step", "state"), [("durable", "retry later", "failed"), ("durable_revived", "die", "lost")]
)
def test_the_result_fails_when_the_retry_would_come_after_the_deadline(shop, task, step, state):
    call = shop.app.tasks[task].apply_async([step], expires=300, link_error=shop.tasks.errback.s())

    assert shop.story(call) == (state, 1)
    assert shop.result(call)[0] == "FAILURE"
    assert len(wait_for(lambda: shop.notes("errback", call))) == 1


def test_a_chord_fails_when_a_member_has_used_up_its_attempts(shop):
    joined = chord([shop.tasks.durable.si("raise"), shop.tasks.echo.si()], shop.tasks.echo.s()).delay()
    assert shop.result(joined)[0] == "FAILURE"


def test_a_call_that_replaces_itself_gives_the_result_of_its_stand_in(shop):
    assert shop.result(shop.tasks.durable.delay("replace")) == ("SUCCESS", "stand-in")


def test_a_chain_goes_on_after_a_retried_hard_time_limit(shop):
    slow = shop.tasks.durable_slow.si("stubborn", "ok").on_error(shop.tasks.errback.s())
    chained = (slow | shop.tasks.echo.s()).delay()

    assert shop.result(chained) == ("SUCCESS", "done")
    assert [attempt.state for attempt in shop.ended(chained.parent).attempts] == ["timeout", "succeeded"]
    assert shop.notes("errback", chained.parent) == []
