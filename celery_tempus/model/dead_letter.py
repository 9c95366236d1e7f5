"""A dead letter outside the store: all that it takes to read it and to replay it."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from celery_tempus.model import codec
from celery_tempus.model.call import decode_call, encode_call
from celery_tempus.model.canvas import checked
from celery_tempus.model.fields import Count, Name
from celery_tempus.model.run import State, Trigger
from celery_tempus.model.text import check_storable
from celery_tempus.schedules.instants import aware_utc

Text = Annotated[str, AfterValidator(check_storable)]
Moment = Annotated[AwareDatetime, AfterValidator(aware_utc)]


def _replayable(call: dict[str, Any]) -> dict[str, Any]:
    if call.get("workflow") is not None:
        checked(codec.decode(codec.encode_nested(call["workflow"])))
    decode_call(encode_call(call)).check_savable()
    return call


def _storable(result: Any) -> Any:
    codec.encode(result)
    return result


class DeadLetterAttempt(BaseModel):
    model_config = ConfigDict(from_attributes=True, defer_build=True)

    number: Count
    state: State
    worker: Name | None = None
    started_at: Moment | None = None
    finished_at: Moment | None = None
    error: Text | None = None
    traceback: Text | None = None
    reason: Text | None = None


class DeadLetterRecord(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True, defer_build=True)

    id: Name
    job: Name | None = None
    task: Name
    call: Annotated[dict[str, Any], AfterValidator(_replayable)]
    state: Literal["failed", "timeout", "lost"]
    trigger: Trigger
    attempt: Count
    planned_at: Moment
    started_at: Moment | None = None
    finished_at: Moment
    queue: Name | None = None
    worker: Name | None = None
    parent_id: Name | None = None
    lock_key: Name | None = None
    in_code: bool = False
    error: Text | None = None
    reason: Text | None = None
    result: Annotated[Any, AfterValidator(_storable)] = None  # the reply to an HTTP job
    attempts: list[DeadLetterAttempt] = Field(default=[])
