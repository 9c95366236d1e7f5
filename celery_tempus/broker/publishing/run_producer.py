"""Stands in for the producer, since only there is a message's real destination known."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any

from celery import Celery
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu import Producer

from celery_tempus import tracing
from celery_tempus.broker import sealing
from celery_tempus.broker.connection import TIMEOUT
from celery_tempus.broker.error_kinds import is_outage, is_queue_full, may_have_arrived
from celery_tempus.broker.publishing.argument_text import hide_secrets
from celery_tempus.broker.publishing.routes import is_broadcast, queue_reached
from celery_tempus.engine.cluster.queues import Tracking
from celery_tempus.engine.limits.run_limits import own_limits
from celery_tempus.engine.runs.outbox import Batch, Destination, OutboxRun
from celery_tempus.errors import BrokerUnavailable
from celery_tempus.model.call import SerializedBody
from celery_tempus.model.run_header import HEADER, ORIGIN_HEADER, Origin, RunHeader
from celery_tempus.model.text import describe_error

_BOUNDED = {"retry": False, "timeout": TIMEOUT}  # which also bounds the wait for RabbitMQ's confirm
_UNKNOWN = Destination(None, None, is_sealed=False)


class MayHaveSealedCopy(Exception):
    """The run is to go out plain, but a sealed message of it could still be claimed."""


class QueueFull(Exception):
    """The broker is up and has refused this message for now."""


def destination_of(
    app: Celery, run: OutboxRun, options: Mapping[str, Any], tracking: Tracking
) -> Destination:
    """Where a message with these options goes, and whether it is sealed."""
    queue = queue_reached(options)
    if is_broadcast(app, options):
        return Destination(queue, None, is_sealed=False, is_broadcast=True)
    # Whoever consumes a TempusTask has Tempus, unless a worker without it has been seen there.
    is_tracked = queue is not None and (
        queue not in tracking.foreign if run.triggered_by == "call" else tracking.covers(queue)
    )
    priority = options.get("priority")  # Redis takes any value for it
    return Destination(
        queue,
        priority if type(priority) is int and 0 <= priority <= 255 else None,
        is_sealed=(queue is not None)
        if run.always_sealed
        else is_tracked and run.plain_attempt != run.attempt,
        expires_in=None if run.expires_at else options.get("expiration"),  # from the task, or its route
    )


def _is_past(moment: str) -> bool:
    return bool(maybe_make_aware(maybe_iso8601(moment)) <= datetime.now(timezone.utc))


class RunProducer:
    """Adds our headers to a run's message, seals it where its queue is tracked, and publishes it."""

    def __init__(
        self,
        app: Celery,
        producer: Producer,
        batch: Batch,
        store_id: str,
        send: Callable[[Any, dict[str, Any]], Any] | None = None,
    ) -> None:
        self._send = send or (lambda body, options: producer.publish(body, **options))
        self.connection = producer.connection
        self._app = app
        self._producer = producer
        self._batch = batch
        self._store_id = store_id
        self._declared: list[Any] = []
        self._declared_for_good = vars(producer).setdefault("tempus_declared", [])  # as its connection lasts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._producer, name)

    def expect(self, run: OutboxRun, task_retry_json: str | None) -> None:
        """Begin with the next run."""
        self._run = run
        self._task_retry_json = task_retry_json
        self.destination = _UNKNOWN
        self.callers_headers: dict[str, Any] = {}
        self.stored_body: SerializedBody | None = None  # which takes the place of the one that Celery makes
        self.eta: str | None = None  # which it has waited for as a row
        self.message: tuple[Any, dict[str, Any]] | None = None  # as Celery made it
        self.is_published = False
        self.has_failed = False
        self.is_in_doubt = False
        # Celery wraps errors in kombu's, so the one that counts is kept here.
        self.failure: BrokerUnavailable | QueueFull | MayHaveSealedCopy | None = None

    def publish(self, body: Any, **options: Any) -> Any:
        is_the_run = options.get("correlation_id") == self._run.id  # and not an event about it
        if is_the_run:
            self.message = body, {**options, "headers": dict(options["headers"])}
        if not isinstance(body, bytes):  # as a stored message is, whose secrets are hidden already
            hide_secrets(options["headers"], body, self._app)
        if is_the_run and (stored := self.stored_body):
            body = base64.b64decode(stored.base64)
            options.update(content_type=stored.content_type, content_encoding=stored.content_encoding)
        if is_the_run:
            body, options = self._stamped(body, options)
        is_on_its_way = False
        try:
            self._declare(options.get("declare") or ())
            is_on_its_way = is_the_run
            result = self._send(body, {**options, **_BOUNDED, "declare": []})
        except Exception as error:
            self.has_failed = True
            if is_queue_full(error):
                self.failure = QueueFull(describe_error(error))
            elif is_outage(error, self.connection):
                self.failure = BrokerUnavailable(describe_error(error))
                self.is_in_doubt = is_on_its_way and may_have_arrived(error)
            raise
        self.is_published |= is_the_run
        return result

    def _declare(self, entities: Any) -> None:
        # kombu copies a queue for every message, only to find that it has declared it.
        for entity in entities:
            declared = self._declared_for_good if entity.can_cache_declaration else self._declared
            if entity not in declared:
                self._producer.maybe_declare(entity)
                declared[:] = [entity, *declared[:10]]

    def _stamped(self, body: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        run, headers = self._run, options["headers"]
        headers.update(self.callers_headers)  # a signal's receiver may have put beat's context over them
        if run.trace_json:
            tracing.continue_in(headers, run.trace_json)
        for name in sealing.OUR_HEADERS:
            headers.pop(name, None)  # copied from another message
        self.destination = destination = destination_of(self._app, run, options, self._batch.tracking)
        if not destination.is_sealed and run.always_sealed:
            raise ValueError(
                "a step or a limited run needs one known queue, and its route is a broadcast or names none"
            )
        if not destination.is_sealed and run.may_have_sealed_copy:
            self.failure = MayHaveSealedCopy()
            raise self.failure
        if destination.is_broadcast:
            return body, options  # it is meant to run on every worker, so none may claim it
        headers[HEADER] = RunHeader(self._store_id, run.id, run.attempt, destination.queue or "").as_header()
        headers[ORIGIN_HEADER] = self._origin(headers.get("expires")).as_header()
        if destination.is_sealed:
            # The claim judges the deadline. A worker would remember the id as revoked, retries included.
            headers["expires"] = None
            options.pop("expiration", None)
            return sealing.seal(body, options)
        if self.eta and "eta" in headers and _is_past(self.eta):  # or a worker would wait for it again
            headers["eta"] = self.eta
        if run.expires_at and "expires" in headers:
            headers["expires"] = run.expires_at.isoformat()  # Celery counted from this machine's clock
        return body, options

    def _origin(self, expires: str | None) -> Origin:
        run = self._run
        return Origin(
            published_at=self._batch.taken_at,
            planned_at=run.planned_at,
            instant=run.instant,
            expires_at=run.expires_at,
            trigger=run.triggered_by,
            job=run.job,
            lock_key=run.lock_key,
            parent_id=run.parent_id,
            task_retry_json=self._task_retry_json,
            eta=self.eta,
            expires=run.expires_at.isoformat() if run.expires_at else expires,
            limits=own_limits(run.call_json),
        )
