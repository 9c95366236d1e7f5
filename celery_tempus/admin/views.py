"""What `Admin` returns. These are the HTTP API's models, and what `--json` prints.

Their names and fields are published in the OpenAPI document, as a docstring on one would be.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic_core import to_jsonable_python

from celery_tempus.model.access import Role
from celery_tempus.model.alert import Kind
from celery_tempus.model.fields import Name
from celery_tempus.model.project import Project
from celery_tempus.model.run import DEAD, Attempt, Run
from celery_tempus.model.sync_report import Action

T = TypeVar("T")

MAX_PAGE = 500


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True, defer_build=True)


def to_json(answer: Any, indent: int | None = None) -> str:
    """Serialize a view. Arguments bypass pydantic, which cannot write half of a surrogate pair in a key."""
    text = json.dumps(
        answer, default=lambda value: vars(value) if isinstance(value, View) else to_jsonable_python(value)
    )
    return json.dumps(json.loads(text, parse_constant=str), indent=indent)  # JSON has no NaN


class Page(View, Generic[T]):
    items: list[T]
    next: str | None = Field(
        description="Pass it as `after` for the next page. A short page may have one too."
    )


def collect(
    page: Callable[..., Page[T]], limit: int, after: str | None = None, **filters: Any
) -> Iterator[T]:
    """Yield the items of one page after another, up to `limit`, or all of them for 0."""
    left = limit or sys.maxsize
    while left:
        found = page(**filters, after=after, limit=min(left, MAX_PAGE))
        yield from found.items
        after, left = found.next, left - len(found.items)
        if after is None:
            return


class Done(View):
    message: str


class ActionView(View):
    at: datetime
    actor: str
    action: str
    job: str | None
    run_id: str | None
    runs: int | None = Field(
        default=None, description="How many it cancelled, replayed, discarded or imported."
    )
    detail: str | None


def _fields_of(model: type, view_name: str, names: str) -> Any:
    """Make a view with these fields of a dataclass. They are named, so that no new one is shown unmasked."""
    types = get_type_hints(model)
    fields: dict[str, Any] = {name: (types[name], ...) for name in names.split()}
    return create_model(view_name, __base__=View, __module__=__name__, **fields)


AttemptView: Any = _fields_of(
    Attempt, "AttemptView", "number state worker started_at finished_at error traceback reason"
)
_BriefFields: Any = _fields_of(Run, "BriefFields", "id state planned_at started_at finished_at")
_OtherFields: Any = _fields_of(
    Run,
    "OtherFields",
    "job task key trigger attempt queue worker parent_id created_at due_at sent_at missed_until reason error "
    "waiting_for limit place cancel_requested is_dead_letter workflow_id has_steps",
)


class Timed:
    """Gives `seconds` to a view with `started_at` and `finished_at`."""

    @property
    def seconds(self: Any) -> float | None:
        return (
            (self.finished_at - self.started_at).total_seconds()
            if self.started_at and self.finished_at
            else None
        )


class RunBrief(_BriefFields, Timed):  # type: ignore[misc]
    pass


class RunView(_OtherFields, RunBrief):  # type: ignore[misc]
    args: Any
    kwargs: Any
    result: Any
    data_hidden: bool = Field(description="Arguments and result are null because you may not see them.")
    zone: str = Field(description="Its job's time zone.")


class ProgressView(View):
    done: int | float
    total: int | float | None
    fraction: float | None = Field(description="From 0 to 1. Null without a total.")
    message: str | None = Field(description="Null, too, if you may not see the run's arguments.")


class RunLog(View):
    run_id: str
    attempt: int
    lines: list[str] = Field(description="The last 200 at most, oldest first.")
    line_count: int = Field(description="How many the attempt has logged in all.")
    is_stored_live: bool = Field(description="If not, lines are stored only when the attempt has failed.")
    is_complete: bool = Field(description="The attempt has ended, or will not start.")
    has_next_attempt: bool


_StepFields: Any = _fields_of(
    Run, "StepFields", "id task state attempt queue started_at finished_at reason error"
)


class StepView(_StepFields, Timed):  # type: ignore[misc]
    pass


class PartView(View, Timed):
    kind: Literal["step", "chain", "group", "many"] = Field(
        description="Many steps are one box, with counts."
    )
    run: StepView | None = Field(description="A step's own, or the first of a box's that has failed.")
    parts: list[PartView] = Field(description="Its members or, for a step, what has replaced it.")
    link: list[PartView]
    link_error: list[PartView] = Field(description="Those that have fired.")
    tasks: list[str] = Field(description="The commonest in a box.")
    counts: dict[str, int] = Field(description="A box's steps, by their state.")
    started_at: datetime | None
    finished_at: datetime | None
    span: str | None = Field(description="Pass it to the list of runs, with `workflow`, for a box's steps.")

    @property
    def state(self) -> str:
        """The most telling state among a box's steps."""
        return next(
            (state for state in (*DEAD, "running", "queued") if state in self.counts),
            min(self.counts, default=""),
        )


class RunDetail(RunView):
    steps: PartView | None = Field(description="Of a workflow, or of a run that has replaced itself.")
    failed_step: RunView | None = Field(description="The step that a replay's corrected arguments go to.")
    workflow: RunView | None = Field(description="The one that it is a step of.")
    why: list[str] = Field(default=[], description="Why it has not started, if it waits.")
    progress: ProgressView | None
    attempts: list[AttemptView]
    parent: RunView | None
    children: list[RunView]
    actions: list[ActionView]


class JobView(View):
    name: str
    task: str
    schedule: Any
    schedule_in_words: str
    timezone: str
    queue: str | None
    args: Any
    kwargs: Any
    description: str | None
    tags: list[str]
    paused: bool
    pause_reason: str | None
    paused_until: datetime | None = Field(description="When it resumes by itself.")
    problem: str | None
    ended: bool = Field(
        default=False, description="Its schedule has no instant left, or it has had `max_runs`."
    )
    next_run_at: datetime | None
    failures_in_row: int
    last_success_at: datetime | None
    source: str | None
    origin: str | None = Field(description="The module or file that declares it, if one does.")
    recent: list[RunBrief] = Field(description="Newest first.")


class Instant(View):
    at: datetime
    local: str
    note: str | None = Field(description="What daylight saving or the calendar does to it.")


class LinkView(View):
    source: str
    target: str
    on: str
    delay: float


class JobDetail(JobView):
    definition: dict[str, Any] = Field(description="As a jobs file would have it. It can be saved back.")
    version: str | None = Field(
        default=None, description="It changes with the definition. Null unless you may change the job."
    )
    warnings: list[str] = Field(default=[], description="Tasks and linked jobs that may be misspelt.")
    declared_fields: list[str] = Field(
        description="These return to what `origin` says when it is next applied."
    )
    data_hidden: bool
    why: list[str] = Field(description="Why it does or does not run.")
    upcoming: list[Instant]
    links: list[LinkView]
    history: list[RunView]
    actions: list[ActionView]


class DeletedJob(View):
    name: str
    timezone: str
    history: list[RunView]
    actions: list[ActionView]


class Preview(View):
    words: str
    timezone: str
    instants: list[Instant]
    surprises: list[Instant] = Field(description="What daylight saving does to it in the coming year.")
    notes: list[str] = Field(default=[], description="Why there are no more instants, or they may differ.")


class Started(View):
    ids: list[str]


class Backfilled(Started):
    count: int = Field(default=0, description="How many runs it made or, in a dry run, would make.")
    first: datetime | None = Field(default=None, description="The instant of the first of them.")
    last: datetime | None = None


class Change(View):
    name: str
    action: Action
    fields: dict[str, tuple[Any, Any]] = Field(
        description="Each field's value before and after; null is its default."
    )
    error: str | None
    note: str | None


class Synced(View):
    dry_run: bool
    changes: list[Change]


class Counted(View):
    number: int
    counted: str = Field(description="Pass it with the action, which then applies to none but these.")


class Handled(View):
    done: dict[str, str] = Field(
        description="Each run's id with that of its replay, its own if it is discarded, or else the words "
        "`cancelled` or `asked to stop`."
    )
    refused: dict[str, str]
    warnings: dict[str, str] = Field(default={}, description="What a replay will not do, by its dead letter.")


class LetterGroup(View):
    name: str
    error_type: str
    place: str = Field(description="The line of the app's code that raised it, if that is known.")
    error: str = Field(description="That of `example`. The others' messages may differ.")
    number: int
    first_at: datetime
    last_at: datetime
    example: str = Field(description="Pass this id as `like` to list or handle the whole group.")
    may_change: bool


class LimitView(View):
    name: str
    per: list[str] = Field(description="Each value of these arguments has the whole allowance.")
    concurrency: int | None = Field(description="The value in force, as `rate` is.")
    rate: str | None
    running: int
    waiting: int
    declared_concurrency: int | None
    declared_rate: str | None
    is_overridden: bool = Field(description="An operator has set it, and it has not been reset.")
    version: str = Field(description="Pass it with a change, to be sure that nobody's is undone.")


class ReplicaView(View):
    name: str
    is_leader: bool
    is_serving: bool
    started_at: datetime
    seen_at: datetime
    clock_drift: float


class WorkerView(View):
    name: str
    queues: list[str]
    is_stopping: bool
    seen_at: datetime


class Problem(View):
    kind: Kind
    subject: str
    message: str


class Status(View):
    healthy: bool
    now: datetime
    scheduler_alive: bool
    processes_hidden: bool = Field(
        description="The leader, replicas, workers and lateness are not yours to see."
    )
    leader: str | None
    replicas: list[ReplicaView]
    workers: list[WorkerView]
    lateness: float = Field(description="For how many seconds the longest-due run has waited for a beat.")
    jobs: int
    dead_letters: int
    problems: list[Problem]


class Member(View):
    person: Name = Field(
        description="Their name in Flower's basic auth, or their address at its OAuth provider."
    )
    role: Role
    sees_data: bool = Field(
        default=False, description="Whether a reader sees arguments and replies. Other roles do."
    )


class MemberView(Member):
    is_global_administrator: bool = Field(
        description="Then they may do everything, whatever their role. Until one is named, everyone is."
    )


class KeyView(View):
    id: str
    project: str | None
    created_at: datetime
    created_by: str
    expires_at: datetime | None


class NewKey(View):
    id: str
    key: str = Field(description="Shown only this once.")


class RotatedKey(NewKey):
    old_key_ends_at: datetime


class ProjectView(View):
    settings: Project
    version: str = Field(description="Pass it with a save, to be sure that nobody's edit is undone.")
    role: Role
    jobs: int
    members: list[MemberView] = Field(description="Empty, as `keys` is, unless you administer it.")
    keys: list[KeyView]
    notes: list[str] = Field(default=[], description="What saving it did to its jobs, or would do.")
