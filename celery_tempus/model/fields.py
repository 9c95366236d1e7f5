"""What the validated models share: field types, and errors that name the field."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from celery_tempus.errors import InvalidInput
from celery_tempus.model import field_schemas
from celery_tempus.model.text import check_name
from celery_tempus.schedules import Calendar, Schedule, parse_duration, parse_instant

M = TypeVar("M", bound=BaseModel)

Name = Annotated[str, AfterValidator(check_name), WithJsonSchema(field_schemas.NAME)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration), WithJsonSchema(field_schemas.DURATION)]
PositiveDuration = Annotated[
    Duration, Field(gt=timedelta(0)), WithJsonSchema(field_schemas.POSITIVE_DURATION)
]
Instant = Annotated[datetime, BeforeValidator(parse_instant), WithJsonSchema(field_schemas.INSTANT)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]


def listed(value: Any) -> Any:
    """Return the value as a list: one item becomes a list of it, and None an empty one."""
    if value is None:
        return []
    return value if isinstance(value, (list, tuple)) else [value]


def one_or_list(parse: Callable[[Any], Any], item: Any) -> BeforeValidator:
    """Make the validator of a field that takes one `item` or a list. `parse` starts from `listed`."""
    return BeforeValidator(parse, json_schema_input_type=item | list[item] | None)


def did_you_mean(word: str, choices: Any) -> str:
    close = difflib.get_close_matches(word, choices, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


class Model(BaseModel):
    """The base of the validated models. It refuses an unknown field, and suggests the nearest known one."""

    model_config = ConfigDict(
        extra="forbid",
        validate_assignment=True,
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = cls.__pydantic_fields__
            for key in data:
                if key not in known:
                    raise ValueError(f"unknown field {key!r}{did_you_mean(str(key), known)}")
        return data

    def to_data(self) -> dict[str, Any]:
        """The fields that differ from their defaults, in the form that files and the store use."""
        defaults, given = _defaults(type(self)), self.__pydantic_fields_set__
        return {
            name: value if type(value) in _PLAIN_TYPES else plain(value)
            for name, value in self.__dict__.items()
            # Lists and dicts can be filled in place, which does not mark them as set.
            if (name in given or (value and type(value) in (list, dict))) and value != defaults[name]
        }

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Any:
        """Copy the model with changes, which are validated, unlike in pydantic's own method."""
        copy = super().model_copy(deep=deep)
        for name, value in (update or {}).items():
            setattr(copy, name, value)
        return copy


_PLAIN_TYPES = {str, int, bool, list, dict}


@cache
def _defaults(model: type[Model]) -> dict[str, Any]:
    return {name: field.get_default(call_default_factory=True) for name, field in model.model_fields.items()}


def plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        return int(seconds) if seconds.is_integer() else seconds
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, (Model, Schedule, Calendar)):
        return value.to_data()
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    return value


def problems(error: Exception) -> list[tuple[str, str]]:
    """List an error's (field, message) pairs. The field is empty where the message names it."""
    if not isinstance(error, ValidationError):
        return [("", str(error))]
    return [
        (
            ".".join(part for part in item["loc"] if isinstance(part, str)),
            item["msg"].removeprefix("Value error, "),
        )
        for item in error.errors()
    ]


def explain(error: Exception) -> str:
    return "; ".join(f"{field}: {message}" if field else message for field, message in problems(error))


def validated(model: type[M], data: Any) -> M:
    try:
        return model.model_validate(data)
    except ValueError as error:
        raise InvalidInput(explain(error), dict(problems(error))) from None
