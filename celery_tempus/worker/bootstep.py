"""Hooks Tempus into a worker as it boots. An app that is not running a worker pays nothing."""

from __future__ import annotations

import logging
import os
import threading
from typing import Any

import celery
from celery import Celery, bootsteps, signals
from celery.exceptions import NotRegistered
from celery.worker import control

from celery_tempus.api import purging
from celery_tempus.celery_hooks import pools, reconnecting, versions
from celery_tempus.context import Context
from celery_tempus.engine.runs import claims
from celery_tempus.errors import TempusError
from celery_tempus.model.outcome import failure
from celery_tempus.model.run_header import HEADER
from celery_tempus.worker import execution, strategy
from celery_tempus.worker.heartbeat_process import HeartbeatProcess
from celery_tempus.worker.reporter import Reporter
from celery_tempus.worker.unsealing import envelope_of

logger = logging.getLogger("celery_tempus")

_CONNECTIONS = 2
_WITHOUT_TEMPUS = (
    "This worker acts as one without Tempus: it claims and reports no run. Its Celery %s lacks %s. "
    "Use Celery %s, with its own consumer class."
)


def install(app: Celery) -> None:
    app.steps["consumer"].add(TempusStep)
    purging.install()


def _active_queues(state: Any) -> list[dict[str, Any]]:
    """Every worker answers this command. The added key tells the leader which of them have Tempus."""
    store = getattr(state.consumer, "tempus_store", None)
    return [{**queue, **({HEADER: store.id} if store else {})} for queue in control.active_queues(state)]


class TempusStep(bootsteps.StartStopStep):  # type: ignore[misc]
    """The bootstep that makes a worker's consumer open, claim and report runs."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        if missing := versions.missing_hooks(consumer):
            logger.error(_WITHOUT_TEMPUS, celery.__version__, ", ".join(missing), versions.SUPPORTED)
            self.enabled = False
            return
        try:
            self._reporter = Reporter(Context.of(consumer.app), consumer)
        except TempusError as error:
            raise SystemExit(f"celery_tempus: {error}") from None
        self._consumer = consumer
        self._deliveries = deliveries = self._reporter.deliveries
        is_embedded = threading.current_thread().name != "MainThread"  # as Celery's test worker is
        if deliveries.is_prefork:  # in other pools, the tasks' own calls share the connections
            deliveries.store.connections.keep_only(_CONNECTIONS)
        if not deliveries.is_prefork and not is_embedded and hasattr(os, "fork"):
            self._reporter.heartbeat.process = HeartbeatProcess(
                self._deliveries.store, self._deliveries.worker_id
            )
        reconnecting.shield(consumer, lambda message: envelope_of(message) is not None)
        consumer.tempus_store = self._deliveries.store
        control.Panel.data["active_queues"] = _active_queues
        self._update_stock_strategies = consumer.update_strategies
        consumer.update_strategies = self._update_strategies
        create_handler = consumer.create_task_handler
        consumer.create_task_handler = lambda: strategy.open_messages(
            create_handler(), consumer, deliveries, self._reporter.heartbeat.received
        )
        self._on_unknown_stock_task = consumer.on_unknown_task
        consumer.on_unknown_task = self._on_unknown_task
        execution.apps_by_worker[self._deliveries.worker_id] = consumer.app
        signals.worker_shutdown.connect(self._on_worker_shutdown)
        pools.after_cold_shutdown(consumer, self._reporter.finish)

    def start(self, consumer: Any) -> None:
        self._reporter.start()

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        self._deliveries.held.attach(hub)

    def stop(self, consumer: Any) -> None:
        self._deliveries.leave_to_the_broker()

    def shutdown(self, consumer: Any) -> None:
        self.stop(consumer)
        self._reporter.stop()

    def _update_strategies(self) -> None:
        consumer = self._consumer
        self._update_stock_strategies()
        for name, task in consumer.app.tasks.items():
            consumer.strategies[name] = strategy.wrap_strategy(
                task, consumer.strategies[name], consumer, self._deliveries
            )

    def _on_unknown_task(self, body: Any, message: Any, error: Exception) -> None:
        """Fail the attempt of a run whose task this worker lacks, as an old one may during a deploy."""
        if (envelope := envelope_of(message)) is None:
            self._on_unknown_stock_task(body, message, error)
            return
        name = message.headers.get("task") or message.payload["task"]
        reason = f"The worker {self._deliveries.worker_name} has no task named {name}."
        # Celery would fail the AsyncResult at once, though another attempt may follow, and log the arguments.
        logger.error("Run %s cannot start. %s", envelope.run_header.run_id, reason)
        policy = envelope.origin and envelope.origin.task_retry_json
        claim_request = self._deliveries.new_claim_request(envelope.run_header, task_retry_json=policy)
        outcome = failure(NotRegistered(name), traceback=None, reason=reason, is_unseen=True)
        self._deliveries.writes.add(claims.refuse, claim_request, outcome)
        message.ack_log_error(logger, self._consumer.connection_errors)
        signals.task_unknown.send(
            sender=self._consumer, message=message, exc=error, name=name, id=envelope.run_header.run_id
        )

    def _on_worker_shutdown(self, **_: Any) -> None:
        self._reporter.finish()
