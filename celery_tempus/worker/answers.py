"""What a pool process asks of the worker's main process, and what it is told."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from celery_tempus.db.clock import Clock
from celery_tempus.db.transaction import Row
from celery_tempus.engine.events import RunEvents
from celery_tempus.engine.runs import batches
from celery_tempus.engine.runs.claims import ClaimRequest
from celery_tempus.engine.runs.missing_rows import LostRow
from celery_tempus.engine.runs.outbox import Batch, PublishResult
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.outcome import Outcome
from celery_tempus.model.progress import Progress


class Answer(NamedTuple):
    """What a pool process is to do with a run's message."""

    verdict: Literal["run", "run untracked", "drop", "wait"]
    row: Row | None = None
    clock: Clock | None = None
    events: RunEvents = ()  # whose signals it is to send


class Finished(NamedTuple):
    """What a pool process is to do once its attempt has been recorded."""

    events: RunEvents = ()  # whose signals it is to send
    next_runs: Batch | None = None  # which it is to publish


class Calls(Protocol):
    """What a pool process asks of the main process."""

    def claim(self, token: str) -> Answer: ...

    def report(self, token: str, progress: Progress | None, log: LogTail) -> None: ...

    def finish(self, token: str, outcome: Outcome) -> Finished: ...

    def succeed(self, token: str, result: str | None, is_cut: bool) -> None: ...

    def note_published(self, batch: Batch, result: PublishResult) -> None: ...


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
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def is_usual(self) -> bool:
        """Whether a batch may take it."""
        return batches.takes_claim(self.claim_request)
