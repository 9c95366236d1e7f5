"""Publishes a batch of runs through Celery, so that routing, signals and a task's `apply_async` all apply."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from celery import Celery, Task
from kombu import Producer

from celery_tempus.client.beat_entries import CodeEntry
from celery_tempus.client.broker import TIMEOUT, is_outage
from celery_tempus.client.buffer import Buffer, Command
from celery_tempus.client.context import Context
from celery_tempus.client.lease import Lease
from celery_tempus.client.routes import is_broadcast, queue_reached
from celery_tempus.client.signatures import known_task
from celery_tempus.errors import BrokerUnavailable
from celery_tempus.model import codec
from celery_tempus.model.call import Call, peek_at_call
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.text import describe_error
from celery_tempus.model.ticket import HEADER, Ticket
from celery_tempus.store.outbox import Batch, Destination, Parcel, Receipt

_TIME_BUDGET = 0.3  # then the rest goes back, so that what has fallen due since can overtake it
_BOUNDED = {"retry": False, "timeout": TIMEOUT, "confirm_timeout": TIMEOUT}
_UNKNOWN = Destination(None, None, is_tracked=False)


class _Watch:
    """Stands in for the producer, since only there is a message's real destination known."""

    def __init__(self, app: Celery, producer: Producer, batch: Batch, store_id: str) -> None:
        self.connection = producer.connection
        self._app = app
        self._producer = producer
        self._batch = batch
        self._store_id = store_id
        self._declared: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def expect(self, run: Parcel) -> None:
        self._run = run
        self.ticket = Ticket(self._store_id, run.id, run.attempt)
        self.destination = _UNKNOWN
        self.broker_error: Exception | None = None

    def publish(self, body: Any, **options: Any) -> Any:
        if options.get("correlation_id") == self._run.id:
            self._stamp(options)
        # kombu copies a queue for every message, only to find that it has declared it.
        declare = [entity for entity in options.get("declare") or () if entity not in self._declared]
        try:
            result = self._producer.publish(body, **{**options, **_BOUNDED, "declare": declare})
        except Exception as error:
            if is_outage(error, self.connection):
                self.broker_error = error
            raise
        self._declared = [*declare, *self._declared[:10]] if declare else self._declared
        return result

    def _stamp(self, options: dict[str, Any]) -> None:
        run, headers = self._run, options["headers"]
        queue = queue_reached(options)
        if is_broadcast(self._app, options):
            # A broadcast is meant to run on every worker, so none may claim it.
            headers.pop(HEADER, None)
            self.destination = Destination(queue, None, is_tracked=False)
            return
        tracking = self._batch.tracking
        # Whoever consumes a TempusTask has Tempus, unless a worker without it has been seen there.
        is_tracked = queue is not None and (
            queue not in tracking.foreign if run.triggered_by == "call" else tracking.covers(queue)
        )
        expires_in = None if run.expires_at else options.get("expiration")  # from the task, or its route
        if is_tracked:
            # The claim judges the deadline. A worker would remember the id as revoked, retries included.
            headers["expires"] = None
            options.pop("expiration", None)
        elif run.expires_at and "expires" in headers:
            headers["expires"] = run.expires_at.isoformat()  # Celery counted from this machine's clock
        headers[HEADER] = Ticket(self._store_id, run.id, run.attempt, queue or "").as_header()
        self.destination = Destination(queue, options.get("priority"), is_tracked, expires_in)


class Publisher:
    def __init__(self, context: Context, in_code: Mapping[str, CodeEntry] | None = None) -> None:
        self._app = context.app
        self._store = context.store
        self._in_code = in_code or {}

    def publish(
        self,
        batch: Batch,
        producer: Producer,
        receipt: Receipt,
        before_sending: Callable[[], object] = lambda: None,
    ) -> None:
        """Fills the receipt as it goes, so that it is true even when BrokerUnavailable is raised."""
        deadline = time.monotonic() + _TIME_BUDGET
        watch, buffer = _Watch(self._app, producer, batch, self._store.id), Buffer(producer)
        gathered: list[tuple[Parcel, Destination, list[Command]]] = []
        with Lease(self._store, batch) as lease:
            with buffer.gathering():
                for run in batch.runs:
                    if not lease.holds or time.monotonic() > deadline:
                        break
                    is_made, commands = self._publish_one(run, batch, watch, receipt), buffer.take()
                    if is_made and commands:
                        gathered.append((run, watch.destination, commands))
                    elif is_made:
                        receipt.published[watch.destination].append(run)
            before_sending()
            if gathered and lease.holds:
                _send_gathered(buffer, gathered, producer, receipt)

    def _publish_one(self, run: Parcel, batch: Batch, watch: _Watch, receipt: Receipt) -> bool:
        watch.expect(run)
        try:
            self._send(run, batch, watch)
        except Exception as error:
            if watch.broker_error:
                raise BrokerUnavailable(describe_error(watch.broker_error)) from error
            receipt.refused[run.id] = _refusal(error)
            return False
        return True

    def _send(self, run: Parcel, batch: Batch, watch: _Watch) -> None:
        call = peek_at_call(run.call_json)
        args, kwargs, options = [], {}, {}
        if call.args or call.kwargs or call.options:
            own = codec.decode(run.call_json)  # a task's `apply_async` or a signal's receiver may change them
            args, kwargs, options = own.get("args", []), own.get("kwargs", {}), own.get("options", {})
        entry = self._in_code.get(run.job) if run.job and run.in_code else None
        if entry and entry.call:
            args, kwargs, options = entry.evaluate_call()
            passed_result = call.args[:1] if run.triggered_by == "link" else []
            args, options = [*passed_result, *args], {**options, **call.options}
        task = known_task(self._app, call.task)
        options = _options(run, call, options, task, batch)
        options["headers"][HEADER] = watch.ticket.as_header()  # for an `apply_async` that drops our producer
        if task is None:
            self._app.send_task(call.task, args, kwargs, producer=watch, **options)
        elif run.triggered_by == "call":
            Task.apply_async(task, args, kwargs, producer=watch, **options)  # its own has already run
        else:
            task.apply_async(args, kwargs, producer=watch, **options)


def _refusal(error: Exception) -> Outcome:
    return failure(error, reason="Its message could not be published.", final=True, is_unseen=True)


def _send_gathered(
    buffer: Buffer,
    gathered: list[tuple[Parcel, Destination, list[Command]]],
    producer: Producer,
    receipt: Receipt,
) -> None:
    try:
        errors = buffer.send([commands for _, _, commands in gathered])
    except Exception as error:
        raise BrokerUnavailable(describe_error(error)) from error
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


def _options(
    run: Parcel, call: Call, given: dict[str, Any], task: Task | None, batch: Batch
) -> dict[str, Any]:
    options = {"task_id": run.id, "add_to_parent": False, **given}
    if not (run.from_beat_schedule and run.attempt == 1):
        options.pop("countdown", None)  # it has been waited for as a row
    if call.queue:
        options["queue"] = call.queue
    if call.priority is not None:
        options["priority"] = call.priority
    if run.expires_at:
        options["expires"] = (run.expires_at - batch.taken_at).total_seconds()
    if call.timeout:
        # The soft limit comes first, so that the task can clean up. The hard one is for those that will not.
        seconds = call.timeout.total_seconds()
        options.update(soft_time_limit=seconds, time_limit=seconds + min(max(seconds / 10, 1), 30))
    if run.attempt > 1:
        options["retries"] = run.attempt - 1
    # Sending as if the result were ignored keeps us off the result backend. The header tells the worker.
    ignore_result = options.get("ignore_result", getattr(task, "ignore_result", None))
    options["ignore_result"] = True
    options["headers"] = {**(options.get("headers") or {}), "ignore_result": ignore_result}
    if run.triggered_by == "schedule":
        options["headers"]["celery_beat_task"] = True
    return options
