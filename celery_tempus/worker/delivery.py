"""One message in the pool, as the worker's main process sees it: the endings that the gate cannot see."""

from __future__ import annotations

import logging
import signal
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from billiard.einfo import ExceptionInfo
from celery import exceptions
from celery.worker.request import Request

from celery_tempus.errors import StoreError
from celery_tempus.model.outcome import Outcome, failure, next_attempt_in
from celery_tempus.model.text import describe_error
from celery_tempus.store import claims, finishing, runs
from celery_tempus.store.claims import Claimant
from celery_tempus.worker import gate

if TYPE_CHECKING:
    from celery_tempus.worker.reporter import Reporter

logger = logging.getLogger("celery_tempus")

# The pool announces a hard time limit first, and has killed the process this much later.
_UNTIL_KILLED = 0.3


class Delivery:
    def __init__(self, reporter: Reporter, claimant: Claimant, request: Request, pool: Any) -> None:
        self.claimant = claimant
        self._reporter = reporter
        self._request = request
        self._pool = pool
        self._is_told_to_stop = False
        self._is_hidden_from_celery = False

    def stop(self) -> None:
        """The threads and solo pools cannot stop a task; there it runs to its end."""
        if not self._is_told_to_stop and self._request.worker_pid:
            self._is_told_to_stop = True
            with suppress(NotImplementedError):
                self._pool.terminate_job(self._request.worker_pid, signal.SIGTERM)

    def on_accepted(self, pid: int, time_accepted: float) -> None:
        """An error here would leave the message held for good, neither run nor sent again."""
        try:
            self._request.on_accepted(pid, time_accepted)
        except Exception as error:
            logger.warning("Run %s goes ahead unacknowledged: %s", self._request.id, describe_error(error))

    def on_result(self, value: Any) -> None:
        if not isinstance(value, gate.Passage):
            # Outside prefork, this is how a killed greenlet or a `sys.exit()` comes back.
            lost = (
                value
                if isinstance(value, ExceptionInfo)
                else gate.info_of(exceptions.WorkerLostError("killed"))
            )
            self.on_error(lost)
            return
        if value.unsaved:
            self._reporter.owe(finishing.finish, self.claimant.ticket, self.claimant.token, value.unsaved)
        elif value.must_give_back:
            self._reporter.owe(claims.give_back, self.claimant)
        self._reporter.forget(self)
        self._request.on_success(value.traced)

    def on_error(self, info: ExceptionInfo) -> None:
        self._end(gate.error_in(info))
        if not self._is_hidden_from_celery:
            self._request.on_failure(info)

    def on_timeout(self, soft: bool, timeout: float) -> None:
        if not soft:
            self._end(exceptions.TimeLimitExceeded(timeout))
        if not self._is_hidden_from_celery:
            self._request.on_timeout(soft, timeout)

    def abandon(self) -> None:
        """The pool has shut down, and will say no more."""
        if self._reporter.forget(self):
            error = exceptions.WorkerLostError("The worker was shut down.")
            self._reporter.owe(claims.report_death, self.claimant, self._lost(error, is_shutdown=True))

    def _end(self, error: BaseException) -> None:
        if not self._reporter.forget(self):
            return
        request = self._request
        outcome = self._outcome(error)
        if outcome.state == "cancelled":
            if not request._already_revoked:
                request._announce_revoked("terminated", True, signal.SIGTERM, False)
            self._is_hidden_from_celery = True
        elif outcome.state != "failed" and not request._already_cancelled:
            self._keep_celery_in_step(outcome, error)
        wait = _UNTIL_KILLED if outcome.state == "timeout" else 0
        self._reporter.owe(claims.report_death, self.claimant, outcome, wait=wait)

    def _outcome(self, error: BaseException) -> Outcome:
        request, task = self._request, self._request.task
        if isinstance(error, exceptions.TimeLimitExceeded):
            redeliver = bool(task.acks_late and not task.acks_on_timeout)
            reason = "It was killed at its hard time limit."
            return failure(error, "timeout", traceback=None, reason=reason, redeliver=redeliver)
        if request._already_revoked or self._is_told_to_stop:
            return Outcome("cancelled", reason="It was revoked while it ran.")
        if isinstance(
            error, (exceptions.WorkerLostError, exceptions.Terminated, SystemExit, KeyboardInterrupt)
        ):
            return self._lost(error, is_shutdown=request._already_cancelled)
        return failure(error, final=True)

    def _lost(self, error: BaseException, is_shutdown: bool) -> Outcome:
        task = self._request.task
        has_retries_left = task.max_retries is None or self.claimant.ticket.attempt <= task.max_retries
        wants_retry = task.retry_on_worker_lost and has_retries_left
        return failure(
            error,
            "lost",
            traceback=None,
            reason="Its worker stopped it while shutting down or reconnecting."
            if is_shutdown
            else "Its process died.",
            redeliver=bool(task.acks_late and (is_shutdown or task.reject_on_worker_lost)),
            retry_in=timedelta(seconds=task.default_retry_delay) if wants_retry else None,
            is_unseen=is_shutdown,  # Celery leaves a task that it has stopped unfinished
        )

    def _keep_celery_in_step(self, outcome: Outcome, error: BaseException) -> None:
        """Celery must fail the task, with its errbacks and its chord, only when no attempt follows."""
        store, request = self._reporter.store, self._request
        try:
            row = store.read(runs.find, self.claimant.ticket.run_id)
        except StoreError:
            return
        if row is None:
            return
        if row.state != "running" or row.claim != self.claimant.token:
            verdict: Exception = exceptions.Ignore()
        elif next_attempt_in(outcome, finishing.standing_of(row), store.clock.now()) is not None:
            verdict = exceptions.Retry(exc=error)
        elif outcome.redeliver or outcome.retry_in is not None:
            # Celery would send the message once more instead of failing it.
            request.task.backend.mark_as_failure(
                request.id, error, request=request._context, store_result=request.store_errors
            )
            verdict = exceptions.Ignore()
        else:
            return
        self._is_hidden_from_celery = True
        request.on_failure(gate.info_of(verdict), return_ok=True)
