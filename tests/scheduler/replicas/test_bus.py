"""Pub/sub between a client and a listener, over each kind of Redis URL."""

import ssl
import threading
from itertools import count

import pytest
from celery import Celery

from celery_tempus import Tempus
from celery_tempus.broker.pubsub import Listener
from celery_tempus.broker.redis_link import RedisLink
from tests.scheduler.replicas.observing import CHANNEL, errors
from tests.scheduler.replicas.redis_kinds import MASTER, RedisWithTlsAndSocket, Sentinel
from tests.support.waiting import wait_for


@pytest.fixture
def connect(tmp_path, cleanup):
    """`connect(**conf)`: a client on a new store, its listener, and the events that this has been given."""
    numbers = count()

    def connect(broker_url="memory://", **conf):
        app = cleanup.enter_context(Celery("shop", broker=broker_url, set_as_current=False))
        app.conf.update(tempus_database_url=f"sqlite:///{tmp_path / str(next(numbers))}", **conf)
        tempus, events = Tempus(app), []
        cleanup.callback(tempus.close)
        tempus.store.migrate()
        listener = Listener(RedisLink(app, tempus.store.settings), tempus.store, events.append)
        cleanup.callback(listener.stop)
        listener.start()
        wait_for(lambda: events, "the subscription")
        events.clear()
        return tempus, listener, events

    return connect


@pytest.fixture
def sentinel(redis_server, cleanup):
    sentinel = cleanup.enter_context(Sentinel())
    sentinel.point_at(redis_server)
    return sentinel


@pytest.fixture
def redis_server(redis_server, cleanup):
    """Asking for the plain one first makes the test skip where Redis is not installed."""
    return cleanup.enter_context(RedisWithTlsAndSocket())


@pytest.mark.parametrize("role", ["broker", "sync_backend"])
@pytest.mark.parametrize("kind", ["tls", "tls_options", "socket", "sentinel", "sentinel_list", "prefix"])
def test_changes_arrive_over_every_kind_of_url(connect, redis_server, sentinel, private_server, kind, role):
    tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": str(redis_server.folder / "ca.pem")}
    dead = private_server("redis")
    dead.kill()
    url, options = {
        "tls": (redis_server.tls_url, {}),
        "tls_options": (redis_server.tls_url.partition("?")[0], {"ssl": tls}),
        "socket": (redis_server.socket_url, {}),
        "sentinel": (sentinel.url, {"master_name": MASTER}),
        "sentinel_list": (f"{dead.url.replace('redis', 'sentinel')};{sentinel.url}", {"master_name": MASTER}),
        "prefix": (redis_server.url, {"global_keyprefix": "shop:"}),
    }[kind]
    if role == "broker":
        use_ssl = options.pop("ssl", False)
        tempus, _, events = connect(url, broker_use_ssl=use_ssl, broker_transport_options=options)
    else:
        tempus, _, events = connect(tempus_sync_backend=url, tempus_sync_secret_options=options)
    tempus.jobs.reload()
    assert wait_for(lambda: events, "the event") == ["reload"]
    with redis_server.client() as client:
        assert client.pubsub_channels("*tempus*") == [
            (options.get("global_keyprefix", "") + CHANNEL).encode()
        ]


def test_both_ends_follow_sentinel_to_a_new_master(connect, redis_server, sentinel, private_server):
    tempus, _, events = connect(sentinel.url, broker_transport_options={"master_name": MASTER})
    tempus.jobs.reload()
    wait_for(lambda: events, "the event")
    events.clear()
    sentinel.point_at(private_server("redis"))
    redis_server.kill()
    wait_for(lambda: tempus.jobs.reload() or "reload" in events, "an event from the new master")


def test_other_stores_and_unreadable_messages_are_ignored(connect, redis_server, caplog):
    ours, _, events = connect(redis_server.url)
    theirs, _, their_events = connect(redis_server.url)
    theirs.jobs.reload()
    with redis_server.client() as client:
        for text in (b"", b"\xff", b"[]", b"null", b"{}"):
            client.publish(CHANNEL, text)
    ours.jobs.save({"name": "job", "task": "shop.work"})
    assert wait_for(lambda: events, "our event") == ["upsert"]
    assert wait_for(lambda: their_events, "their event") == ["reload"]
    assert errors(caplog) == []


def test_a_subscription_that_went_silent_is_noticed_and_made_again(
    connect, redis_server, caplog, monkeypatch
):
    monkeypatch.setattr("celery_tempus.broker.pubsub._PING_EVERY", 0.5)
    _, _, events = connect(redis_server.url)
    redis_server.freeze()
    wait_for(lambda: errors(caplog), "the silence to be noticed")
    redis_server.thaw()
    assert wait_for(lambda: events, "a new subscription") == ["due"]


def test_a_stopped_listener_ends_without_reporting_an_outage(connect, redis_server, caplog):
    before = set(threading.enumerate())
    _, listener, _ = connect(redis_server.url)
    (thread,) = set(threading.enumerate()) - before
    listener.stop()
    redis_server.kill()
    wait_for(lambda: not thread.is_alive(), "its thread to end")
    assert errors(caplog) == []
