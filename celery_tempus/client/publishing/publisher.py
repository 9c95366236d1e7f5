"""Publishes a batch of runs through Celery, so that routing, signals and a task's `apply_async` all apply."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from celery import Task
from celery.exceptions import SoftTimeLimitExceeded
from kombu import Producer

from celery_tempus.client.beat_entries import CodeEntry
from celery_tempus.client.broker import is_outage
from celery_tempus.client.context import Context
from celery_tempus.client.publishing.buffer import Buffer, Command, Note
from celery_tempus.client.publishing.draft import Draft
from celery_tempus.client.publishing.lease import Lease
from celery_tempus.client.publishing.options import options_for
from celery_tempus.client.publishing.stencil import Stencil, can_repeat
from celery_tempus.client.publishing.watch import Watch
from celery_tempus.client.signatures import known_task
from celery_tempus.errors import BrokerUnavailable
from celery_tempus.model.call import EVALUATED, open_call
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.text import describe_error
from celery_tempus.model.ticket import HEADER
from celery_tempus.store.outbox import Batch, Destination, Parcel, Receipt

_TIME_BUDGET = 0.3  # then the rest goes back, so that what has fallen due since can overtake it
_NOTES_KEPT = 4  # more than can be unsettled at once


class _Gathered(NamedTuple):
    run: Parcel
    destination: Destination
    commands: list[Command]


class Publisher:
    def __init__(
        self, context: Context, in_code: Mapping[str, CodeEntry] | None = None, draft: Draft | None = None
    ) -> None:
        """A `draft` is the message of the one run that there will be."""
        self._draft = draft
        self._app = context.app
        self._store = context.store
        self._in_code = in_code or {}
        self._notes: deque[str] = deque()

    def publish(self, batch: Batch, producer: Producer, receipt: Receipt) -> None:
        self.publish_all([(batch, receipt)], producer)

    def publish_all(
        self,
        batches: Sequence[tuple[Batch, Receipt]],
        producer: Producer,
        before_sending: Callable[[], object] = lambda: None,
    ) -> None:
        """Fills the receipts as it goes, so that they are true even when BrokerUnavailable is raised."""
        with ExitStack() as stack:
            leases = [stack.enter_context(Lease(self._store, batch)) for batch, _ in batches]
            for (batch, receipt), lease in zip(batches, leases, strict=True):
                buffer = Buffer(producer)
                gathered = self._make_messages(batch, producer, buffer, lease, receipt)
                before_sending()
                if gathered and lease.holds:
                    self._send_gathered(batch, gathered, producer, buffer, receipt)

    def _make_messages(
        self, batch: Batch, producer: Producer, buffer: Buffer, lease: Lease, receipt: Receipt
    ) -> list[_Gathered]:
        """Those that the buffer does not gather are published at once."""
        deadline = time.monotonic() + _TIME_BUDGET
        watch = Watch(self._app, producer, batch, self._store.id)
        self._stencils: dict[Any, Stencil | None] = {}
        gathered = []
        with buffer.gathering():
            for run in batch.runs:
                if not lease.holds or time.monotonic() > deadline:
                    break
                is_made, commands = self._publish_one(run, batch, watch, receipt), buffer.take()
                if is_made and commands:
                    gathered.append(_Gathered(run, watch.destination, commands))
                elif is_made:
                    receipt.published[watch.destination].append(run)
        return gathered

    def _send_gathered(
        self, batch: Batch, gathered: list[_Gathered], producer: Producer, buffer: Buffer, receipt: Receipt
    ) -> None:
        # Where no claim would stop a copy, Redis keeps a note of what it has taken.
        noted = [item.run.seq for item in gathered if not item.destination.is_tracked]
        stale = [self._notes.popleft() for _ in range(len(self._notes) - _NOTES_KEPT)]
        self._notes += [batch.sender] if noted else []
        try:
            arrived = buffer.noted_by({item.run.sender for item in gathered if item.run.sender})
            messages = [[] if item.run.seq in arrived else item.commands for item in gathered]
            receipt.is_in_doubt = True
            errors = buffer.send(messages, Note(batch.sender, noted), stale)
        except SoftTimeLimitExceeded:
            raise
        except Exception as error:
            raise BrokerUnavailable(describe_error(error)) from error
        receipt.is_in_doubt = False
        outage = None
        for position, (run, destination, _) in enumerate(gathered):
            if position not in errors:
                receipt.published[destination].append(run)
            elif is_outage(errors[position], producer.connection):
                outage = errors[position]
            else:
                receipt.refused[run.id] = _refusal(errors[position])
        if outage:
            raise BrokerUnavailable(describe_error(outage))

    def _publish_one(self, run: Parcel, batch: Batch, watch: Watch, receipt: Receipt) -> bool:
        watch.expect(run)
        try:
            self._send(run, batch, watch)
        except SoftTimeLimitExceeded:
            raise
        except Exception as error:
            if watch.broker_error:
                raise BrokerUnavailable(describe_error(watch.broker_error)) from error
            receipt.refused[run.id] = _refusal(error)
            return False
        return True

    def _send(self, run: Parcel, batch: Batch, watch: Watch) -> None:
        if self._draft:
            for body, made in self._draft.messages:
                watch.publish(body, **made)
            return
        # The arguments are read anew, since a task's `apply_async` or a signal's receiver may change them.
        call, args, kwargs, options = open_call(run.call_json)
        # What a message depends on, apart from its run's id and arguments.
        shape = (call.task, call.queue, call.priority, call.timeout, run.triggered_by)
        is_plain = not (options or run.in_code or run.expires_at) and run.attempt == 1
        if is_plain and (stencil := self._stencils.get(shape)):
            body, made = stencil.fill(run.id, args, kwargs)
            watch.publish(body, **made)
            return
        entry = self._in_code.get(run.job) if run.job and run.in_code else None
        is_evaluated = options.pop(EVALUATED, False)
        if entry and entry.call:
            options = {**entry.call[2], **options}
            if not is_evaluated:
                passed_result = args[:1] if run.triggered_by == "link" else []
                args, kwargs = entry.evaluate_arguments()
                args = [*passed_result, *args]
        if run.triggered_by in ("call", "replay"):
            watch.callers_headers = options.get("headers") or {}
        task = known_task(self._app, call.task)
        options = options_for(run, call, options, task, batch.taken_at)
        options["headers"][HEADER] = watch.ticket.as_header()  # for an `apply_async` that drops our producer
        if task is None:
            self._app.send_task(call.task, args, kwargs, producer=watch, **options)
        elif run.triggered_by == "call":
            Task.apply_async(task, args, kwargs, producer=watch, **options)  # its own has already run
        else:
            task.apply_async(args, kwargs, producer=watch, **options)
        if is_plain and shape not in self._stencils and len(batch.runs) > 1 and watch.message:
            is_repeatable = can_repeat(self._app, task, watch.message[1])
            self._stencils[shape] = Stencil(self._app, task, *watch.message) if is_repeatable else None


def _refusal(error: Exception) -> Outcome:
    return failure(error, reason="Its message could not be published.", final=True, is_unseen=True)
