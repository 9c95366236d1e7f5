"""Finds queues that no worker consumes, such as a misspelt one, and moves runs out of them."""

from __future__ import annotations

import logging

from celery_tempus.broker.connection import Broker
from celery_tempus.broker.queue_inspection import look_at, survey_consumers
from celery_tempus.context import Context
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.runs import resending
from celery_tempus.model.text import as_name

logger = logging.getLogger("celery_tempus")


def note_unserved_queues(context: Context, broker: Broker) -> None:
    """Ask the broker which untracked queues have messages and no consumer, and store that for alerts."""
    store = context.store
    known = store.read(queues.unserved)
    suspects = store.read(queues.lately_untracked) | known.keys()
    if not suspects:
        return
    unserved: set[str] = set()
    with broker.inspecting() as connection:
        states = {queue: state for queue in suspects if (state := look_at(connection, queue)).depth}
        if states:
            survey = survey_consumers(context.app, connection, store.id)
            unserved = {queue for queue, state in states.items() if survey.shows_no_consumer(queue, state)}
    if unserved != known.keys():
        store.write(queues.note_unserved, unserved)


def move_stranded_runs(context: Context) -> None:
    """Send runs that wait in a queue without a worker again, if their job now has another queue."""

    def routed_queue(task: str) -> str:
        return as_name(context.app.amqp.router.route({}, task)["queue"].name)

    store = context.store
    ids = store.read(resending.stranded)
    if ids and (moved := store.write(resending.follow_their_jobs, ids, routed_queue)):
        logger.warning("Sending %d runs again, to the queues to which their jobs have moved.", moved)
