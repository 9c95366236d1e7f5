"""Delivery holds on each broker that the manual names, however it is set up."""

from collections import Counter

import pytest
from kombu import Exchange, Queue

from celery_tempus.broker.connection import Broker
from celery_tempus.broker.publishing.routes import queue_reached
from celery_tempus.engine.cluster import queues
from celery_tempus.scheduler.unserved_queues import note_unserved_queues
from tests.delivery.set_ups import ARGUMENT, SetUps
from tests.support.waiting import wait_for


@pytest.fixture
def set_ups(request):
    return SetUps(request)


@pytest.mark.parametrize("set_up", [name for name in vars(SetUps) if not name.startswith("_")])
def test_each_run_happens_once(set_ups, set_up):
    fleet = getattr(set_ups, set_up)()
    fleet.track("celery")

    sealed = fleet.send(3)
    fleet.pass_time(passes=5, seconds=30)
    assert (fleet.states(sealed), fleet.depth()) == ({"queued"}, 3), "waiting messages are not multiplied"

    fleet.lose_messages()
    fleet.pass_time_until(fleet.depth, "the messages to be sent again")
    fleet.pass_time(passes=3)
    assert (fleet.states(sealed), fleet.depth()) == ({"queued"}, 3)

    worker = fleet.worker()
    wait_for(lambda: fleet.states(sealed) == {"succeeded"}, "a Tempus worker to run them")
    worker.stop()
    assert fleet.starts() == Counter(sealed)

    refused = fleet.send()
    stock = fleet.worker(app="stock")
    stock.wait_for_log("ContentDisallowed")
    assert (fleet.states(refused), fleet.starts()) == ({"queued"}, Counter(sealed))
    assert ARGUMENT[1:5] not in stock.log

    fleet.pass_time_until(lambda: fleet.states(refused) == {"sent"}, "the run to go out plain")
    fleet.pass_time(passes=3, seconds=30)
    wait_for(lambda: fleet.starts()[refused[0]] and not fleet.depth(), "the worker without Tempus to run it")
    stock.stop()
    assert fleet.starts() == Counter(sealed + refused)


@pytest.mark.parametrize("set_up", ["redis_with_a_key_prefix", "redis_behind_sentinel", "rabbitmq"])
def test_a_queue_that_nobody_consumes_is_noticed(set_ups, set_up, cleanup):
    fleet = getattr(set_ups, set_up)()
    broker = Broker(fleet.beat.app)
    cleanup.callback(broker.close)

    def unserved():
        note_unserved_queues(fleet.context, broker)
        return set(fleet.beat.store.read(queues.unserved))

    fleet.send(queue="emial")
    assert unserved() == {"emial"}
    fleet.worker("-Q", "emial", app="stock")
    wait_for(fleet.starts, "the run to start")
    assert unserved() == set()


def test_a_routing_key_that_leads_past_the_declared_queue_is_not_taken_for_a_loss(set_ups):
    fleet = set_ups.rabbitmq_with_a_topic_exchange()
    with fleet.cluster.app.connection_for_write() as connection:
        fleet.cluster.app.amqp.queues["feeds"](connection).declare()
    fleet.track("celery", "feeds")

    ids = fleet.send(routing_key="feed.import")
    fleet.pass_time(passes=5, seconds=30)

    assert (fleet.depth("celery"), fleet.depth("feeds")) == (0, 1)
    fleet.worker()
    wait_for(lambda: fleet.states(ids) == {"succeeded"}, "the run to succeed")
    assert fleet.starts() == Counter(ids)


@pytest.mark.parametrize(
    ("binding", "taken", "passed_by"),
    [
        ("shop.#", ["shop", "shop.a.b", "shop.#"], ["shops", "a.shop"]),
        ("*.mail", ["a.mail", "*.mail"], ["mail", "a.b.mail", "a-mail"]),
        ("#", ["", "a.b"], []),
    ],
)
def test_a_topic_binding_takes_the_keys_that_amqp_says(binding, taken, passed_by):
    declared = {"exchange": "tasks", "declare": [Queue("bound", Exchange("tasks", "topic"), binding)]}
    assert [key for key in taken + passed_by if queue_reached({**declared, "routing_key": key})] == taken
