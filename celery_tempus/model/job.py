"""A job: what to run, when, and under which name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator, model_validator

from celery_tempus.errors import InvalidInput
from celery_tempus.model.access import project_of
from celery_tempus.model.call import WORKFLOW_TASK, Call
from celery_tempus.model.canvas import refuse_paths
from celery_tempus.model.fields import Name, explain, listed, one_or_list, problems
from celery_tempus.model.http_call import HTTP_TASK, HttpCall, expand_http
from celery_tempus.model.link import Link
from celery_tempus.model.signatures import read_canvas
from celery_tempus.model.text import check_storable
from celery_tempus.model.timing import Timing

CODE = "code"
BEAT_SCHEDULE = "beat_schedule"
PERIODIC_TASKS = "django-celery-beat"
_NAME_HEADER = "periodic_task_name"  # django-celery-results stores it


class Job(Timing, Call):
    """A job's definition: which task to call, with which arguments, and when.

    The decorator, jobs files, the command line and the HTTP API all take its fields.
    """

    name: Name
    paused: bool = False
    description: Annotated[str, Field(max_length=2_000), AfterValidator(check_storable)] | None = None
    project: Name | None = None
    tags: Annotated[list[Name], Field(max_length=100), one_or_list(listed, Name)] = Field(
        default_factory=list
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthands(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if data.get("project") and (name := name_in(data)):
            is_short = name != data["name"]  # then so are the names in its links
            links = (
                {"then": links_renamed(data["then"], partial(_within, data["project"]))}
                if is_short and "then" in data
                else {}
            )
            data = {**data, "name": name, **links}
        if data.get("workflow") is not None:
            if data.get("task", WORKFLOW_TASK) != WORKFLOW_TASK or "http" in data:
                raise ValueError("workflow: it stands for `task`, so give one of them")
            return {**data, "task": WORKFLOW_TASK}
        return expand_http(data)

    @field_validator("workflow", mode="before")
    @classmethod
    def _read_canvas(cls, value: Any) -> Any:
        return None if value is None else read_canvas(value).canvas

    def check_savable(self) -> None:
        super().check_savable()
        if self.task == WORKFLOW_TASK and self.workflow is None:
            raise ValueError(f"workflow: the task {WORKFLOW_TASK} only names a workflow, so give its steps")
        if self.workflow and project_of(self.name) is None:
            try:
                refuse_paths(self.workflow)
            except ValueError as error:
                raise ValueError(f"workflow: {error}") from None
        if self.task == HTTP_TASK:
            try:
                call = HttpCall.model_validate(self.kwargs)
                if call.url.startswith("/") and project_of(self.name) is None:
                    raise ValueError("url: only a project's job can give just a path")
            except ValueError as error:
                raise ValueError(f"http: {explain(error)}") from None

    @property
    def is_defined_as_paused(self) -> bool:
        return self.paused

    def to_data(self) -> dict[str, Any]:
        data = super().to_data()
        return {
            field: data[field]
            for field in sorted(data.keys() & _FIELD_ORDER.keys(), key=_FIELD_ORDER.__getitem__)
        }

    def __repr_args__(self) -> Any:
        return [(field, getattr(self, field)) for field in self.to_data()]


TIMING_FIELDS = frozenset(Timing.model_fields)
CALL_FIELDS = frozenset(Call.model_fields)
JOB_FIELDS = tuple(
    dict.fromkeys(("name", "task", *Timing.model_fields, *Call.model_fields, *Job.model_fields))
)
_FIELD_ORDER = {field: position for position, field in enumerate(JOB_FIELDS)}


class StoredJob(Job):
    """A job as it is read from the store: the fields of `Job`, and its present state.

    `next_run_at` is its next instant. `pause_reason` and `paused_until` describe a pause. `problem` says why
    beat cannot fire it, and `origin` where it is declared.
    """

    next_run_at: datetime | None = None
    zone: str = "UTC"
    pause_reason: str | None = None
    paused_until: datetime | None = None  # when it resumes by itself
    problem: str | None = None
    source: str | None = None
    origin: str | None = None
    declared_fields: tuple[str, ...] = ()
    run_count: int = 0
    failures_in_row: int = 0
    last_success_at: datetime | None = None
    anchor: datetime | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    version: str | None = None  # of its definition
    is_only_retired: bool = False  # nothing else pauses it, so it resumes when it is declared again

    @property
    def is_defined_as_paused(self) -> bool:
        return self.paused and not self.is_only_retired and not self.paused_until

    def __repr_args__(self) -> Any:
        state = [
            (field, getattr(self, field))
            for field in ("next_run_at", "pause_reason", "paused_until", "problem")
        ]
        return [*super().__repr_args__(), *((field, value) for field, value in state if value)]


class UnreadableJob(StoredJob):
    """Stands for a row whose definition this release cannot read. Its fields are only defaults."""

    def check_savable(self) -> None:
        raise ValueError(f"saving it would erase what could not be read; give it in full. {self.problem}")


@dataclass(frozen=True, slots=True)
class Refused:
    """Takes the place of a job that was refused on its way into a list. It still counts as declared."""

    name: str
    error: InvalidInput


def _within(project: str, name: str) -> str:
    return name if "/" in name else f"{project}/{name}"


def links_renamed(links: Any, rename: Callable[[str], str]) -> list[Any]:
    """Apply `rename` to each job's name in a `then`, in whichever form it was given."""

    def renamed(link: Any) -> Any:
        link = link.to_data() if isinstance(link, Link) else link
        if isinstance(link, Mapping) and "job" in link:
            return {**link, "job": renamed(link["job"]) if isinstance(link["job"], str) else link["job"]}
        return rename(link) if link and isinstance(link, str) else link

    return [*map(renamed, listed(links))]


def name_in(value: Any) -> str | None:
    """The name under which a job, valid or not, would be stored."""
    fields = value if isinstance(value, Mapping) else {"name": getattr(value, "name", None)}
    name, project = fields.get("name"), fields.get("project")
    if not isinstance(name, str) or not name:
        return None
    return f"{project}/{name}" if project and project_of(name) != project else name


def as_job(value: Job | Mapping[str, Any] | Refused) -> Job:
    """Validate a mapping as a Job. Raises InvalidInput."""
    if isinstance(value, Refused):
        raise value.error
    if isinstance(value, Job):
        return value
    if not isinstance(value, Mapping):
        raise InvalidInput(f"A job is a Job or a mapping of its fields, not {type(value).__name__}.")
    try:
        return Job.model_validate(dict(value))
    except ValueError as error:
        raise refusal(value.get("name"), error) from None


def refusal(name: object, error: ValueError) -> InvalidInput:
    """Build the error that says why a job is refused, with a message for each field."""
    subject = "A job without a name" if name is None else f"Job {str(name)[:220]!r}"
    fields = {}
    for field, message in problems(error):
        named, _, rest = message.partition(": ")
        if not field and named in (*JOB_FIELDS, "http"):
            field, message = named, rest
        fields[field.partition(".")[0]] = message
    return InvalidInput(f"{subject} is refused: {explain(error)}", fields)


@dataclass(frozen=True, slots=True)
class Declaration:
    """A job as a source states it. Only the fields that it sets belong to the source."""

    job: Job
    origin: str
    in_code: bool = False
    code_version: str = ""  # when it changes, a schedule that lives in code is asked again at once


def merge(stored: Mapping[str, Any], once_declared: list[str], job: Job) -> dict[str, Any]:
    """Merge a declaration into a stored job.

    Declared fields win, those no longer declared return to their defaults, and the rest stay as edited.
    """
    owned = {*once_declared, *job.model_fields_set}
    merged = {**{field: value for field, value in stored.items() if field not in owned}, **job.to_data()}
    # An import from django-celery-beat set this header, which that gave to every entry, whatever its options.
    stored_headers, options = stored.get("options", {}).get("headers"), merged.get("options", {})
    if isinstance(stored_headers, dict) and stored_headers.get(_NAME_HEADER) == job.name:
        headers = options.get("headers") or {}
        if isinstance(headers, dict):
            merged["options"] = {**options, "headers": {_NAME_HEADER: job.name, **headers}}
    return merged
