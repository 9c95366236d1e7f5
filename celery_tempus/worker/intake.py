"""Sends a run's messages through the gate, and every other message the way Celery always does."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from celery import Task
from celery.exceptions import InvalidTaskError
from celery.utils.log import get_logger
from celery.worker import state
from kombu.exceptions import ContentDisallowed, DecodeError

from celery_tempus.model import codec
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.retry import Retry
from celery_tempus.model.text import as_name
from celery_tempus.model.ticket import HEADER, Ticket, read_ticket
from celery_tempus.store import claims
from celery_tempus.store.claims import Claimant
from celery_tempus.worker import gate
from celery_tempus.worker.delivery import Delivery
from celery_tempus.worker.reporter import Reporter

logger = get_logger("celery_tempus")

Handler = Callable[..., Any]


def ticket_of(message: Any) -> Ticket | None:
    headers = message.headers or {}
    return read_ticket(headers, headers.get("id") or message.properties.get("correlation_id"))


def claimant_for(reporter: Reporter, ticket: Ticket, **about_task: Any) -> Claimant:
    return Claimant(ticket, uuid.uuid4().hex, reporter.worker_id, reporter.name, **about_task)


class Traits:
    """What a claim needs to know of a task."""

    def __init__(self, task: Task) -> None:
        self._task = task
        policy = getattr(task, "retry_policy", None)
        self._retry_json = codec.encode(policy.to_data()) if isinstance(policy, Retry) else None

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
        }


def sort_messages(task: Task, stock: Handler, consumer: Any, reporter: Reporter) -> Handler:
    gated = cache(lambda: task.start_strategy(consumer.app, _Consumer(consumer, reporter, task)))

    def handle(message: Any, body: Any, ack: Any, *rest: Any, **options: Any) -> Any:
        route = message.delivery_info or {}
        if not route.get("exchange"):  # then its routing key is its queue
            reporter.presence.received[route.get("routing_key", ""), message.properties.get("priority")] += 1
        if HEADER not in (message.headers or ()) or (ticket := ticket_of(message)) is None:
            return stock(message, body, ack, *rest, **options)
        if task.Strategy != Task.Strategy:
            outcome = Outcome("sent", reason="Its task has a strategy of its own, which does not report.")
            reporter.owe(claims.refuse, claimant_for(reporter, ticket), outcome)
            return stock(message, body, ack, *rest, **options)
        if _is_already_here(ticket):
            # In the pool, a second copy would take the first one's place in Celery's table of requests.
            return ack(logger, consumer.connection_errors)
        if ticket.store_id == reporter.store.id:
            message.headers["expires"] = None  # the claim judges the deadline
        try:
            return gated()(message, body, ack, *rest, **options)
        except (InvalidTaskError, ContentDisallowed, DecodeError) as error:
            outcome = failure(error, reason="The worker could not read its message.", final=True)
            reporter.owe(claims.refuse, claimant_for(reporter, ticket), outcome)
            raise

    return handle


def _is_already_here(ticket: Ticket) -> bool:
    request = state.requests.get(ticket.run_id)
    here = request and ticket_of(request.message)
    return bool(here and here.attempt == ticket.attempt)


class _StandIn:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Consumer(_StandIn):
    """What Celery's own strategy is given, so that its requests enter the pool through the gate."""

    def __init__(self, consumer: Any, reporter: Reporter, task: Task) -> None:
        super().__init__(consumer)
        self.event_dispatcher = consumer.event_dispatcher and _Events(consumer.event_dispatcher)
        self.pool = _Pool(consumer.pool, reporter, task, consumer.event_dispatcher)


class _Events(_StandIn):
    def send(self, kind: str, **fields: Any) -> None:
        if kind not in ("task-received", "task-started"):  # the gate sends these for the copy that wins
            self._real.send(kind, **fields)


class _Pool(_StandIn):
    def __init__(self, pool: Any, reporter: Reporter, task: Task, events: Any) -> None:
        super().__init__(pool)
        self._reporter = reporter
        self._task = task
        self._events = events
        self._traits = Traits(task)

    def apply_async(self, tracer: Handler, args: tuple[Any, ...], **options: Any) -> Any:
        request = options["callback"].__self__
        ticket = ticket_of(request.message)
        assert ticket is not None
        claimant = claimant_for(
            self._reporter,
            ticket,
            time_limit=options["timeout"] or options["soft_timeout"],
            **self._traits.for_claim(request),
        )
        delivery = Delivery(self._reporter, claimant, request, self._real)
        self._reporter.remember(delivery)
        options.update(
            accept_callback=delivery.on_accepted,
            callback=delivery.on_result,
            error_callback=delivery.on_error,
            timeout_callback=delivery.on_timeout,
        )
        target = partial(gate.pass_through, tracer, claimant, self._received_event(request))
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
