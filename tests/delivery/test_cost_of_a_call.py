"""What a call asks of the database and the broker."""

import json
import threading
from unittest import mock

import pytest
import redis
from celery import signals
from sqlalchemy import event

from celery_tempus import Tempus, TempusTask
from celery_tempus.api import calls
from celery_tempus.broker import connection
from celery_tempus.broker.publishing import prepared_message, redis_envelope
from celery_tempus.broker.publishing.message_template import MessageTemplate
from celery_tempus.db import clock
from celery_tempus.worker.unsealing import opened


@pytest.fixture(autouse=True)
def _nothing_goes_stale(monkeypatch):
    monkeypatch.setattr(clock, "_SAMPLE_EVERY", 600)
    monkeypatch.setattr(calls, "_TRACKING_KEPT_FOR", 600)
    monkeypatch.setattr(connection, "_TRUSTED_FOR", 600)
    monkeypatch.setattr(prepared_message, "_TEMPLATES_KEPT_FOR", 600)
    monkeypatch.setattr(redis_envelope, "_KEPT_FOR", 600)


def body(*args, **kwargs):
    pass


def declare(cluster):
    cluster.write_app()
    tempus = cluster.tempus
    return tempus, cluster.app.task(name="work", base=TempusTask, shared=False)(body)


def cost_of(tempus: Tempus, call):
    """The first words of the statements and Redis commands of a call that is not the first of its kind."""
    call()
    with tempus.store.connections.connect() as open_connection:
        engine = open_connection.engine
    asked, send = [], redis.Connection.send_command

    def note_statement(_connection, _cursor, statement, *_):
        asked.append(statement.split()[0])

    def note_command(self, *args, **options):
        asked.append(args[0])
        return send(self, *args, **options)

    event.listen(engine, "before_cursor_execute", note_statement)
    with (
        mock.patch.object(redis.Connection, "send_command", note_command),
        mock.patch.object(threading.Thread, "start", side_effect=AssertionError),
    ):
        call()
    event.remove(engine, "before_cursor_execute", note_statement)
    return asked


def test_a_call_is_one_insert_and_at_most_one_command(make_cluster):
    tempus, work = declare(make_cluster(database="postgresql"))
    ids = iter("ab")
    assert cost_of(tempus, lambda: work.delay(1)) == ["INSERT", "LPUSH"]
    assert cost_of(tempus, lambda: work.apply_async(task_id=next(ids))) == ["SELECT", "INSERT", "LPUSH"]
    assert cost_of(tempus, lambda: work.apply_async(countdown=2)) == ["INSERT", "PUBLISH"]
    assert cost_of(tempus, lambda: work.apply_async(countdown=60)) == ["INSERT"]
    assert cost_of(tempus, lambda: tempus.submit(work.s(1))) == ["INSERT", "PUBLISH"]
    assert [run.state for run in tempus.runs.list()] == ["pending"] * 6 + ["queued"] * 4

    for _ in range(3):
        work.delay(1)
    with tempus.store.connections.connect() as direct:
        prepared = direct.exec_driver_sql("SELECT statement FROM pg_prepared_statements").scalars().all()
    assert {statement.split()[0] for statement in prepared} == {"INSERT"}


def test_a_repeated_message_is_celerys_own_and_gives_way_to_a_receiver(cluster, cleanup):
    _, work = declare(cluster)

    def message_of(*args, **kwargs):
        run_id = work.delay(*args, **kwargs).id
        [message] = map(opened, cluster.messages())
        del message.properties["delivery_tag"]
        return json.loads(
            json.dumps([message.decode(), message.headers, message.properties]).replace(run_id, "ID")
        )

    def add_tenant(headers, **_):
        headers["tenant"] = 7

    # Clearing dead receivers replaces their list, and before 5.7 Celery keeps the one that it first saw.
    signals.before_task_publish.disconnect(add_tenant)
    with mock.patch.object(MessageTemplate, "fill", autospec=True, side_effect=MessageTemplate.fill) as fill:
        first = message_of(1, password="secret")
        assert message_of("other") != first == message_of(1, password="secret")
        signals.before_task_publish.connect(add_tenant)
        cleanup.callback(signals.before_task_publish.disconnect, add_tenant)
        assert message_of()[1]["tenant"] == 7
    assert fill.call_count == 2


def test_calls_keep_the_key_prefix_and_a_cut_connection_leaves_one_to_beat(cluster):
    cluster.write_app(broker_transport_options={"global_keyprefix": "shop:"})
    work = cluster.app.task(name="work", base=TempusTask, shared=False)(body)
    work.delay(), work.delay()
    cluster.broker_server.cut_connections()
    work.delay()
    with cluster.broker_server.client() as client:
        assert client.llen("shop:celery") == 2
    assert [run.state for run in cluster.tempus.runs.list()] == ["pending", "queued", "queued"]
