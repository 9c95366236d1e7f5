"""One message in the pool, as the worker's main process sees it: the endings that the pool cannot report."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from datetime import timedelta
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import exceptions
from celery.worker import state
from celery.worker.request import Request

from celery_tempus.celery_hooks import pools, requests
from celery_tempus.celery_hooks.tasks import is_redelivered_after_timeout, retries_when_lost
from celery_tempus.engine.runs import claims, finishing
from celery_tempus.model.outcome import Outcome, failure, next_attempt_in
from celery_tempus.model.text import describe_error
from celery_tempus.worker import execution
from celery_tempus.worker.answers import Claim
from celery_tempus.worker.delivery_registry import DeliveryRegistry

logger = logging.getLogger("celery_tempus")

# The pool announces a hard time limit first, and has killed the process this much later.
_UNTIL_KILLED = 0.3


class Delivery:
    """Stands between the pool and Celery's `Request`, whose callbacks it takes over."""

    def __init__(self, deliveries: DeliveryRegistry, claim: Claim, request: Request, pool: Any) -> None:
        self.claim = claim
        self.request = request
        self.held_since = 0.0
        self._claim_request = claim.claim_request
        self._deliveries = deliveries
        self._pool = pool
        self._is_told_to_stop = False
        self._is_hidden_from_celery = False
        self._acknowledging = threading.RLock()
        claim.on_verdict = self._on_verdict

    @property
    def is_worth_offering(self) -> bool:
        return self._deliveries.calls.is_worth_asking(self.claim)

    @property
    def can_be_given_back(self) -> bool:
        call = self.claim.call
        has_answer = call is not None and call.done() and call.exception() is None
        return self._claim_request.header.is_sealed and not has_answer

    def stop(self) -> None:
        """Stop the task. The threads and solo pools cannot; there it runs to its end."""
        if not self._is_told_to_stop and self.claim.verdict == "run" and self.request.worker_pid:
            self._is_told_to_stop = True
            with suppress(NotImplementedError):
                self._terminate()

    def on_accepted(self, pid: int, time_accepted: float) -> None:
        """Let Celery accept the task, but not acknowledge its message before the body is sure to start."""
        request = self.request
        self._terminate = pools.terminator(self._pool, pid)
        with self._acknowledging:
            was_acknowledged, request.acknowledged = request.acknowledged, True
            try:
                request.on_accepted(pid, time_accepted)
            except Exception as error:  # it would leave the message held for good
                logger.warning("Celery failed to accept run %s: %s", request.id, describe_error(error))
            finally:
                request.acknowledged = was_acknowledged

    def _on_verdict(self) -> None:
        if self.claim.verdict != "wait":
            with self._deliveries.acknowledging:
                self._acknowledge_early()
            # A sealed message may be acknowledged late. In a backlog, the loop's next turn is soon enough.
            if not (self._claim_request.header.is_sealed and self._deliveries.calls.expects_claims):
                self._deliveries.held.wake_event_loop()

    def _acknowledge_early(self) -> None:
        # The row brings a claimed run back. If the broker did too, any worker could run its plain message.
        is_claimed_plain = self.claim.verdict == "run" and not self._claim_request.header.is_sealed
        with self._acknowledging:
            try:
                if is_claimed_plain or not self.request.task.acks_late:
                    self.request.acknowledge()
            except Exception as error:
                logger.warning("Run %s goes ahead unacknowledged: %s", self.request.id, describe_error(error))

    def give_back(self) -> None:
        """Drop a held message, and have its run sent again."""
        if self._deliveries.store.id == self._claim_request.header.store_id:
            self._deliveries.remove(self, claims.give_back, self.claim.lost_row())
        else:  # its own store will find that it has vanished
            self._deliveries.remove(self)
        self.request.acknowledge()

    def leave_to_the_broker(self) -> None:
        """Forget the message unacknowledged unless its task has started, and undo a late claim."""
        with self.claim.lock:
            has_started = self.claim.verdict != "wait"
            self.claim.is_closed |= not has_started
        if not has_started:
            self._deliveries.remove(self, claims.release if self.claim.was_asked else None)

    def on_result(self, value: Any) -> None:
        if not isinstance(value, execution.ExecutionResult):
            # Outside prefork, this is how a killed greenlet or a `sys.exit()` comes back.
            is_info = isinstance(value, ExceptionInfo)
            self.on_error(value if is_info else execution.info_of(exceptions.WorkerLostError("killed")))
        elif value.traced is None:
            self._hold()
        else:
            if value.success:
                self._deliveries.calls.succeed(self._claim_request.token, *value.success)
            self._deliveries.remove(self)
            if value.unsaved:
                self._deliveries.writes.add(
                    finishing.finish, self._claim_request.header, self._claim_request.token, value.unsaved
                )
            self.request.on_success(value.traced)

    def _hold(self) -> None:
        state.task_ready(self.request)
        self.request.time_start = self.request.worker_pid = None
        with self.claim.lock:
            self.claim.is_offered = False
        if self.claim.verdict != "wait":  # the answer did not reach the pool, and the message is used up
            self.give_back()
        elif not self.claim.is_closed:
            self._deliveries.held.hold(self)

    def on_error(self, info: ExceptionInfo) -> None:
        if pools.is_killing_unannounced():
            self.abandon()
            return
        self._end(execution.error_in(info))
        if not self._is_hidden_from_celery:
            self.request.on_failure(info)

    def on_timeout(self, soft: bool, timeout: float) -> None:
        if not soft:
            self._end(exceptions.TimeLimitExceeded(timeout))
        if not self._is_hidden_from_celery:
            self.request.on_timeout(soft, timeout)

    def abandon(self) -> None:
        """The pool has shut down, and will say no more."""
        if self.claim.verdict == "wait":
            self.leave_to_the_broker()
        else:
            error = exceptions.WorkerLostError("The worker was shut down.")
            self._report_death(self._lost(error, is_shutdown=True))

    def _end(self, error: BaseException) -> None:
        request, outcome = self.request, self._outcome(error)
        if (
            outcome.state != "cancelled"
            and not self._claim_request.header.is_sealed
            and not self.claim.is_closed
        ):
            self.leave_to_the_broker()
            if self.claim.is_closed:  # it never started, and only the broker can bring it back
                request.reject(requeue=True)
                self._is_hidden_from_celery = True
                state.task_ready(request)
        if not self._report_death(outcome):
            return
        self._acknowledge_early()
        if outcome.state == "cancelled":
            if not requests.is_revoked(request):
                requests.announce_terminated(request)
            self._is_hidden_from_celery = True
        elif outcome.state != "failed" and not requests.is_cancelled(request):
            self._keep_celery_in_step(outcome, error)

    def _report_death(self, outcome: Outcome) -> bool:
        """Record that the task's process died. False on a repeat: the pool reports some endings twice."""
        if self.claim.has_outcome or self.claim.verdict == "run untracked":
            return self._deliveries.remove(self)
        wait = _UNTIL_KILLED if outcome.state == "timeout" else 0
        return self._deliveries.remove(self, claims.report_death, outcome, wait=wait)

    def _outcome(self, error: BaseException) -> Outcome:
        request, task = self.request, self.request.task
        if isinstance(error, exceptions.TimeLimitExceeded):
            redeliver = is_redelivered_after_timeout(task)
            reason = "It was killed at its hard time limit."
            return failure(error, "timeout", traceback=None, reason=reason, redeliver=redeliver)
        if requests.is_revoked(request) or self._is_told_to_stop:
            return Outcome("cancelled", reason="It was revoked while it ran.")
        if isinstance(
            error, (exceptions.WorkerLostError, exceptions.Terminated, SystemExit, KeyboardInterrupt)
        ):
            return self._lost(error, is_shutdown=requests.is_cancelled(request))
        return failure(error, final=True)

    def _lost(self, error: BaseException, is_shutdown: bool) -> Outcome:
        task = self.request.task
        has_retries_left = task.max_retries is None or self._claim_request.header.attempt <= task.max_retries
        wants_retry = retries_when_lost(task) and has_retries_left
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
        store, request, row = self._deliveries.store, self.request, self.claim.row
        if self.claim.verdict == "run untracked":
            return
        if row is None or self.claim.has_outcome:
            verdict: Exception = exceptions.Ignore()
        elif next_attempt_in(outcome, row, store.clock.now()) is not None:
            verdict = exceptions.Retry(exc=error)
        elif outcome.redeliver or outcome.retry_in is not None:
            # Celery would send the message once more instead of failing it.
            requests.mark_as_failure(request, error)
            verdict = exceptions.Ignore()
        else:
            return
        self._is_hidden_from_celery = True
        request.on_failure(execution.info_of(verdict), return_ok=True)
