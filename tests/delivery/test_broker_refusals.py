"""A broker that is up, yet does not take a message or does not say whether it has."""

import time
from collections import Counter

import pytest
from kombu import Queue

from celery_tempus import TempusTask
from celery_tempus.broker.connection import Broker
from celery_tempus.broker.queue_inspection import look_at
from tests.delivery.set_ups import ARGUMENT
from tests.delivery.test_brokers import set_ups
from tests.support.waiting import wait_for

__all__ = ["set_ups"]


def call(fleet, **options):
    """The id of a `TempusTask`'s call."""

    @fleet.cluster.app.task(name="work", base=TempusTask, shared=False)
    def work(*args): ...

    return work.apply_async([ARGUMENT], **options).id


def check_each_runs_once(fleet, ids, *queues):
    worker = fleet.worker(*queues)
    fleet.pass_time_until(lambda: fleet.states(ids) == {"succeeded"}, "every run to succeed")
    worker.stop()
    assert fleet.starts() == Counter(ids)
    assert {fleet.cluster.tempus.runs.get(run_id).attempt for run_id in ids} == {1}


def test_a_memory_alarm_doubles_no_plain_message_and_leaves_true_rows(set_ups):
    fleet = set_ups.rabbitmq(private=True)
    stock = fleet.worker(app="stock")
    before = fleet.send()
    wait_for(fleet.starts, "the first run to start")

    with fleet.cluster.broker_server.memory_alarm():
        during = fleet.submit(3)
        for _ in range(3):
            fleet.beat.replica.step()
            fleet.cluster.move_clock(20)
        assert fleet.starts() == Counter(before)

    fleet.step_until(lambda: fleet.states(during) == {"sent"}, "every run to go out")
    last = fleet.send()
    wait_for(lambda: fleet.starts()[last[0]], "the last run to start")
    stock.stop()
    starts = fleet.starts()
    assert set(starts.values()) == {1}
    for run in map(fleet.cluster.tempus.runs.get, during):
        assert starts[run.id] or "doubt" in run.reason
    assert any(starts[run_id] for run_id in during)


@pytest.mark.parametrize("tracked", [True, False], ids=["sealed", "plain"])
def test_a_full_queue_makes_its_runs_wait_and_stalls_no_other(set_ups, tracked):
    limit = {"x-max-length": 1, "x-overflow": "reject-publish"}
    full = Queue("full", routing_key="full", queue_arguments=limit)
    fleet = set_ups.rabbitmq(task_queues=[Queue("celery", routing_key="celery"), full])
    fleet.track(*["celery", "full"] * tracked)

    first, refused = fleet.send(queue="full"), fleet.submit(3, queue="full")
    refused.append(call(fleet, queue="full"))
    others = fleet.send(2)
    fleet.pass_time(passes=3)
    others += fleet.send()

    assert (fleet.depth("full"), fleet.depth()) == (1, len(others))
    assert fleet.states(refused) == {"pending"}
    check_each_runs_once(fleet, first + refused + others)


@pytest.mark.parametrize(
    ("tracked", "only"),
    [(True, None), (False, "SendMessage")],
    ids=["sealed, every call", "plain, only sending"],
)
def test_runs_wait_while_sqs_answers_503(set_ups, tracked, only):
    fleet = set_ups.sqs()
    fleet.track(*["celery"] * tracked)
    ids, proxy = fleet.send(), fleet.cluster.broker_server

    proxy.status, proxy.only = 503, only
    refused = [*fleet.submit(3), call(fleet)]
    for _ in range(4):
        fleet.beat.replica.step()
        fleet.cluster.move_clock(10)
    assert fleet.states(refused) == {"pending"}

    proxy.status = None
    check_each_runs_once(fleet, ids + refused)


def test_what_sqs_answers_decides_what_becomes_of_a_plain_run(set_ups):
    fleet = set_ups.sqs()
    proxy = fleet.cluster.broker_server

    def state_after(status, code):
        proxy.status, proxy.code, proxy.only, proxy.refused = status, code, "SendMessage", 0
        ids = fleet.submit()
        fleet.step_until(lambda: proxy.refused, "beat to try")
        (state,) = fleet.states(ids)
        fleet.cluster.tempus.runs.cancel(*ids)
        return state

    assert state_after(400, "RequestThrottled") == "pending"
    assert state_after(403, "ExpiredToken") == "pending"
    assert state_after(500, "InternalFailure") == "sent", "it may have been taken"
    assert state_after(400, "InvalidParameterValue") == "failed"


def test_an_sqs_queue_that_was_deleted_is_made_again(set_ups):
    fleet = set_ups.sqs()
    fleet.send()
    fleet.cluster.broker_server.sqs.delete_queue("celery")

    assert fleet.states(fleet.send()) == {"sent"}
    assert fleet.depth() == 1


def test_a_plain_message_that_sqs_takes_without_answering_is_not_repeated(set_ups):
    fleet = set_ups.sqs()
    ids, proxy = fleet.send(), fleet.cluster.broker_server

    proxy.is_mute, proxy.only, began = True, "SendMessage", time.monotonic()
    (unanswered,) = fleet.send()
    assert time.monotonic() - began < 50, "boto's own timeout is a minute"
    proxy.is_mute = False

    ids += [unanswered, *fleet.send()]
    run = fleet.cluster.tempus.runs.get(unanswered)
    assert (run.state, fleet.depth()) == ("sent", len(ids))
    assert "doubt" in run.reason


def test_looking_at_an_sqs_queue_does_not_create_it(set_ups, cleanup):
    fleet = set_ups.sqs()
    fleet.send(2, queue="shop.mail")
    broker = Broker(fleet.beat.app)
    cleanup.callback(broker.close)

    with broker.inspecting() as connection:
        assert [look_at(connection, queue).depth for queue in ("shop.mail", "gone")] == [2, 0]
    assert fleet.cluster.broker_server.sqs.queues() == {"shop-mail"}
