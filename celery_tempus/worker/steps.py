"""Hooks Tempus into a worker as it boots. An app that is not running a worker pays nothing."""

from __future__ import annotations

import os
import threading
from typing import Any

from celery import Celery, bootsteps, signals
from celery.concurrency.prefork import TaskPool as PreforkPool
from celery.exceptions import NotRegistered
from celery.worker import control

from celery_tempus.client.context import Context
from celery_tempus.errors import TempusError
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.ticket import HEADER, read_ticket
from celery_tempus.store import claims
from celery_tempus.worker import gate, intake, reconnecting
from celery_tempus.worker.keeper import Keeper
from celery_tempus.worker.reporter import Reporter


def install(app: Celery) -> None:
    app.steps["consumer"].add(TempusStep)


def _active_queues(state: Any) -> list[dict[str, Any]]:
    """Every worker answers this command. The added key tells the leader which of them have Tempus."""
    store = getattr(state.consumer, "tempus_store", None)
    return [{**queue, **({HEADER: store.id} if store else {})} for queue in control.active_queues(state)]


class TempusStep(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        try:
            self._reporter = Reporter(Context.of(consumer.app), consumer.hostname)
        except TempusError as error:
            raise SystemExit(f"celery_tempus: {error}") from None
        self._consumer = consumer
        shares_its_process = not isinstance(consumer.pool, PreforkPool)
        is_embedded = threading.current_thread().name != "MainThread"  # as Celery's test worker is
        if shares_its_process and not is_embedded and hasattr(os, "fork"):
            self._reporter.presence.keeper = Keeper(self._reporter.store, self._reporter.worker_id)
        reconnecting.shield(consumer)
        consumer.tempus_store = self._reporter.store
        control.Panel.data["active_queues"] = _active_queues
        self._update_stock_strategies = consumer.update_strategies
        consumer.update_strategies = self._update_strategies
        gate.apps_by_worker[self._reporter.worker_id] = consumer.app
        signals.task_revoked.connect(self._on_revoked)
        signals.task_unknown.connect(self._on_unknown)
        signals.worker_shutdown.connect(self._on_worker_shutdown)

    def start(self, consumer: Any) -> None:
        self._reporter.start(consumer)

    def shutdown(self, consumer: Any) -> None:
        self._reporter.stop()

    def _update_strategies(self) -> None:
        consumer = self._consumer
        self._update_stock_strategies()
        for name, task in consumer.app.tasks.items():
            consumer.strategies[name] = intake.sort_messages(
                task, consumer.strategies[name], consumer, self._reporter
            )

    def _on_revoked(self, request: Any, terminated: bool, **_: Any) -> None:
        """A run that is revoked before it starts never reaches the gate."""
        ticket = read_ticket({HEADER: request.get(HEADER)}, request.id)
        if ticket and not terminated:
            outcome = Outcome("cancelled", reason="It was revoked.")
            self._reporter.owe(claims.refuse, intake.claimant_for(self._reporter, ticket), outcome)

    def _on_unknown(self, sender: Any, message: Any, name: str, **_: Any) -> None:
        ticket = intake.ticket_of(message)
        if ticket and sender is self._consumer:
            reason = f"The worker {self._reporter.name} has no task named {name}."
            outcome = failure(NotRegistered(name), traceback=None, reason=reason)
            self._reporter.owe(claims.refuse, intake.claimant_for(self._reporter, ticket), outcome)

    def _on_worker_shutdown(self, **_: Any) -> None:
        self._reporter.finish(pool_is_gone=isinstance(self._consumer.pool, PreforkPool))
