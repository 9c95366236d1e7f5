"""The options with which `jobs add` and `jobs edit` give a job's fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from celery_tempus.cli.session import stacked
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.job import JOB_FIELDS
from celery_tempus.sources.files import strict_yaml


def value(text: str) -> Any:
    """Parse JSON, or YAML's shorter spelling of it."""
    return strict_yaml.plain(strict_yaml.load(text), is_free_form=True)


def assignment(text: str) -> tuple[str, Any]:
    """Parse the FIELD=VALUE of `--set`."""
    field, equals, given = text.partition("=")
    if not equals:
        raise ValueError("write it as FIELD=VALUE")
    is_text = field in ("description", "schedule") and not given.startswith(("[", "{"))
    return field, given if is_text else strict_yaml.plain(
        {field: strict_yaml.load(given)}, is_free_form=False
    )[field]


calendar_option = click.option(
    "--calendar",
    type=lambda text: strict_yaml.plain(strict_yaml.load(text), is_free_form=False),
    metavar="YAML",
    help="Business days, such as '{country: US, roll: previous}'.",
)

field_options = stacked(
    click.option("--task", help="The task's name."),
    click.option(
        "--http", type=value, metavar="URL", help="In place of a task: a URL, or a mapping with url and more."
    ),
    click.option(
        "--workflow", type=value, metavar="JSON", help="In place of a task: a chain or a group of steps."
    ),
    click.option(
        "--schedule",
        "--cron",
        multiple=True,
        metavar="CRON",
        help="A cron expression or a recurrence rule; may be repeated.",
    ),
    click.option("--every", metavar="DURATION", help="An interval, such as 90s or 2h."),
    click.option("--at", metavar="TIME", help="One instant, such as 2027-03-01T09:00."),
    click.option("--timezone", metavar="ZONE", help="An IANA name."),
    calendar_option,
    click.option("--deadline", metavar="DURATION", help="Alert if an instant is not done within this long."),
    click.option("--args", type=value, metavar="JSON", help="A list."),
    click.option("--kwargs", type=value, metavar="JSON", help="A mapping."),
    click.option("--queue", help="Where its runs are sent."),
    click.option("--tag", "tags", multiple=True, help="A word to find it by; may be repeated."),
    click.option("--description", help="What it is for."),
    click.option(
        "--set",
        "others",
        type=assignment,
        multiple=True,
        metavar="FIELD=VALUE",
        help="Any other field, as YAML.",
    ),
)


def fields_from(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a job that the options give."""
    schedules = [*options["schedule"], *({kind: options[kind]} for kind in ("every", "at") if options[kind])]
    plain = (
        "task",
        "http",
        "workflow",
        "timezone",
        "calendar",
        "deadline",
        "args",
        "kwargs",
        "queue",
        "description",
    )
    return {
        **({"schedule": schedules} if schedules else {}),
        **{field: options[field] for field in plain if options[field] is not None},
        **({"tags": [*options["tags"]]} if options["tags"] else {}),
        **dict(options["others"]),
    }


def check_field(field: str) -> str:
    if field not in JOB_FIELDS:
        raise ValueError(f"a job has no field {field!r}{did_you_mean(field, JOB_FIELDS)}")
    return field
