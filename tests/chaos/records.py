"""What the checker is given. Times are seconds since the epoch, all from this machine's clock."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

UNFINISHED = ("pending", "queued", "running")
FOR_AN_INSTANT = ("schedule", "backfill")
LIMITED_AT_ONCE, LIMITED_STARTS, LIMITED_WINDOW = 1, 3, 3


@dataclass(frozen=True)
class Rule:
    """What a job was told to do. Its instants are the multiples of `period`."""

    period: int | None = None
    overlap: str = "skip"
    catch_up: str = "latest"
    limit: int = 100
    attempts: int = 1
    on_success: str | None = None
    on_failure: str | None = None
    is_limited: bool = False  # all such jobs share one limit


@dataclass(frozen=True)
class Body:
    """One start of a task's body, from the ledger. `outcome` is None if it wrote no end line."""

    job: str
    run: str
    attempt: int
    trigger: str
    instant: float
    worker: str
    began: float
    last_seen: float
    outcome: str | None
    version: int = 0
    is_claimed: bool = True
    is_redelivered: bool = False  # the broker said that it had delivered this message before


@dataclass(frozen=True)
class Message:
    """One that a beat was about to hand to the broker, from the ledger."""

    run: str
    attempt: int
    queue: str
    is_sealed: bool
    sender: str
    time: float


@dataclass(frozen=True)
class Attempt:
    number: int
    state: str
    worker: str | None
    started: float | None
    finished: float | None


@dataclass(frozen=True)
class Row:
    id: str
    job: str
    state: str
    trigger: str
    instant: float
    created: float
    finished: float | None
    attempt: int = 1
    attempts: tuple[Attempt, ...] = ()  # every attempt that has ended, the last one included
    missed_until: float | None = None
    parent: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Harm:
    """`target` is "database", "broker", a beat's place in the fleet, a worker's name or a queue."""

    action: str
    target: str
    began: float
    healed: float


@dataclass(frozen=True)
class Edit:
    """It took effect at some time from `asked` to `done`. A job's creation counts as a "resume"."""

    action: str
    job: str
    asked: float
    done: float
    value: object = None  # a save's version, or the id of the run that was asked for


class Violation(NamedTuple):
    kind: str
    text: str


@dataclass(frozen=True)
class Evidence:
    rules: dict[str, Rule]
    bodies: list[Body]
    rows: list[Row]
    edits: list[Edit]
    harms: list[Harm] = field(default_factory=list)
    beats: tuple[str, ...] = ()
    grace: float = 10
    messages: list[Message] = field(default_factory=list)  # oldest first
    tracked_again: dict[str, list[float]] = field(default_factory=dict)  # when the storm reset each queue
    keeps_notes: bool = True  # Redis: a beat can ask what another has published
    green_workers: tuple[str, ...] = ()
    has_one_writer: bool = False  # SQLite: whoever is frozen in a transaction stops everyone
    workflows: list = field(default_factory=list)  # their runs and steps are not among `rows`

    @cached_property
    def row_by_id(self):
        return {row.id: row for row in self.rows}

    @cached_property
    def rows_of_job(self):
        return grouped(self.rows, lambda row: row.job)

    @cached_property
    def bodies_of_run(self):
        return grouped(self.bodies, lambda body: body.run)

    @cached_property
    def messages_of_attempt(self):
        return grouped(self.messages, lambda message: (message.run, message.attempt))

    def plain_messages(self, run, attempt):
        return [
            message for message in self.messages_of_attempt.get((run, attempt), ()) if not message.is_sealed
        ]

    def edits_of(self, job, *actions):
        edits = (edit for edit in self.edits if edit.job == job and edit.action in actions)
        return sorted(edits, key=lambda edit: edit.asked)

    def active_spans(self, job):
        """Each resume, with the pause that ended it."""
        never = Edit("pause", job, inf, inf)
        return zip(self.edits_of(job, "resume"), [*self.edits_of(job, "pause"), never], strict=False)


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
