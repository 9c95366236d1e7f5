"""Sends a run's messages through `execute_run`, and every other message the way Celery always does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from celery import Task
from celery.exceptions import InvalidTaskError
from celery.utils.log import get_logger
from celery.worker import state
from kombu.exceptions import ContentDisallowed, DecodeError
from kombu.serialization import registry

from celery_tempus.db.store import Store
from celery_tempus.engine.runs import claims
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.engine.runs.missing_rows import LostRow
from celery_tempus.model.limit_keys import TaskLimits
from celery_tempus.model.message import TaskMessage
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.retry import policy_json
from celery_tempus.model.run_header import RunHeader
from celery_tempus.model.text import as_name
from celery_tempus.worker import execution, masking
from celery_tempus.worker.answers import Claim
from celery_tempus.worker.delivery import Delivery
from celery_tempus.worker.delivery_registry import DeliveryRegistry
from celery_tempus.worker.store_writes import answer_for_other_store
from celery_tempus.worker.unsealing import Envelope, envelope_of, opened

logger = get_logger("celery_tempus")

Handler = Callable[..., Any]


class TaskOptions:
    """What a claim needs to know of a task."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._retry_json = policy_json(task)
        self._limits = TaskLimits.of(task)

    def for_claim(self, request: Any) -> dict[str, Any]:
        lock_for = getattr(self._task, "lock_for", None)
        try:
            lock = lock_for(request.args, request.kwargs) if lock_for else None
        except Exception:
            lock = as_name(f"task:{self._task.name}")  # wider than need be, rather than no lock
        return {
            "task_retry_json": self._retry_json,
            "acks_late": bool(self._task.acks_late),
            "task_lock": lock,
            "task_limits": self._limits,
        }


def claim_for(store: Store, claim_request: ClaimRequest, envelope: Envelope, message: Any) -> Claim:
    def lost_row() -> LostRow | None:
        if envelope.origin is None:
            return None
        call = TaskMessage.read(message.payload, message.headers, registry.type_to_name[message.content_type])
        return LostRow(envelope.origin, call, store.settings.keep_runs)

    is_limited = claim_request.task_limits.limits_json is not None
    return Claim(claim_request, envelope.needs_claim or is_limited, lost_row)


def open_messages(
    stock: Handler, consumer: Any, deliveries: DeliveryRegistry, received: Counter[Any]
) -> Handler:
    """Wrap the consumer's handler of all messages, so that it gets runs' messages as Celery made them.

    It counts every message in `received`, by queue and priority.
    """

    def handle(sealed: Any) -> Any:
        try:
            message = opened(sealed)
        except ValueError as error:
            task_id = str((sealed.headers or {}).get("id") or sealed.properties.get("correlation_id"))
            logger.error("The sealed message %r is dropped, because %s.", task_id[:200], error)
            return sealed.ack_log_error(logger, consumer.connection_errors)
        envelope = envelope_of(message)
        if queue := envelope.run_header.queue if envelope else _queue_of(message):
            received[queue, message.properties.get("priority")] += 1
        if envelope and deliveries.store.id not in ("", envelope.run_header.store_id):
            if answer_for_other_store(envelope.run_header, deliveries.store) == "drop":
                return message.ack_log_error(logger, consumer.connection_errors)
            del message.tempus_envelope
        return stock(message)

    return handle


def _queue_of(message: Any) -> str | None:
    """Known only for a message without an exchange, whose routing key is its queue."""
    route = message.delivery_info or {}
    return None if route.get("exchange") else route.get("routing_key")


def wrap_strategy(task: Task, stock: Handler, consumer: Any, deliveries: DeliveryRegistry) -> Handler:
    """Wrap a task's strategy, so that its runs enter the pool through `execute_run`."""
    tracking_strategy = cache(
        lambda: task.start_strategy(consumer.app, _Consumer(consumer, deliveries, task))
    )

    def handle(message: Any, body: Any, ack: Any, *rest: Any, **options: Any) -> Any:
        if (envelope := envelope_of(message)) is None:
            return stock(message, body, ack, *rest, **options)
        run_header = envelope.run_header
        if task.Strategy != Task.Strategy:
            # It would not pass `execute_run`, so it may only run from a message that is never sent again.
            deliveries.writes.add(claims.leave_to_own_strategy, deliveries.new_claim_request(run_header))
            if run_header.is_sealed:
                return ack(logger, consumer.connection_errors)
            return stock(message, body, ack, *rest, **options)
        if _is_already_here(run_header):
            # In the pool, a second copy would take the first one's place in Celery's table of requests.
            return ack(logger, consumer.connection_errors)
        if run_header.store_id == deliveries.store.id and not deliveries.is_cut_off:
            message.headers["expires"] = None  # the claim judges the deadline

        def acknowledge(*arguments: Any) -> Any:
            _end_if_dropped(deliveries, envelope, message)
            return ack(*arguments)

        try:
            return tracking_strategy()(message, body, acknowledge, *rest, **options)
        except (InvalidTaskError, ContentDisallowed, DecodeError) as error:
            outcome = failure(error, reason="The worker could not read its message.", final=True)
            deliveries.writes.add(claims.refuse, deliveries.new_claim_request(run_header), outcome)
            raise

    return handle


def _end_if_dropped(deliveries: DeliveryRegistry, envelope: Envelope, message: Any) -> None:
    """End a run whose message Celery acknowledges before its claim: it is revoked, or has expired."""
    delivery = envelope.delivery
    reason = "It was revoked, or expired." if message.headers.get("expires") else "It was revoked."
    outcome = Outcome("cancelled", reason=reason)
    if delivery is None:
        deliveries.writes.add(claims.refuse, deliveries.new_claim_request(envelope.run_header), outcome)
    elif delivery.claim.verdict == "wait":
        deliveries.remove(delivery, claims.refuse, outcome)


def _is_already_here(run_header: RunHeader) -> bool:
    request = state.requests.get(run_header.run_id)
    here = request and envelope_of(request.message)
    return bool(
        here
        and here.run_header == run_header
        and not (here.delivery and here.delivery.claim.verdict == "drop")
    )


class _StandIn:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Consumer(_StandIn):
    """What Celery's own strategy is given, so that its requests enter the pool through `execute_run`."""

    def __init__(self, consumer: Any, deliveries: DeliveryRegistry, task: Task) -> None:
        super().__init__(consumer)
        self.event_dispatcher = consumer.event_dispatcher and _Events(consumer.event_dispatcher)
        self.pool = _Pool(consumer.pool, deliveries, task, consumer.event_dispatcher)


class _Events(_StandIn):
    def send(self, kind: str, **fields: Any) -> None:
        if kind not in ("task-received", "task-started"):  # `execute_run` sends these for the copy that wins
            self._real.send(kind, **masking.hide_secrets(fields))


class _Pool(_StandIn):
    def __init__(self, pool: Any, deliveries: DeliveryRegistry, task: Task, events: Any) -> None:
        super().__init__(pool)
        self._deliveries = deliveries
        self._task = task
        self._events = events
        self._traits = TaskOptions(task)

    def apply_async(self, tracer: Handler, args: tuple[Any, ...], **options: Any) -> Any:
        request = options["callback"].__self__
        envelope, deliveries = envelope_of(request.message), self._deliveries
        assert envelope is not None
        if envelope.delivery is None:  # or it has been held, and is offered again
            about_task = self._traits.for_claim(request)
            time_limit = options["timeout"] or options["soft_timeout"]
            claim_request = deliveries.new_claim_request(
                envelope.run_header, time_limit=time_limit, **envelope.about_run, **about_task
            )
            claim = claim_for(deliveries.store, claim_request, envelope, request.message)
            envelope.delivery = Delivery(deliveries, claim, request, self._real)
            deliveries.add(envelope.delivery)
        delivery = envelope.delivery
        delivery.claim.is_offered = True
        options.update(
            accept_callback=delivery.on_accepted,
            callback=delivery.on_result,
            error_callback=delivery.on_error,
            timeout_callback=delivery.on_timeout,
        )
        if envelope.origin:
            envelope.origin.restore_times(request.request_dict)
        received = self._received_event(request)
        target = partial(
            execution.execute_run, tracer, deliveries.calls_for_pool, delivery.claim.claim_request, received
        )
        return self._real.apply_async(target, args=args, **options)

    def _received_event(self, request: Any) -> dict[str, Any] | None:
        events = self._events
        if not (
            events and events.enabled and self._task.send_events and "task" in (events.groups or ["task"])
        ):
            return None
        return {
            "uuid": request.id,
            "name": request.name,
            "args": request.argsrepr,
            "kwargs": request.kwargsrepr,
            "root_id": request.root_id,
            "parent_id": request.parent_id,
            "retries": request.request_dict.get("retries", 0),
            "eta": request.eta and request.eta.isoformat(),
            "expires": None,
        }
