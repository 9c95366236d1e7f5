"""Publishes a batch of runs, and notes in a result what became of each."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded
from kombu import Producer

from celery_tempus.broker.error_kinds import is_outage
from celery_tempus.broker.publishing.custom_apply_entry import RunningScheduler
from celery_tempus.broker.publishing.lease import PublishLease
from celery_tempus.broker.publishing.messages import Declined, LeaseLost, Messages
from celery_tempus.broker.publishing.prepared_message import PreparedMessage
from celery_tempus.broker.publishing.redis_batch import PublishedMarker, RecordedMarkers, RedisBatch
from celery_tempus.broker.publishing.redis_envelope import Command
from celery_tempus.broker.publishing.run_producer import MayHaveSealedCopy, QueueFull, RunProducer
from celery_tempus.celery_hooks.transports import can_collect_commands
from celery_tempus.db.store import Store
from celery_tempus.engine.runs import outbox
from celery_tempus.engine.runs.outbox import Batch, Destination, OutboxRun, PublishResult
from celery_tempus.errors import BrokerUnavailable, StoreError
from celery_tempus.model.in_code import InCodeEntries
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.text import describe_error

_TIME_BUDGET = 0.3  # then the rest goes back, so that what has fallen due since can overtake it
# Only Redis keeps markers. Elsewhere, a process that dies repeats its unrecorded plain messages.
MOST_UNRECORDED = 5
_PLAIN_SOMEWHERE = Destination(None, None, is_sealed=False)


class _Gathered(NamedTuple):
    run: OutboxRun
    destination: Destination
    commands: list[Command]


class Publisher:
    """Publishes leased batches. With `prepared`, it is the message of the one run that there will be."""

    def __init__(
        self,
        app: Celery,
        store: Store,
        in_code: InCodeEntries | None = None,
        prepared: PreparedMessage | None = None,
        scheduler: RunningScheduler | None = None,
        recorded: RecordedMarkers | None = None,
    ) -> None:
        self._app = app
        self._prepared = prepared
        self._scheduler = scheduler
        self._store = store
        self._in_code = in_code or InCodeEntries()
        self.recorded = recorded or RecordedMarkers()

    def publish(self, batch: Batch, producer: Producer, result: PublishResult) -> None:
        self.publish_all([(batch, result)], producer)

    def publish_all(
        self,
        batches: Sequence[tuple[Batch, PublishResult]],
        producer: Producer,
        before_sending: Callable[[], object] = lambda: None,
    ) -> None:
        """Publish the batches. Their results are filled as it goes, and are true even if it raises."""
        with ExitStack() as stack:
            leases = [stack.enter_context(PublishLease(self._store, batch)) for batch, _ in batches]
            for (batch, result), lease in zip(batches, leases, strict=True):
                redis_batch = RedisBatch(producer)
                unsent = _still_to_send(batch, producer, redis_batch, result)
                gathered = self._make_messages(batch, unsent, producer, redis_batch, lease, result)
                before_sending()
                if gathered and lease.holds:
                    self._send_gathered(batch, gathered, producer, redis_batch, lease, result)

    def _make_messages(
        self,
        batch: Batch,
        runs: list[OutboxRun],
        producer: Producer,
        redis_batch: RedisBatch,
        lease: PublishLease,
        result: PublishResult,
    ) -> list[_Gathered]:
        """Make the runs' messages. Returns those gathered for Redis; any others are published at once."""
        deadline = time.monotonic() + _TIME_BUDGET
        run_producer = RunProducer(self._app, producer, batch, self._store.id, redis_batch.publish)
        messages = Messages(
            self._app, self._store, batch, run_producer, self._in_code, self._prepared, self._scheduler
        )
        gathered: list[_Gathered] = []
        unrecorded = PublishResult()
        with ExitStack() as stack, redis_batch.gathering():
            stack.callback(messages.store_gathered)
            for run in runs:
                # What is gathered is sent only if the lease holds then.
                if not (gathered or lease.holds) or time.monotonic() > deadline:
                    break
                is_made, commands = _publish_one(run, messages, run_producer, result), redis_batch.take()
                if is_made and commands:
                    gathered.append(_Gathered(run, run_producer.destination, commands))
                elif is_made:
                    result.published[run_producer.destination].append(run)
                    if not run_producer.destination.is_sealed:
                        unrecorded.published[run_producer.destination].append(run)
                if run_producer.is_published and isinstance(run_producer.failure, BrokerUnavailable):
                    raise run_producer.failure  # the event that followed the message failed
                if run_producer.has_failed and not run_producer.failure:
                    break  # the broker may have closed the connection, which would put the next run in doubt
                if not commands and sum(map(len, unrecorded.published.values())) >= MOST_UNRECORDED:
                    self._store.write(outbox.record_published, batch, unrecorded)
                    unrecorded = PublishResult()
        return gathered

    def _send_gathered(
        self,
        batch: Batch,
        gathered: list[_Gathered],
        producer: Producer,
        redis_batch: RedisBatch,
        lease: PublishLease,
        result: PublishResult,
    ) -> None:
        """Send the gathered messages to Redis in one transaction."""
        # No claim would stop a copy of a plain message, so Redis keeps a marker of those that it has taken.
        plain = [item.run.seq for item in gathered if not item.destination.is_sealed]
        result.to_look_up.update((item.run.seq, batch.sender) for item in gathered)
        try:
            marker = PublishedMarker(batch.sender, plain, lambda: lease.holds)
            errors = redis_batch.send([item.commands for item in gathered], marker, self.recorded.take())
        except SoftTimeLimitExceeded:
            raise
        except Exception as error:
            raise BrokerUnavailable(describe_error(error)) from error
        if errors is None:
            return
        outage = None
        for position, (run, destination, _) in enumerate(gathered):
            result.to_look_up[run.seq] = None
            if position not in errors:
                result.published[destination].append(run)
            elif is_outage(errors[position], producer.connection):
                outage = errors[position]
            else:
                result.refused[run.id] = refusal(errors[position])
        if outage:
            raise BrokerUnavailable(describe_error(outage))


def publish_sealed(
    app: Celery, store: Store, store_id: str, batch: Batch, producer: Producer, result: PublishResult
) -> None:
    """Publish those runs whose messages are sealed, with no call to the store. The rest is left to beat.

    A copy of such a message does no harm, so neither the lease nor a marker needs keeping.
    """
    run_producer = RunProducer(app, producer, batch, store_id)
    messages = Messages(app, store, batch, run_producer, InCodeEntries(), None, None)
    try:
        for run in batch.runs:
            # A run that may have a sealed copy does not go out plain.
            if _publish_one(run._replace(sent_at=batch.taken_at), messages, run_producer, result):
                result.published[run_producer.destination].append(run)
            elif run_producer.has_failed:
                break
    finally:
        result.refused.clear()
        result.to_send_plain.clear()


def _still_to_send(
    batch: Batch, producer: Producer, redis_batch: RedisBatch, result: PublishResult
) -> list[OutboxRun]:
    """Sort out the runs that an earlier lease may have published without recording it."""
    lapsed = [run for run in batch.runs if run.sender]
    if not lapsed:
        return batch.runs
    arrived: set[int] = set()
    if can_collect_commands(producer):
        try:
            arrived = redis_batch.marked_by({each for run in lapsed for each in run.lapsed_leases})
        except Exception as error:
            raise BrokerUnavailable(describe_error(error)) from error
        result.published[_PLAIN_SOMEWHERE] += [run for run in lapsed if run.seq in arrived]
        result.to_look_up.update((run.seq, None) for run in lapsed)
    else:
        result.unanswered[_PLAIN_SOMEWHERE] += [run for run in lapsed if run.is_too_late]
    return [run for run in batch.runs if run.seq not in arrived and not run.is_too_late]


def _publish_one(
    run: OutboxRun, messages: Messages, run_producer: RunProducer, result: PublishResult
) -> bool:
    """Whether the run's message was made."""
    try:
        messages.send(run)
    except (SoftTimeLimitExceeded, StoreError):
        raise
    except LeaseLost:
        return False
    except Declined as declined:
        result.refused[run.id] = Outcome("skipped", reason=str(declined), final=True)
        return False
    except Exception as error:
        if run_producer.is_published:
            return True
        if isinstance(run_producer.failure, BrokerUnavailable):
            if run_producer.is_in_doubt:
                result.unanswered[run_producer.destination].append(run)
            raise run_producer.failure from error
        if isinstance(run_producer.failure, MayHaveSealedCopy):
            result.to_send_plain.append(run)
        elif isinstance(run_producer.failure, QueueFull):
            result.postponed.append(run)
        else:
            result.refused[run.id] = refusal(error)
        return False
    return True


def refusal(error: Exception) -> Outcome:
    """The ending of a run whose message no broker would ever take."""
    return failure(error, reason="Its message could not be published.", final=True, is_unseen=True)
