"""Finds untracked queues that nobody consumes, such as a misspelt one. Only the broker can tell."""

from __future__ import annotations

from celery_tempus.client.broker import Broker
from celery_tempus.client.context import Context
from celery_tempus.scheduler.census import look_at, take_census
from celery_tempus.store import queues


def note_unserved_queues(context: Context, broker: Broker) -> None:
    store = context.store
    known = store.read(queues.unserved)
    suspects = store.read(queues.lately_untracked) | known.keys()
    if not suspects:
        return
    unserved: set[str] = set()
    with broker.inspecting() as connection:
        states = {queue: state for queue in suspects if (state := look_at(connection, queue)).depth}
        if states:
            census = take_census(context.app, connection, store.id)
            unserved = {queue for queue, state in states.items() if census.shows_no_consumer(queue, state)}
    if unserved != known.keys():
        store.write(queues.note_unserved, unserved)
