"""What a `TempusTask` does when it is called: store the call and, if it is due, publish it."""

from __future__ import annotations

import logging
import threading
import time
import uuid
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from weakref import WeakKeyDictionary

from celery import signals
from celery.exceptions import SoftTimeLimitExceeded

from celery_tempus.broker.publishing.prepared_message import PreparedMessage
from celery_tempus.broker.publishing.publisher import Publisher, refusal
from celery_tempus.broker.publishing.redis_batch import RedisBatch
from celery_tempus.broker.publishing.run_producer import RunProducer, destination_of
from celery_tempus.context import Context
from celery_tempus.db.outer_transaction import apart
from celery_tempus.db.store import Store
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.runs import one_shots, outbox
from celery_tempus.engine.runs.one_shots import OneShot
from celery_tempus.errors import BrokerUnavailable, InvalidInput, StoreError, StoreUnavailable
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.text import describe_error

logger = logging.getLogger("celery_tempus")

_RECORD_AGAIN_IN = 0.5
_TRACKING_KEPT_FOR = 1.0  # a belief about a queue that is out of date can only delay a run
_tracking: WeakKeyDictionary[Store, tuple[float, queues.Tracking]] = WeakKeyDictionary()


def call(context: Context, shot: OneShot, is_id_given: bool, joins: bool) -> str | None:
    """Returns the id of the run that stands for the call, or None if a task is handing its own id on."""
    # A task that retries or replaces itself then raises, which would roll the call back.
    try:
        with apart() if _is_handed_on(shot) else nullcontext():
            return _call(context, shot, is_id_given, joins)
    except one_shots.IdTaken:
        if shot.parent_id is None:
            raise
    # A chain that is called twice gives its last step the same id, and a worker has no caller to tell.
    return _call(context, replace(shot, run_id=str(uuid.uuid4())), False, joins)


def _is_handed_on(shot: OneShot) -> bool:
    return shot.attempt > 1 or shot.run_id == shot.parent_id


def _call(context: Context, shot: OneShot, is_id_given: bool, joins: bool) -> str | None:
    store = context.store_for_new_runs()
    must_wait = store.outer.is_open or not context.may_publish
    is_retry = is_id_given and _is_handed_on(shot)  # its id mostly has a row
    needs_no_turn = shot.when == timedelta(0) and not (
        is_retry or shot.lock_key or shot.limits_json or must_wait
    )
    prepared = None
    is_known = shot.call.task in context.app.tasks
    is_prepared = is_known and (needs_no_turn or signals.before_task_publish.receivers)
    if is_prepared and not joins:
        tracking = _recent_tracking(store)
        prepared = context.producers.preparer.prepare(shot, store.clock.now())
        shot = prepared.shot_with_headers()
        destination = destination_of(context.app, prepared.run, prepared.messages[0][1], tracking)
        if needs_no_turn and destination.is_sealed and _store_sealed(store, shot, destination, is_id_given):
            _publish_stored(context, prepared, tracking)
            return shot.run_id
    if not (is_id_given or joins or must_wait) and _is_for_later(store, shot):
        store.autocommit_confirmed(one_shots.insert_pending, shot, "call")
        return shot.run_id
    run_id, batch = store.write_confirmed(one_shots.call, shot, is_id_given, joins, take=not must_wait)
    if is_prepared and joins and run_id == shot.run_id:  # only now is there surely a message to signal about
        prepared = _prepare_stored(context, shot)
    if batch and batch.runs:
        _publish_leased(context, batch, prepared)
    elif must_wait and run_id == shot.run_id and context.may_publish:
        store.outer.on_commit(lambda: _publish_committed(context, store, shot.run_id, prepared))
    return run_id


def _is_for_later(store: Store, shot: OneShot) -> bool:
    return shot.when > timedelta(0) if isinstance(shot.when, timedelta) else shot.when > store.clock.now()


def _store_sealed(store: Store, shot: OneShot, destination: outbox.Destination, is_id_given: bool) -> bool:
    """Store a call as published, without a transaction. False if its id has a run."""
    if is_id_given:
        return store.autocommit_confirmed(one_shots.insert_as_sealed_if_new, shot, destination, set())
    store.autocommit_confirmed(one_shots.insert_as_sealed, shot, destination)
    return True


def _publish_committed(context: Context, store: Store, run_id: str, prepared: PreparedMessage | None) -> None:
    """Publish a call that has waited for its caller's commit, unless beat was quicker."""
    with apart(), suppress(StoreUnavailable):  # then beat sends it
        batch = store.write(outbox.take_one, run_id)
        if batch.runs:
            _publish_leased(context, batch, prepared)


def _prepare_stored(context: Context, shot: OneShot) -> PreparedMessage | None:
    """Make the message of a call that has its row, and add the caller's headers to the row."""
    try:
        prepared = context.producers.preparer.prepare(shot, context.store.clock.now())
        stamped = prepared.shot_with_headers()
    except SoftTimeLimitExceeded:
        raise
    except Exception:  # publishing fails in the same way, and ends the run with the cause
        return None
    if stamped is not shot:
        try:
            context.store.write(one_shots.replace_call, stamped)
        except StoreError as error:  # the call is stored, so it must not look failed
            logger.error(
                "Run %s is stored without its caller's headers, so a message that beat sends lacks them: %s",
                shot.run_id,
                error,
            )
    return prepared


def _recent_tracking(store: Store) -> queues.Tracking:
    read_at, tracking = _tracking.get(store) or (None, queues.Tracking())
    if read_at is None or time.monotonic() - read_at > _TRACKING_KEPT_FOR:
        tracking = store.read(queues.tracking)
        _tracking[store] = time.monotonic(), tracking
    return tracking


def _publish_stored(context: Context, prepared: PreparedMessage, tracking: queues.Tracking) -> None:
    """Publish a call whose row already says that it is queued."""
    run, store, run_producer = prepared.run, context.store, None
    batch = outbox.Batch(run.planned_at, sender="", tracking=tracking)  # it has no lease
    try:
        with context.producers.borrowing(is_doubt_harmless=True) as producer:
            run_producer = RunProducer(
                context.app, producer, batch, store.id, RedisBatch(producer).publish_at_once
            )
            run_producer.expect(run, run.task_retry_json)
            try:
                for body, options in prepared.messages:
                    run_producer.publish(body, **options)
            except Exception as error:
                raise (run_producer.failure or error) from None
    except Exception as error:
        is_interrupted = isinstance(error, SoftTimeLimitExceeded)  # the caller is a task that is out of time
        if not (run_producer and run_producer.is_published):
            outcome = (
                refusal(error) if run_producer and not (run_producer.failure or is_interrupted) else None
            )
            with suppress(StoreError):  # then it is found to have vanished
                store.write(one_shots.take_back, run.id, outcome)
            if outcome:
                raise _refused(run, outcome) from None
            _warn_of_delay(run, error)
        if is_interrupted:
            raise


def _publish_leased(context: Context, batch: outbox.Batch, prepared: PreparedMessage | None) -> None:
    [run], result = batch.runs, outbox.PublishResult()
    publisher = Publisher(context.app, context.store, prepared=prepared, recorded=context.producers.recorded)
    try:
        with context.producers.borrowing() as producer:
            publisher.publish(batch, producer, result)
    except BrokerUnavailable as error:
        _warn_of_delay(run, error)
    # The call is stored, so it must not look failed. Beat takes it over if its lease lapses.
    try:
        context.store.write(outbox.record_batch, batch, result)
        publisher.recorded.add(batch, result)
    except StoreError:
        threading.Thread(target=_keep_recording, args=(context.store, batch, result), daemon=True).start()
    if outcome := result.refused.get(run.id):
        raise _refused(run, outcome)


def _keep_recording(store: Store, batch: outbox.Batch, result: outbox.PublishResult) -> None:
    """Record a publish once the database is back, or beat would repeat it, plain or not."""
    while True:
        time.sleep(_RECORD_AGAIN_IN)
        with suppress(StoreUnavailable):
            return store.write(outbox.record_batch, batch, result)


def _refused(run: outbox.OutboxRun, outcome: Outcome) -> InvalidInput:
    return InvalidInput(f"The call of {run.task} could not be published: {outcome.error}")


def _warn_of_delay(run: outbox.OutboxRun, error: Exception) -> None:
    logger.warning(
        "Run %s is stored, and beat will send it when the broker is back: %s", run.id, describe_error(error)
    )
