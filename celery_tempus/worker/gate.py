"""Runs in the pool, around Celery's tracer: claim the run, let the task go ahead, record its outcome."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import Celery, current_app
from celery.exceptions import Ignore, Reject, Retry

from celery_tempus.client.context import Context
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.text import describe_error
from celery_tempus.store import claims, finishing, succeeding
from celery_tempus.store.claims import Claimant
from celery_tempus.store.database import Store
from celery_tempus.worker import body
from celery_tempus.worker.current import Running, running

logger = logging.getLogger("celery_tempus")

Traced = tuple[Any, Any, Any]  # the tracer's answer: failed, value or ExceptionInfo, run time

# A forked child finds its app here. `current_app` changes whenever a task makes another.
apps_by_worker: dict[str, Celery] = {}


@dataclass(frozen=True, slots=True)
class Passage:
    """What the gate hands back to the worker's main process, which retries any write that failed here."""

    traced: Traced
    unsaved: Outcome | None = None
    must_give_back: bool = False


def pass_through(
    tracer: Callable[..., Traced],
    claimant: Claimant,
    received: dict[str, Any] | None,
    name: str,
    *message: Any,
) -> Passage:
    app = apps_by_worker.get(claimant.worker_id) or current_app._get_current_object()
    store = Context.of(app).store
    try:
        row = store.step(claims.claim_ready, claimant) or store.write(claims.claim, claimant)
    except Exception as error:
        logger.debug("Run %s is not claimed: %s", claimant.ticket.run_id, describe_error(error))
        return Passage(ignored(), must_give_back=True)
    if row is None and claimant.ticket.store_id == store.id:
        logger.info("Dropped a message for run %s, which is not to start from it.", claimant.ticket.run_id)
        return Passage(ignored())
    if received:
        _send_held_events(app, claimant, received)
    if row is None:
        warn_of_other_store(claimant.ticket.run_id, store)
        return Passage(tracer(name, *message))

    attempt = Running(row, store.clock)
    token = running.set(attempt)
    try:
        body.watch(app.tasks[name], claimant.worker)
        traced = tracer(name, *message)
    except Exception:
        logger.exception("Celery failed outside the body of run %s.", row.id)
        traced = (1, ExceptionInfo(internal=True), 0)
    finally:
        running.reset(token)
    outcome = replace(_outcome(attempt, traced), is_unseen=_celery_expects_more(traced))
    try:
        run = store.step if store.dialect.chains_updates else store.write
        if not (succeeding.is_simple(row, outcome) and run(succeeding.succeed, row, outcome)):
            store.write(finishing.finish, claimant.ticket, claimant.token, outcome)
    except Exception:
        return Passage(traced, unsaved=replace(outcome, ended_at=store.clock.now()))
    return Passage(traced)


def ignored() -> Traced:
    """The answer to which Celery only acknowledges the message."""
    return 1, info_of(Ignore()), 0


def info_of(error: BaseException) -> ExceptionInfo:
    try:
        raise error
    except BaseException:
        return ExceptionInfo(internal=True)


def error_in(info: ExceptionInfo) -> BaseException:
    error: BaseException = info.exception
    return error.exc if type(error).__name__ == "ExceptionWithTraceback" else error  # type: ignore[attr-defined]


def warn_of_other_store(run_id: str, store: Store) -> None:
    logger.warning(
        "Run %s belongs to another store than this worker's (%s), so it runs untracked. "
        "Give beat and the workers the same tempus_database_url and tempus_table_prefix.",
        *(run_id, store),
    )


def _celery_expects_more(traced: Traced) -> bool:
    """The store may yet refuse another attempt, and then only it can end the AsyncResult."""
    failed, info, _ = traced
    error = error_in(info) if failed else None
    return isinstance(error, Retry) or (isinstance(error, Reject) and bool(error.requeue))


def _outcome(attempt: Running, traced: Traced) -> Outcome:
    failed, info, _ = traced
    outcome = attempt.outcome
    if outcome is None:  # the body never ran
        outcome = (
            body.outcome_of(error_in(info), traceback=info.traceback) if failed else Outcome("succeeded")
        )
    elif failed and outcome.state == "succeeded" and outcome.result is not None:
        # The body returned, so running it again could only double its work.
        if info.internal:
            outcome = replace(outcome, reason=f"Celery failed afterwards: {describe_error(error_in(info))}")
        else:
            outcome = body.outcome_of(error_in(info), final=True, traceback=info.traceback)
            outcome = replace(
                outcome, reason="The task returned, but Celery could not store or pass on its result."
            )
    if attempt.retry is None:
        return outcome
    if attempt.retry.state == "sent":
        return replace(attempt.retry, error=outcome.error, traceback=outcome.traceback)
    return replace(outcome, final=False, retry_in=attempt.retry.retry_in, retry_call=attempt.retry.retry_call)


def _send_held_events(app: Celery, claimant: Claimant, received: dict[str, Any]) -> None:
    """These were held back until the claim was won, so that Flower never hears of a losing copy."""
    try:
        with app.events.default_dispatcher(hostname=claimant.worker) as events:
            events.send("task-received", **received)
            events.send("task-started", uuid=received["uuid"])
    except Exception as error:
        logger.debug("Events for run %s were not sent: %s", claimant.ticket.run_id, describe_error(error))
