"""Claims and outcomes, written by the worker's main process on behalf of its pool.

A pool process asks when it is about to start a run, and waits only while the database is answering. So a
frozen database holds no pool slot, and a worker needs few connections however large its pool is.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import replace

from celery_tempus.db.store import Store
from celery_tempus.engine.events import RunEvents, has_run_receivers
from celery_tempus.engine.runs import batches, claims, outbox, outputs
from celery_tempus.engine.runs.outbox import Batch, PublishResult
from celery_tempus.engine.runs.outputs import Output
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.progress import Progress
from celery_tempus.worker.answers import Answer, Claim, Finished
from celery_tempus.worker.histogram_counts import HistogramCounts
from celery_tempus.worker.next_messages import NextMessages
from celery_tempus.worker.output_writer import OutputWriter
from celery_tempus.worker.question import PATIENCE, Question
from celery_tempus.worker.store_writes import StoreWrites, Write

_PATIENCE_AFTER_LATE_ANSWER = 5.0


class StoreCalls:
    """Answers the pool's claims and outcomes.

    `queue_write` repeats a write until it works. `is_cut_off` tells whether the store is known to be away.
    """

    def __init__(
        self,
        store: Store,
        queue_write: Callable[..., object],
        is_cut_off: Callable[[], bool],
        executor: Executor | None = None,
        next_messages: NextMessages | None = None,
    ) -> None:
        self._store = store
        self._queue_write = queue_write
        self._is_cut_off = is_cut_off
        self._next_messages = next_messages
        self._claims: dict[str, Claim] = {}
        self._unasked: set[str] = set()  # the tokens of messages that wait for a free process
        self.writes = StoreWrites(store, queue_write, lambda: self.expects_claims, executor, next_messages)
        self.outputs = OutputWriter(store)
        self.histograms = HistogramCounts(store)

    @property
    def expects_claims(self) -> bool:
        return bool(self._unasked)

    def open(self, claim: Claim) -> None:
        self._claims[claim.claim_request.token] = claim
        self._unasked.add(claim.claim_request.token)

    def close(self, claim: Claim, then: Callable[[], object] = lambda: None) -> None:
        """Answer for this message no more. `then` is called once no claim for it can still be written."""
        with claim.lock:
            claim.is_closed = True
            self._claims.pop(claim.claim_request.token, None)
            self._unasked.discard(claim.claim_request.token)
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
        return claim.call.done() if claim.call else not self.writes.is_stuck(claim.is_usual)

    def claim(self, token: str) -> Answer:
        """Claim the run of the message with this token, waiting only briefly for the database."""
        return self.begin_claim(token).wait()

    def begin_claim(self, token: str) -> Question[Answer]:
        claim = self._claims.get(token)
        if claim is None:
            return Question(None, lambda: Answer("wait"))
        self._unasked.discard(token)
        patience = PATIENCE
        events: RunEvents = ()
        with claim.lock:
            if claim.call and claim.call.done() and not _is_drop(claim.call):
                # Nobody was waiting for this answer, and the run may have been given up since. Ask again.
                if claim.call.exception() is None:
                    patience, events = _PATIENCE_AFTER_LATE_ANSWER, claim.call.result().events
                claim.call = None
            is_away = self._is_cut_off() or self.writes.is_stuck(claim.is_usual)
            if not (claim.is_closed or claim.call or is_away):
                write = Write(claim, Future(), events=events)
                claim.call, claim.was_asked = write.call, True
                self.writes.submit(write, claim.is_usual)
            call = claim.call
        awaited = None if self._is_cut_off() else call
        return Question(awaited, lambda: self._conclude(claim, call), patience, self.writes.is_any_stuck)

    def _conclude(self, claim: Claim, call: Future[Answer] | None) -> Answer:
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

    def finish(self, token: str, outcome: Outcome) -> Finished:
        """Record an attempt's outcome, now or later. Returns what is to follow if it was now."""
        return self.begin_finish(token, outcome).wait()

    def begin_finish(self, token: str, outcome: Outcome) -> Question[Finished]:
        call = self._record(token, outcome, is_awaited=True)

        def conclude() -> Finished:
            if call and call.done():
                return call.result()
            if call:
                call.add_done_callback(self._follow_up)
            return Finished()

        return Question(call, conclude, PATIENCE, self.writes.is_any_stuck)

    def succeed(self, token: str, result: str | None, is_cut: bool) -> None:
        """Record a success that its process does not wait for. It may be told more than once.

        It is written no later than the process's next claim, unless someone holds its rows.
        """
        if (claim := self._claims.get(token)) and not claim.has_outcome:
            outcome = Outcome("succeeded", result, is_cut, ended_at=self._store.clock.now())
            if call := self._record(token, outcome, is_awaited=False):
                call.add_done_callback(self._follow_up)

    def note_published(self, batch: Batch, result: PublishResult) -> None:
        """Record what became of leased runs: soon if beat is to send some, and otherwise in passing."""
        if self._next_messages and sum(map(len, result.published.values())) == len(batch.runs):
            self._next_messages.note(batch, result)
        else:
            self._queue_write(outbox.record_batch, batch, result)

    def _record(self, token: str, outcome: Outcome, is_awaited: bool) -> Future[Finished] | None:
        claim = self._claims.get(token)
        if claim is None:
            return None
        with claim.lock:
            if claim.has_outcome:
                return None
            claim.has_outcome = True
        if outcome.ended_at is None:
            outcome = replace(outcome, ended_at=self._store.clock.now())
        has_returned = outcome.state == "succeeded" and outcome.retry_in is None
        output = self._end_attempt(claim, has_succeeded=has_returned or outcome.replacement is not None)
        write = Write(claim, Future(), outcome, output)
        is_usual = not output and batches.takes_success(claim.row, outcome)
        if self._is_cut_off() or self.writes.is_stuck(is_usual):
            self.writes.leave_for_later(write)
            return None
        self.writes.submit(write, is_usual, is_awaited)
        return write.call

    def _follow_up(self, call: Future[Finished]) -> None:
        """Do what the pool process would have, had it waited."""
        events, batch = call.result()
        if batch:
            self.note_published(batch, PublishResult())
        if has_run_receivers():
            self.writes.signal(events)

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


def _is_drop(call: Future[Answer]) -> bool:
    """Such an answer stands, however late: its run may have been put back, and sent again."""
    return call.exception() is None and call.result().verdict == "drop"
