"""Stands in for the producer, since only there is a message's real destination known."""

from __future__ import annotations

from typing import Any

from celery import Celery
from kombu import Producer

from celery_tempus.client.broker import TIMEOUT, is_outage
from celery_tempus.client.publishing.routes import is_broadcast, queue_reached
from celery_tempus.model.ticket import HEADER, Ticket
from celery_tempus.store.outbox import Batch, Destination, Parcel

_BOUNDED = {"retry": False, "timeout": TIMEOUT, "confirm_timeout": TIMEOUT}
_UNKNOWN = Destination(None, None, is_tracked=False)


class Watch:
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
        self.callers_headers: dict[str, Any] = {}
        self.broker_error: Exception | None = None
        self.message: tuple[Any, dict[str, Any]] | None = None  # as Celery made it

    def publish(self, body: Any, **options: Any) -> Any:
        if options.get("correlation_id") == self._run.id:
            self.message = body, {**options, "headers": dict(options["headers"])}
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
        headers.update(self.callers_headers)  # a signal's receiver may have put beat's context over them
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
        self.destination = Destination(queue, _storable(options.get("priority")), is_tracked, expires_in)


def _storable(priority: Any) -> int | None:
    """Redis takes any value for a priority."""
    return priority if type(priority) is int and 0 <= priority <= 255 else None
