"""Writes a worker's claims and outcomes: the usual ones in batches, and the rest one by one on a few threads.

What a batch passes over, or fails on, is written alone. There it may wait for its rows, and fails alone.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple

from celery_tempus.db.json_rows import JsonRow
from celery_tempus.db.outer_transaction import apart
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.events import RunEvents, signal_runs, withholding_run_signals
from celery_tempus.engine.runs import batches, claims, finishing, next_runs, outputs
from celery_tempus.engine.runs.missing_rows import LostRow
from celery_tempus.engine.runs.outbox import Batch
from celery_tempus.engine.runs.outputs import Output
from celery_tempus.errors import StoreError, StoreUnavailable
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.run_header import RunHeader
from celery_tempus.model.text import describe_error
from celery_tempus.outage_log import Outage
from celery_tempus.worker.answers import Answer, Claim, Finished
from celery_tempus.worker.batch_writer import BatchWriter
from celery_tempus.worker.next_messages import NextMessages
from celery_tempus.worker.question import PATIENCE

logger = logging.getLogger("celery_tempus")

_THREADS = 3  # which may all wait for rows, and leave two of the store's connections to the rest


class Write(NamedTuple):
    """A claim, or with an outcome its attempt's end, on its way to the store."""

    claim: Claim
    call: Future[Any]
    outcome: Outcome | None = None
    output: Output | None = None
    events: RunEvents = ()  # of an earlier try

    @property
    def is_limited(self) -> bool:
        row = self.claim.row
        return bool(row.limits_json) if self.outcome and row else batches.is_limited(self.claim.claim_request)


class StoreWrites:
    """Settles the `call` of each `Write`. With an `executor`, every one is written alone on that."""

    def __init__(
        self,
        store: Store,
        queue_write: Callable[..., object],
        expects_claims: Callable[[], bool],
        executor: Executor | None,
        next_messages: NextMessages | None,
    ) -> None:
        self._store = store
        self._queue_write = queue_write
        self._executor = executor or ThreadPoolExecutor(_THREADS, "tempus-store")
        self._is_in_batches = executor is None
        self._batches = BatchWriter(partial(self._write_batch, self._write_usual), expects_claims)
        # These take a transaction, and turns with other workers.
        self._limited_batches = BatchWriter(partial(self._write_batch, self._write_limited), expects_claims)
        self._next_messages = next_messages
        self._unfinished: dict[Future[Any], str] = {}  # each with its claim's token
        self._began: dict[int, float] = {}  # when each busy thread began its call
        self._outage = Outage("The database", "Runs' messages wait, and other tasks go on.")

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    @property
    def tokens_in_flight(self) -> list[str]:
        return list(self._unfinished.copy().values())

    def end(self) -> None:
        self._batches.end()
        self._limited_batches.end()

    def leave_for_later(self, write: Write) -> None:
        if write.output:
            self._queue_write(outputs.save, [write.output])
        request = write.claim.claim_request
        self._queue_write(finishing.finish, request.header, request.token, write.outcome)

    def submit(self, write: Write, is_usual: bool, is_awaited: bool = True) -> None:
        self._unfinished[write.call] = write.claim.claim_request.token
        write.call.add_done_callback(self._unfinished.pop)
        if is_usual and self._is_in_batches:
            (self._limited_batches if write.is_limited else self._batches).add(write, is_awaited)
        else:
            self._executor.submit(self._write_alone, write, is_usual)

    def _write_batch(self, write_all: Callable[[list[Write]], batches.Written], writes: list[Write]) -> None:
        """Settle the calls that one commit can, and pass the others to the threads."""
        try:
            with withholding_run_signals():
                written = write_all(writes)
        except Exception as error:
            if isinstance(error, StoreUnavailable) and not error.may_be_about_a_row:
                self._fail(writes, error)
                return
            # One of them is at fault or must wait, which shows when each is written alone.
            logger.debug("A batch of claims and outcomes was refused: %s", describe_error(error))
            written = batches.Written({}, {})
        else:
            self._outage.end()
        for write in writes:
            if result := self._result_in(written, write):
                write.call.set_result(result)
                continue
            try:
                self._executor.submit(self._write_alone, write, True)
            except RuntimeError:  # the process is out of threads, or is exiting
                with suppress(RuntimeError):  # a thread has taken it after all
                    self._write_alone(write, True)

    def _fail(self, writes: Sequence[Write], error: StoreUnavailable) -> None:
        self._outage.report(f"Runs cannot be claimed: {describe_error(error)}")
        for write in writes:
            if write.outcome:
                self.leave_for_later(write)
                write.call.set_result(Finished())
            else:
                write.call.set_exception(error)

    def _write_usual(self, writes: Sequence[Write], waits: bool = False) -> batches.Written:
        requests = [write.claim.claim_request for write in writes if write.outcome is None]

        def write_all(tx: Tx) -> batches.Written:
            return batches.write(tx, requests, self._successes(tx, writes), waits)

        store = self._store
        return store.autocommit(write_all) if store.dialect.chains_updates else store.write(write_all)

    def _write_limited(self, writes: Sequence[Write]) -> batches.Written:
        lost_rows = {
            write.claim.claim_request: write.claim.lost_row() for write in writes if not write.outcome
        }
        if not lost_rows:
            return self._write_usual(writes)
        requests = {request: lost.message if lost else None for request, lost in lost_rows.items()}
        return self._store.write(lambda tx: batches.write_limited(tx, requests, self._successes(tx, writes)))

    def _successes(self, tx: Tx, writes: Sequence[Write]) -> list[batches.Success]:
        return [self._success(tx, write.claim.row, write.outcome) for write in writes if write.outcome]

    def _success(self, tx: Tx, row: Row, outcome: Outcome) -> batches.Success:
        if (messages := self._next_messages) and (step := next_runs.next_step(row, outcome, tx.now)):
            messages.refresh(tx)
            if messages.can_publish(step.task):
                return batches.Success(row, outcome, step)
        return batches.Success(row, outcome)

    def _result_in(self, written: batches.Written, write: Write) -> Answer | Finished | None:
        request = write.claim.claim_request
        if write.outcome and request.token in written.ended:
            return Finished([(request.header.run_id, "succeeded")], written.ended[request.token])
        if not write.outcome and (row := written.claimed.get(request.token)):
            return self._go_ahead(row, [*write.events, (row.id, "running")])
        return None

    def _go_ahead(self, row: Row, events: RunEvents) -> Answer:
        row = row if isinstance(row, JsonRow) else SimpleNamespace(**row._mapping)
        return Answer("run", row, self._store.clock, events)

    @apart()
    def _write_alone(self, write: Write, is_usual: bool) -> None:
        """Make a write that may have to wait for its rows, or needs more than a batch does."""
        write.call.set_running_or_notify_cancel()
        self._began[threading.get_ident()] = time.monotonic()
        try:
            result = (
                self._finish(write)
                if write.outcome
                else self._claim(write, is_usual and not write.is_limited)
            )
        except Exception as error:
            del self._began[threading.get_ident()]
            write.call.set_exception(error)
        else:
            del self._began[threading.get_ident()]
            write.call.set_result(result)

    def _claim(self, write: Write, is_usual: bool) -> Answer:
        claim, earlier_events = write.claim, write.events
        store, claim_request = self._store, claim.claim_request
        try:
            with withholding_run_signals() as events:
                row = (
                    self._write_usual([write], waits=True).claimed.get(claim_request.token)
                    if is_usual
                    else None
                )
                store.refresh()
                if row is None and claim_request.header.store_id != store.id:
                    return Answer(answer_for_other_store(claim_request.header, store))
                row = row or store.write(_claim_or_refuse, claim, claim.lost_row())
        except _RunsUntracked:
            return Answer("drop")
        except claims.WorkflowGone:
            logger.error(
                "Step %s is dropped: the store no longer has its workflow.", claim_request.header.run_id
            )
            return Answer("drop")
        except claims.NoRow:
            logger.warning(
                "Run %s has no row, and its message is too old to make one.", claim_request.header.run_id
            )
            return Answer("drop" if claim.needs_claim else "run untracked")
        except Exception as error:
            message = f"Runs cannot be claimed: {describe_error(error)}"
            self._outage.report(message, unexpected=not isinstance(error, StoreError))
            raise
        self._outage.end()
        if row is None:
            logger.info(
                "Dropped a message for run %s, which has started, ended or been put back since it was sent.",
                claim_request.header.run_id,
            )
            return Answer("drop", events=[*earlier_events, *events])
        return self._go_ahead(row, [*earlier_events, *events])

    def _finish(self, write: Write) -> Finished:
        store, request, outcome = self._store, write.claim.claim_request, write.outcome
        assert outcome is not None
        # First, so that whoever sees the ending finds it, and alone, since it may be refused.
        if write.output:
            try:
                store.write(outputs.save, [write.output])
            except Exception:
                self._queue_write(outputs.save, [write.output])
        batch = None
        with withholding_run_signals() as events:
            try:
                is_done, batch = self._finish_quickly(write, outcome)
                if not is_done:
                    store.write(finishing.finish, request.header, request.token, outcome)
            except Exception:
                self._queue_write(finishing.finish, request.header, request.token, outcome)
        return Finished(events, batch)

    def _finish_quickly(self, write: Write, outcome: Outcome) -> tuple[bool, Batch | None]:
        """Try the shortcuts. Returns whether one has worked, and the runs that it has leased."""
        row, messages = write.claim.row, self._next_messages
        if batches.takes_success(row, outcome):
            ended = self._write_usual([write], waits=True).ended
            return bool(ended), ended.get(write.claim.claim_request.token)
        if not (messages and next_runs.takes_links(row, outcome)):
            return False, None

        def succeed_and_link(tx: Tx) -> Batch | None:
            messages.refresh(tx)
            return next_runs.succeed_and_link(tx, row, outcome, messages.can_publish)

        if (batch := self._store.write(succeed_and_link)) is None:
            return False, None
        batch.tracking = messages.tracking
        return True, batch if batch.runs else None

    def signal(self, events: RunEvents) -> None:
        """Send signals on one of the threads, since a slow receiver must not hold up the batches."""

        def send() -> None:
            with suppress(StoreError):
                signal_runs(self._store, events)

        self._executor.submit(send)

    def is_stuck(self, is_usual: bool) -> bool:
        return self._is_batch_stuck() or (not is_usual and self._are_threads_stuck())

    def is_any_stuck(self) -> bool:
        return self._is_batch_stuck() or self._are_threads_stuck()

    def _is_batch_stuck(self) -> bool:
        """A batch waits for no row, so this means that the database does not answer."""
        return max(self._batches.seconds_in_batch, self._limited_batches.seconds_in_batch) > PATIENCE

    def _are_threads_stuck(self) -> bool:
        began = list(self._began.values())
        return len(began) >= _THREADS and time.monotonic() - max(began) > PATIENCE


def answer_for_other_store(run_header: RunHeader, store: Store) -> Literal["drop", "run untracked"]:
    """Log what becomes of a message that this worker can never claim."""
    logger.log(
        logging.ERROR if run_header.is_sealed else logging.WARNING,
        "Run %s belongs to another store than this worker's (%s), so %s. "
        "Give beat and the workers the same tempus_database_url and tempus_table_prefix.",
        *(
            run_header.run_id,
            store,
            "its sealed message is dropped" if run_header.is_sealed else "it runs untracked",
        ),
    )
    return "drop" if run_header.is_sealed else "run untracked"


class _RunsUntracked(Exception):
    """The plain message has started meanwhile, so its run must not be put back."""


def _claim_or_refuse(tx: Tx, claim: Claim, lost: LostRow | None) -> Row | None:
    """Claim a run. A refusal may put it back to be sent again, so its message may no longer run untracked.

    That is settled before the commit, whose answer can be lost.
    """
    if (row := claims.claim(tx, claim.claim_request, lost)) is None:
        with claim.lock:
            if claim.verdict == "run untracked":
                raise _RunsUntracked
            claim.needs_claim = True
    return row
