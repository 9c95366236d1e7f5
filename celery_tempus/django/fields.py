"""A model field for a schedule."""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta
from functools import partialmethod
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.query_utils import DeferredAttribute

from celery_tempus.admin.wording import ENGLISH
from celery_tempus.django import forms
from celery_tempus.schedules import Schedule
from celery_tempus.sources import schedule_text


def _schedule_if_valid(value: Any) -> Any:
    """Leave a bad value as it is, for `full_clean` or `save` to refuse. One bad row must fail no query."""
    with suppress(ValidationError):
        return forms.to_schedule(value) if value else None
    return value


class _ConvertsOnAssignment(DeferredAttribute):
    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self.field.attname] = _schedule_if_valid(value)


class ScheduleField(models.Field):
    """A model field that holds a schedule. The model's `get_<name>_display()` gives it in words.

    With `min_interval`, validation refuses a schedule that fires more often than that.
    """

    description = "A schedule"
    descriptor_class = _ConvertsOnAssignment

    def __init__(
        self, *args: Any, min_interval: timedelta | float | str | None = None, **options: Any
    ) -> None:
        self.min_interval = min_interval
        super().__init__(*args, **options)

    def deconstruct(self) -> Any:
        name, path, args, options = super().deconstruct()
        limit = {} if self.min_interval is None else {"min_interval": self.min_interval}
        return name, path, args, {**options, **limit}

    def get_internal_type(self) -> str:
        return "TextField"

    def contribute_to_class(self, model: Any, name: str, **options: Any) -> None:
        super().contribute_to_class(model, name, **options)
        if f"get_{name}_display" not in vars(model):
            setattr(model, f"get_{name}_display", partialmethod(_in_words, name))

    def from_db_value(self, value: Any, *_: Any) -> Any:
        return _schedule_if_valid(value)

    def to_python(self, value: Any) -> Schedule | None:
        return forms.to_schedule(value) if value else None

    def validate(self, value: Any, instance: Any) -> None:
        super().validate(value, instance)
        if value:
            forms.check_interval(value, self.min_interval)

    def get_prep_value(self, value: Any) -> str | None:
        schedule = self.to_python(super().get_prep_value(value))
        if schedule is None:
            return None if self.null else ""
        return schedule_text.as_text([schedule])

    def value_to_string(self, instance: Any) -> str:
        return self.get_prep_value(self.value_from_object(instance)) or ""

    def formfield(self, **options: Any) -> Any:
        return super().formfield(
            **{"form_class": forms.ScheduleField, "min_interval": self.min_interval, **options}
        )


def _in_words(instance: Any, name: str) -> str:
    value = getattr(instance, name)
    return ENGLISH.schedules([value]) if isinstance(value, Schedule) else str(value or "")
