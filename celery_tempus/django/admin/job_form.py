"""The form that adds or edits a job."""

from __future__ import annotations

from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from celery_tempus.admin.job_fields import sections
from celery_tempus.admin.views import JobDetail
from celery_tempus.admin.wording import ENGLISH
from celery_tempus.django.templatetags.tempus import as_json
from celery_tempus.errors import InvalidInput
from celery_tempus.model.http_call import HTTP_TASK
from celery_tempus.model.job import name_in
from celery_tempus.model.timing import Timing
from celery_tempus.sources import schedule_text
from celery_tempus.sources.files import job_files

_CHOICES = {
    field.path: [*field.choices.items()] for field in sections(ENGLISH.translations.gettext)["delays"].fields
}
_MASKS = "JSON. A masked value keeps the stored one."


def _line(**attributes: str) -> Any:
    return forms.TextInput({"class": "vTextField", **attributes})


def _box(rows: int, **attributes: str) -> Any:
    return forms.Textarea({"class": "vLargeTextField", "rows": rows, **attributes})


class _JsonField(forms.CharField):
    def __init__(self, kind: type, example: str, **options: Any) -> None:
        self._kind = kind
        super().__init__(required=False, widget=_box(3, placeholder=example), **options)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            data = job_files.load(text, "json") if text else self._kind()
        except ValueError as error:
            raise ValidationError(f"This is not JSON: {error}") from None
        if not isinstance(data, self._kind):
            raise ValidationError(f"This must be a JSON {'array' if self._kind is list else 'object'}.")
        return data


class JobForm(forms.Form):
    """Has the common fields, and takes the rest as JSON. Those that a source declares cannot be edited."""

    version = forms.CharField(required=False, widget=forms.HiddenInput)
    name = forms.CharField(widget=_line())
    task = forms.CharField(required=False, widget=_line(list="tasks"))  # a workflow has none
    schedule = forms.CharField(
        required=False,
        widget=_line(autocomplete="off"),
        help_text=f"{schedule_text.HELP} Leave it empty to run only by a link or by hand.",
    )
    timezone = forms.CharField(label="Time zone", required=False, widget=_line())
    args = _JsonField(list, "[]", label="Arguments", help_text=_MASKS)
    kwargs = _JsonField(dict, "{}", label="Keyword arguments", help_text=_MASKS)
    overlap = forms.ChoiceField(
        label="If the last run is unfinished", required=False, choices=_CHOICES["overlap"]
    )
    catch_up = forms.ChoiceField(label="After downtime", required=False, choices=_CHOICES["catch_up"])
    queue = forms.CharField(required=False, widget=_line())
    description = forms.CharField(required=False, widget=_box(2))
    others = _JsonField(
        dict,
        '{"retry": {"attempts": 3}, "timeout": "10m"}',
        label="Other fields",
        help_text="JSON, as in a jobs file.",
    )

    def __init__(self, data: Any, job: JobDetail | None) -> None:
        given = dict(job.definition) if job else {}
        if "http" in given:
            given.update(task=HTTP_TASK, kwargs=given.pop("http"))
        self._kept = {"paused": True} if given.pop("paused", False) else {}
        initial = {name: given.pop(name) for name in self.base_fields if name in given}
        initial["schedule"] = schedule_text.as_text(Timing(schedule=initial.get("schedule", ())).schedule)
        initial["others"] = given
        initial.update(
            {
                name: as_json(initial[name]) if initial.get(name) else ""
                for name in ("args", "kwargs", "others")
            }
        )
        super().__init__(data, initial={"name": job.name, "version": job.version, **initial} if job else {})
        for name in ("name", *job.declared_fields) if job else ():
            if name in self.fields:
                self.fields[name].disabled = True

    def clean_schedule(self) -> Any:
        text = self.cleaned_data["schedule"]
        try:
            return [schedule.to_data() for schedule in schedule_text.parse(text)] if text else []
        except ValueError as error:
            raise ValidationError(str(error)) from None

    def clean_description(self) -> Any:
        """Undo what a browser does to line breaks, and keep the stored text if that is all that differs."""
        text, stored = (
            self.cleaned_data["description"].replace("\r\n", "\n"),
            self.initial.get("description", ""),
        )
        return stored if text.splitlines() == stored.strip().splitlines() else text

    def clean_others(self) -> Any:
        others = self.cleaned_data["others"]
        if others.get("project") and name_in(
            {**others, "name": self.initial.get("name")}
        ) != self.initial.get("name"):
            raise ValidationError("project would rename the job, and a job cannot be renamed.")
        for name in others.keys() & self.fields.keys():
            raise ValidationError(f"{name} has a field of its own above.")
        return others

    def definition(self) -> dict[str, Any]:
        """Return the job as a jobs file would have it."""
        given = {name: value for name, value in self.cleaned_data.items() if value and name != "version"}
        return {**self._kept, **given.pop("others", {}), **given}

    def add_refusal(self, error: InvalidInput) -> None:
        """Show why the job was refused, at the fields that are to blame."""
        for name, message in error.fields.items():
            if name in self.fields:
                self.add_error(name, message)
        if not error.fields or error.fields.keys() - self.fields.keys():
            self.add_error(None, str(error))
