"""Claims and outcomes, written by the worker's main process on behalf of its pool.

A pool process asks when it is about to start a run, and waits only while the database is answering. So a
frozen database holds no pool slot, and a worker needs few connections however large its pool is.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, Protocol

from celery_tempus.db.clock import Clock
from celery_tempus.db.outer_transaction import apart
from celery_tempus.db.store import Store
from celery_tempus.db.transaction import Row
from celery_tempus.engine.events import RunEvents, signal_runs, withholding_run_signals
from celery_tempus.engine.runs import claims, finishing, outputs, transitions
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.engine.runs.missing_rows import LostRow
from celery_tempus.engine.runs.outputs import Output
from celery_tempus.errors import StoreError
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.progress import Progress
from celery_tempus.model.run_header import RunHeader
from celery_tempus.model.text import describe_error
from celery_tempus.outage_log import Outage
from celery_tempus.worker.histogram_counts import HistogramCounts
from celery_tempus.worker.output_writer import OutputWriter

logger = logging.getLogger("celery_tempus")

_PATIENCE = 0.5
_PATIENCE_AFTER_LATE_ANSWER = 5.0
_THREADS = 4  # one fewer than the store has connections, which leaves one for the heartbeat


class Answer(NamedTuple):
    """What a pool process is to do with a run's message."""

    verdict: Literal["run", "run untracked", "drop", "wait"]
    row: Row | None = None
    clock: Clock | None = None
    events: RunEvents = ()  # whose signals it is to send


class Calls(Protocol):
    """What a pool process asks of the main process."""

    def claim(self, token: str) -> Answer: ...

    def report(self, token: str, progress: Progress | None, log: LogTail) -> None: ...

    def finish(self, token: str, outcome: Outcome) -> RunEvents: ...


@dataclass(slots=True)
class Claim:
    """One message on its way to a claim, and afterwards the attempt that it has won."""

    claim_request: ClaimRequest
    needs_claim: bool  # otherwise it is plain, and runs even if the store is out of reach
    lost_row: Callable[[], LostRow | None]
    on_verdict: Callable[[], None] = lambda: None
    verdict: str = "wait"
    row: Row | None = None
    has_outcome: bool = False
    is_offered: bool = True  # the pool has the message, so it may be asking
    was_asked: bool = False  # of the database
    is_closed: bool = False
    call: Future[Answer] | None = None  # whose answer nobody has had yet
    lock: threading.Lock = field(default_factory=threading.Lock)


class StoreCalls:
    """Answers the pool's claims and outcomes, on a few threads that share the store's connections.

    `queue_write` repeats a write until it works. `is_cut_off` tells whether the store is known to be away.
    """

    def __init__(
        self,
        store: Store,
        queue_write: Callable[..., object],
        is_cut_off: Callable[[], bool],
        executor: Executor | None = None,
    ) -> None:
        self._store = store
        self._queue_write = queue_write
        self._is_cut_off = is_cut_off
        self._executor = executor or ThreadPoolExecutor(_THREADS, "tempus-store")
        self._claims: dict[str, Claim] = {}
        self._unfinished: dict[Future[Any], str] = {}  # each with its claim's token
        self._began: dict[int, float] = {}  # when each busy thread began its call
        self._outage = Outage("The database", "Runs' messages wait, and other tasks go on.")
        self.outputs = OutputWriter(store)
        self.histograms = HistogramCounts(store)

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    @property
    def tokens_in_flight(self) -> list[str]:
        return list(self._unfinished.copy().values())

    def open(self, claim: Claim) -> None:
        self._claims[claim.claim_request.token] = claim

    def close(self, claim: Claim, then: Callable[[], object] = lambda: None) -> None:
        """Answer for this message no more. `then` is called once no claim for it can still be written."""
        with claim.lock:
            claim.is_closed = True
            self._claims.pop(claim.claim_request.token, None)
            call = claim.call
        if not claim.has_outcome and (output := self._end_attempt(claim, has_succeeded=False)):
            self._queue_write(outputs.save, [output])
        if call:
            call.add_done_callback(lambda _: then())
        else:
            then()

    def is_worth_asking(self, claim: Claim) -> bool:
        """Whether a message that was told to wait could get another answer now."""
        if self._is_cut_off():
            return not claim.needs_claim
        return claim.call.done() if claim.call else not self._is_stuck()

    def claim(self, token: str) -> Answer:
        """Claim the run of the message with this token, waiting only briefly for the database."""
        claim = self._claims.get(token)
        if claim is None:
            return Answer("wait")
        patience = _PATIENCE
        events: RunEvents = ()
        with claim.lock:
            if claim.call and claim.call.done():
                # Nobody was waiting for this answer, and the run may have been given up since. Ask again.
                if claim.call.exception() is None:
                    patience, events = _PATIENCE_AFTER_LATE_ANSWER, claim.call.result().events
                claim.call = None
            if not (claim.is_closed or claim.call or self._is_cut_off() or self._is_stuck()):
                claim.call, claim.was_asked = self._submit(self._claim, claim, events), True
            call = claim.call
        if call and not self._is_cut_off():
            self._await(call, patience)
        with claim.lock:
            if claim.is_closed or not claim.is_offered:
                return Answer("wait")
            answer = self._answer(claim, call)
            claim.verdict, claim.row = answer.verdict, answer.row
        if row := answer.row:
            self.histograms.count("lateness", row.task, row.started_at - row.due_at)
        claim.on_verdict()
        return answer

    def report(self, token: str, progress: Progress | None, log: LogTail) -> None:
        """Take in an attempt's progress and its new log lines, without waiting for the database."""
        claim = self._claims.get(token)
        if claim is None:
            return
        with claim.lock:
            if claim.is_closed or claim.has_outcome:
                return
            self.outputs.add(claim.row, progress, log)
        self.outputs.let_it_write(claim.row)

    def finish(self, token: str, outcome: Outcome) -> RunEvents:
        """Record an attempt's outcome, now or later. Returns the events to signal if it was now."""
        claim = self._claims.get(token)
        if claim is None:
            return ()
        claim.has_outcome = True
        outcome = replace(outcome, ended_at=self._store.clock.now())
        has_returned = outcome.state == "succeeded" and outcome.retry_in is None
        output = self._end_attempt(claim, has_succeeded=has_returned or outcome.replacement is not None)
        if self._is_cut_off() or self._is_stuck():
            if output:
                self._queue_write(outputs.save, [output])
            self._queue_write(finishing.finish, claim.claim_request.header, token, outcome)
            return ()
        call: Future[RunEvents] = self._submit(self._finish, claim, outcome, output)
        if self._await(call):
            return call.result()
        call.add_done_callback(lambda done: self._signal(done.result()))
        return ()

    def _end_attempt(self, claim: Claim, has_succeeded: bool) -> Output | None:
        """Count the claim's attempt, if it has won one, and return what is left to store of its output."""
        if (row := claim.row) is None:
            return None
        self.histograms.count("duration", row.task, self._store.clock.now() - row.started_at)
        return self.outputs.end(row, has_succeeded)

    def _answer(self, claim: Claim, call: Future[Answer] | None) -> Answer:
        has_failed = self._is_cut_off()
        if call and call.done():
            claim.call, has_failed = None, call.exception() is not None
            if not has_failed:
                return call.result()
        if claim.needs_claim or not has_failed:
            return Answer("wait")
        if self._store.id == claim.claim_request.header.store_id:
            at = self._store.clock.now()

            def record(_: object = None) -> None:
                self._queue_write(claims.note_unclaimed_start, claim.claim_request, at)

            claim.call.add_done_callback(record) if claim.call else record()
        return Answer("run untracked")

    @apart()
    def _claim(self, claim: Claim, earlier_events: RunEvents) -> Answer:
        store, claim_request = self._store, claim.claim_request
        try:
            with withholding_run_signals() as events:
                row = store.autocommit(claims.claim_ready, claim_request)
                if row is None and claim_request.header.store_id != store.id:
                    return Answer(answer_for_other_store(claim_request.header, store))
                row = row or store.write(claims.claim, claim_request, claim.lost_row())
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
        return Answer("run", SimpleNamespace(**row._mapping), store.clock, [*earlier_events, *events])

    @apart()
    def _finish(self, claim: Claim, outcome: Outcome, output: Output | None) -> RunEvents:
        store, claim_request = self._store, claim.claim_request
        if output:  # first, so that whoever sees the ending finds it, and alone, since it may be refused
            try:
                store.write(outputs.save, [output])
            except Exception:
                self._queue_write(outputs.save, [output])
        run = store.autocommit if store.dialect.chains_updates else store.write
        with withholding_run_signals() as events:
            try:
                is_simple = transitions.is_simple_success(claim.row, outcome)
                if not (is_simple and run(transitions.succeed, claim.row, outcome)):
                    store.write(finishing.finish, claim_request.header, claim_request.token, outcome)
            except Exception:
                self._queue_write(finishing.finish, claim_request.header, claim_request.token, outcome)
        return events

    def _signal(self, events: RunEvents) -> None:
        with suppress(StoreError):
            signal_runs(self._store, events)

    def _submit(self, function: Callable[..., Any], claim: Claim, *arguments: Any) -> Future[Any]:
        def timed() -> Any:
            self._began[threading.get_ident()] = time.monotonic()
            try:
                return function(claim, *arguments)
            finally:
                del self._began[threading.get_ident()]

        call = self._executor.submit(timed)
        self._unfinished[call] = claim.claim_request.token
        call.add_done_callback(self._unfinished.pop)
        return call

    def _await(self, call: Future[Any], patience: float = _PATIENCE) -> bool:
        """Wait for a call's turn for as long as those before it are answered, and briefly for its answer."""
        while not wait([call], patience).done:
            if call.running() or self._is_stuck():
                return False
        return True

    def _is_stuck(self) -> bool:
        began = list(self._began.values())
        return len(began) >= _THREADS and time.monotonic() - max(began) > _PATIENCE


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
