"""kombu's own transport for Google Pub/Sub, on a stand-in for Google's client library."""

import sys
from concurrent import futures
from importlib import import_module
from unittest.mock import MagicMock

import pytest
from kombu import transport

from tests.delivery.set_ups import Fleet
from tests.support.cluster import Cluster

pytestmark = pytest.mark.needs("kombu>=5.5")

MODULES = """
    google google.api_core google.api_core.exceptions google.api_core.retry google.cloud
    google.cloud.monitoring_v3 google.cloud.pubsub_v1 google.cloud.pubsub_v1.publisher
    google.cloud.pubsub_v1.subscriber google.cloud.pubsub_v1.types google.protobuf
    google.protobuf.field_mask_pb2 google.pubsub_v1
"""


class GoogleAPICallError(Exception):
    """Each kind has its HTTP status as `code`."""


def error_with(code):
    return type("Failure", (GoogleAPICallError,), {"code": code})(f"{code} from Pub/Sub")


class PubSub:
    """With `answer` an error it takes no message. With None it takes each one and never says so."""

    def __init__(self):
        self.answer, self.taken = "an id", 0

    def publish(self, topic, data, **options):
        future = futures.Future()
        if isinstance(self.answer, Exception):
            future.set_exception(self.answer)
            return future
        self.taken += 1
        if self.answer:
            future.set_result(self.answer)
        return future


@pytest.fixture
def pubsub(monkeypatch, cleanup):
    service = PubSub()
    for name in MODULES.split():
        monkeypatch.setitem(sys.modules, name, MagicMock())
    library = sys.modules["google.cloud.pubsub_v1"]
    library.PublisherClient().publish = service.publish
    library.exceptions.TimeoutError = futures.TimeoutError
    monkeypatch.setattr(transport, "_transport_cache", {})
    cleanup.callback(sys.modules.pop, "kombu.transport.gcpubsub", None)
    monkeypatch.setattr(import_module("kombu.transport.gcpubsub").Transport, "channel_errors", ())
    return service


@pytest.fixture
def fleet(pubsub, tmp_path, cleanup):
    store = f"sqlite:///{tmp_path / 'store.sqlite3'}"
    fleet = Fleet(cleanup.enter_context(Cluster(tmp_path, "gcpubsub://projects/shop", store)), {})
    cleanup.callback(fleet.close)
    return fleet


@pytest.mark.parametrize("code", [401, 429])
def test_a_run_waits_while_pubsub_refuses_it(fleet, pubsub, code):
    pubsub.answer = error_with(code)
    ids = fleet.submit()
    for _ in range(3):
        fleet.beat.replica.step()
        fleet.cluster.move_clock(10)
    assert fleet.states(ids) == {"pending"}

    pubsub.answer = "an id"
    fleet.step_until(lambda: fleet.states(ids) == {"sent"}, "the run to go out")
    assert pubsub.taken == 1


@pytest.mark.parametrize("answer", [None, error_with(503)], ids=["silence", "broken connection"])
def test_a_plain_message_without_a_clear_answer_is_in_doubt(fleet, pubsub, answer):
    pubsub.answer = answer
    run = fleet.cluster.tempus.runs.get(*fleet.send())
    assert (run.state, "in doubt" in run.reason) == ("sent", True)

    pubsub.answer, pubsub.taken = "an id", 0
    fleet.send()
    assert pubsub.taken == 1


def test_a_message_that_pubsub_will_never_take_is_a_dead_letter(fleet, pubsub):
    pubsub.answer = error_with(400)
    run = fleet.cluster.tempus.runs.get(*fleet.send())
    assert (run.state, "400 from Pub/Sub" in run.error) == ("failed", True)
