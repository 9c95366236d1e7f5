"""The parameters and bodies that the API takes. The pages read their filters with the same models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_origin

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from celery_tempus.admin.views import MAX_PAGE
from celery_tempus.model.call import WORKFLOW_TASK
from celery_tempus.model.fields import Model, Name, validated
from celery_tempus.model.run import State, Trigger
from celery_tempus.model.signatures import is_canvas
from celery_tempus.queries.job_search import JobStatus
from celery_tempus.schedules import parse_duration, parse_instant
from celery_tempus.sources.files import job_files

M = TypeVar("M", bound=BaseModel)

Text = Annotated[str, Field(max_length=2000)]
Time = Annotated[datetime, BeforeValidator(parse_instant)]


def parse_query(model: type[M], arguments: Mapping[str, Sequence[bytes]]) -> M:
    """Validate a query string. An empty value counts as none, since a form sends every field.

    A list's name is repeated, or its values have commas between them, as one option of a form needs.
    """
    data: dict[str, Any] = {}
    for name, given in arguments.items():
        values = [value.decode(errors="replace") for value in given if value]
        is_list = name in model.model_fields and get_origin(model.model_fields[name].annotation) is list
        if values:
            data[name] = ",".join(values).split(",") if is_list else values[-1]
    return validated(model, data)


class Nothing(Model):
    pass


class Paging(Model):
    after: Text | None = Field(default=None, description="The `next` of the page before.")
    limit: int = Field(default=50, ge=1, le=MAX_PAGE)


class JobsQuery(Paging):
    search: Text | None = Field(default=None, description="Part of a job's name or its task's.")
    state: JobStatus | None = None
    tag: Text | None = None
    prefix: Text | None = Field(default=None, description="The start of a job's name.")


class Period(Model):
    since: Time | None = Field(default=None, description="From then on. Without a zone, it is in the app's.")
    until: Time | None = Field(default=None, description="Before then.")


class RunFilter(Period):
    by: Literal["created", "planned"] | None = Field(
        default=None, description="The time of a run that `since` and `until` go by. By default, `created`."
    )
    job: Text | None = Field(default=None, description="If no job has this name, the calls of this task.")
    state: list[State] = Field(default=[])
    trigger: Trigger | None = None
    task: Text | None = None
    key: Text | None = Field(default=None, description="The key that they were submitted with.")
    queue: Text | None = None
    workflow: Text | None = Field(default=None, description="The id of the run whose steps they are.")
    span: Text | None = Field(default=None, description="That of a box among the workflow's steps.")


class RunsQuery(RunFilter, Paging):
    pass


class Bulk(Model):
    all: bool = False
    counted: str | None = Field(default=None, description="That of a count. No other run is touched.")


class Cancellation(Bulk, RunFilter):
    pass


class ActionsQuery(Period, Paging):
    actor: Text | None = Field(default=None, description="A part of a person's or a key's name.")
    action: Text | None = None
    job: Text | None = Field(default=None, description="A job's name, or a project's with a slash after it.")


class LogQuery(Model):
    attempt: int | None = Field(default=None, ge=1, description="By default the latest that has started.")


class DeadLetterFilter(Model):
    job: Text | None = None
    like: Text | None = Field(default=None, description="A dead letter's id, for all of its group.")
    search: Text | None = Field(default=None, description="A part of the error, or of its place in the code.")


class DeadLettersQuery(DeadLetterFilter, Paging):
    pass


class PreviewQuery(Model):
    schedule: str = Field(description='A cron expression, a rule, or JSON such as {"every": "90s"}.')
    timezone: Text | None = None
    count: int = Field(default=5, ge=1, le=100)
    calendar: str | None = Field(default=None, description='JSON such as {"country": "US", "roll": "next"}.')
    starts_at: Text | None = None
    ends_at: Text | None = None
    max_runs: Text | None = None
    paused: bool | None = Field(default=None, description="By default, as the stored job's definition says.")
    job: Text | None = Field(default=None, description="A stored job, for its instants if it were saved so.")


class JobsFile(NamedTuple):
    """A jobs file that has not been parsed yet."""

    content: bytes
    format: job_files.Format
    name: str  # as an error message calls it


class VersionQuery(Model):
    version: Text | None = Field(
        default=None, description="The `version` that you read. If it has changed since, the status is 409."
    )


class SaveQuery(VersionQuery):
    only_new: bool = Field(default=False, description="Refuse to replace one of that name.")


class JobEdit(Model):
    changes: dict[str, Any] = Field(
        description="Fields with their new values; null unsets one. `retry.attempts` names a part of a field."
    )


class SyncQuery(Model):
    prune: bool = Field(default=False, description="Pause the jobs that this source no longer declares.")
    dry_run: bool = False
    source: Name | None = Field(
        default=None,
        description="The name under which it owns its jobs. Pruning outside a project needs one.",
    )
    project: Name | None = Field(default=None, description="The jobs' project. A project's key needs none.")


class Arguments(Model):
    args: list[Any] | None = Field(default=None, description="In place of the job's own.")
    kwargs: dict[str, Any] | None = Field(default=None, description="Laid over the job's own.")


class OneShot(Model):
    task: Name = Field(default=WORKFLOW_TASK, description="Give it, or `workflow`.")
    workflow: dict[str, Any] | None = Field(default=None, description="A chain or a group, as in a job.")
    args: list[Any] = Field(default=[])
    kwargs: dict[str, Any] = Field(default={})
    queue: Name | None = None
    options: dict[str, Any] = Field(default={}, description="The other options of apply_async.")
    at: Text | None = Field(default=None, description="A time, or a cron expression for its next instant.")
    after: float | Text | None = Field(default=None, description="Seconds, or text such as 90s or 2h.")
    key: Text | None = Field(default=None, description="It replaces this key's run, if that has not started.")
    max_wait: float | Text | None = Field(default=None, description="How long its key may put the work off.")

    @model_validator(mode="after")
    def _has_task_or_workflow(self) -> OneShot:
        if self.workflow is None and self.task == WORKFLOW_TASK:
            raise ValueError("task: give it, or `workflow`")
        if self.workflow is not None and not is_canvas(self.workflow):
            raise ValueError("workflow: must have `chain` or `group`")
        if self.workflow and (
            self.task != WORKFLOW_TASK or self.args or self.kwargs or self.queue or self.options
        ):
            raise ValueError("workflow: its steps have the tasks, arguments, queues and options")
        return self


class OneShots(Model):
    runs: list[OneShot]


class Pause(Model):
    reason: Text | None = None
    until: Text | None = Field(
        default=None, description="When it resumes by itself: a duration, or a time, by default in its zone."
    )


class Backfill(Model):
    start: Time
    end: Time
    dry_run: bool = Field(default=False, description="Only count the runs.")
    at_most: int | None = Field(default=None, ge=0, description="If it would make more, the status is 409.")


class Choice(Bulk, DeadLetterFilter):
    ids: list[Text] | None = Field(default=None, max_length=10_000)


class Replay(Choice):
    args: list[Any] | None = Field(default=None, description="In place of their own.")
    kwargs: dict[str, Any] | None = None


class SaveProjectQuery(SaveQuery):
    dry_run: bool = Field(default=False, description="Only say, in `notes`, what it would do to the jobs.")


class Person(Model):
    person: Name


class KeyRequest(Model):
    project: Name | None = Field(description="Null makes an operator's key, which reaches every job.")


class Rotation(Model):
    grace: Annotated[timedelta, BeforeValidator(parse_duration, json_schema_input_type=float | str)] = Field(
        default=timedelta(hours=1), description="For how long the old key goes on working."
    )


class Error(BaseModel):
    error: str
    fields: dict[str, str] = Field(description="What is wrong with each field, where that is known.")
