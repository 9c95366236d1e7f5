"""Leaves the work to Celery's test worker while one is running, and waits for it to finish."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack
from typing import Any

from celery.contrib.testing.worker import test_worker_started, test_worker_starting, test_worker_stopped
from celery.worker import state

from celery_tempus.api.runs import Runs
from celery_tempus.celery_hooks.sandboxing import replace
from celery_tempus.context import Context
from celery_tempus.testing.broker import Broker
from celery_tempus.worker import bootstep

_PATIENCE = 60
_POLL = 0.002


class EmbeddedWorker:
    """Follows Celery's test worker, and hands it the sandbox's messages while it runs."""

    def __init__(self, stack: ExitStack, context: Context, broker: Broker) -> None:
        self._app = app = context.app
        self._runs = Runs(context)
        self._broker = broker
        self.is_running = False
        self._queues: set[str] | None = None
        self._older_threads = set(threading.enumerate())
        if bootstep.TempusStep not in app.steps["consumer"]:
            bootstep.install(app)
            stack.callback(app.steps["consumer"].discard, bootstep.TempusStep)
        replace(stack, app, use_fast_trace_task=app.use_fast_trace_task)
        for signal, receiver in (
            (test_worker_starting, self._on_starting),
            (test_worker_started, self._on_start),
            (test_worker_stopped, self._on_stop),
        ):
            signal.connect(receiver)
            stack.callback(signal.disconnect, receiver)

    def wait_until_idle(self) -> None:
        self._broker.release()
        deadline = time.monotonic() + _PATIENCE
        while self._is_busy():
            if time.monotonic() > deadline:
                raise TimeoutError(f"Celery's test worker is still busy after {_PATIENCE} s.")
            time.sleep(_POLL)

    def _is_busy(self) -> bool:
        def has_messages() -> bool:
            return bool(self._broker.unacknowledged or state.reserved_requests or state.active_requests)

        def has_runs() -> bool:
            unfinished = self._runs.list(state=("queued", "running"), limit=None)
            return any(run.queue in (self._queues or ()) for run in unfinished if run.waiting_for != "steps")

        # Asked twice, because a task may send another between the looks.
        return self._queues is None or has_messages() or has_runs() or has_messages()

    def _on_starting(self, sender: Any, **_: Any) -> None:
        """The test goes on a moment before the worker says that it has started."""
        self.is_running |= sender is self._app

    def _on_start(self, sender: Any, consumer: Any, **_: Any) -> None:
        if sender is self._app:
            queues = {queue.name for queue in consumer.task_consumer.queues}
            self._broker.hand_over(queues)
            self._queues = queues

    def _on_stop(self, sender: Any, **_: Any) -> None:
        if sender is self._app:
            self.is_running, self._queues = False, None
            self._broker.hand_over(None)
            # Its last report must be written before the store goes.
            for thread in set(threading.enumerate()) - self._older_threads:
                if thread.name == "tempus-reporter":
                    thread.join(5)
