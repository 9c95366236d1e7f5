"""A worker's threads share two connections, and open more only while a call is stuck."""

import threading

import sqlalchemy as sa

from celery_tempus.db import turns
from tests.support.driver import Driver, race


def test_threads_keep_to_two_connections_unless_calls_are_stuck(shared_server, cleanup, monkeypatch):
    store = cleanup.enter_context(Driver(shared_server("postgresql").new_database())).store
    store.connections.keep_only(2)

    def backend(tx):
        return tx.scalar(sa.text("SELECT pg_backend_pid() FROM pg_sleep(0.01)"))

    monkeypatch.setattr(turns, "_LONGEST", 60)
    assert len(set(race([lambda: store.read(backend)] * 8))) <= 2

    monkeypatch.setattr(turns, "_LONGEST", 0.01)
    all_are_in = threading.Barrier(5, timeout=30)
    assert len(set(race([lambda: store.read(lambda tx: (all_are_in.wait(), backend(tx))[1])] * 5))) == 5
    assert store.connections._engine.pool.checkedin() == 2
