"""When a batch stays open for more, and when it does not."""

import queue
import threading

import pytest

from celery_tempus.worker import batch_writer
from tests.support.waiting import wait_for


@pytest.fixture
def writing(monkeypatch):
    """A writer with no message in sight, whose batches would stay open for good."""
    monkeypatch.setattr(batch_writer, "_WAIT_FOR_COMPANY", 600)
    batches, turns = queue.SimpleQueue(), threading.Semaphore(0)

    def write(items):
        batches.put(items)
        turns.acquire()

    writer = batch_writer.BatchWriter(write, lambda: False)
    yield writer, lambda: batches.get(timeout=30), turns.release
    turns.release(10)
    writer.end()


def test_a_lone_success_or_claim_never_waits(writing):
    writer, next_batch, commit = writing
    for item in ("success", "claim", "success"):
        writer.add(item, is_awaited=item == "claim")
        assert next_batch() == [item]
        commit()


def test_after_a_batch_of_several_the_next_waits_for_each_free_process(writing):
    writer, next_batch, commit = writing
    writer.add("claim", is_awaited=True)
    assert next_batch() == ["claim"]
    for _ in range(2):
        writer.add("claim", is_awaited=True)
    commit()
    assert next_batch() == ["claim", "claim"]
    commit()

    for item in ("success", "success", "claim", "claim"):
        writer.add(item, is_awaited=item == "claim")
        wait_for(writer._queue.empty)
    assert next_batch() == ["success", "success", "claim", "claim"]
