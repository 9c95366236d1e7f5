"""A job's fields as people read them: their labels, their help and their sections.

The console's form is made from this list, and so are the lines of a definition.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

from celery_tempus.model.http_call import Method
from celery_tempus.schedules import Calendar, format_duration, parse_duration
from celery_tempus.schedules.calendars import WEEKDAYS

Translate = Callable[[str], str]
Kind = Literal[
    "text",
    "verbatim",  # blanks at its ends count
    "paragraph",
    "number",
    "duration",
    "list",
    "durations",
    "json",
    "body",  # JSON or text
    "schedule",
    "choice",
    "choices",
    "flag",
    "switch",  # whether the job has a field whose parts follow
    "rows",
    "headers",  # rows that are stored as a mapping
]


class Field(NamedTuple):
    """A field of a job, or a part of one such as `retry.attempts`."""

    path: str
    label: str
    kind: Kind = "text"
    example: str = ""
    help: str = ""
    choices: Mapping[str, str] = {}
    default: Any = None
    columns: Sequence[Field] = ()

    def value_in(self, data: Mapping[str, Any]) -> Any:
        """Return its value in a definition or in a row, or None if that does not set it."""
        field, _, part = self.path.partition(".")
        value = data.get(field, {}).get(part) if part else data.get(field)
        return (
            [_header_row(*header) for header in value.items()] if value and self.kind == "headers" else value
        )

    def as_text(self, value: Any) -> str:
        """Write a plain value or a list as it is typed."""
        items = value if isinstance(value, list) else [] if value is None else [value]
        is_duration = self.kind in ("duration", "durations")
        return ", ".join(
            format_duration(parse_duration(item)) if is_duration else str(item) for item in items
        )


class Section(NamedTuple):
    name: str
    title: str
    fields: Sequence[Field]


def _header_row(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"name": name, "value": value.get("prefix"), "env": value.get("env")}
    return {"name": name, "value": value}


@cache
def sections(_: Translate) -> dict[str, Section]:
    """Return every section by its name, in the language of `_`."""
    listed = [*_what(_), *_when(_), *_failures(_), *_others(_)]
    return {section.name: section for section in listed}


def _what(_: Translate) -> list[Section]:
    masks = _("JSON. A masked value keeps the stored one.")
    task = [
        Field("task", _("Task")),
        Field("args", _("Arguments"), "json", help=masks, default="[]"),
        Field("kwargs", _("Keyword arguments"), "json", help=masks, default="{}"),
    ]
    header = [
        Field("name", _("Header"), example="Authorization"),
        Field("value", _("Value"), "verbatim", "Bearer "),
        Field("env", _("Followed by the variable"), example="SHOP_TOKEN"),
    ]
    methods = {"": _("POST with a body, or else GET"), **{method: method for method in get_args(Method)}}
    secrets = _("For a secret, name an environment variable of the workers. It is put right after the value.")
    http = [
        Field("http.url", "URL", help=_("Under a project's base URL, give only the path.")),
        Field("http.method", _("Method"), "choice", choices=methods),
        Field("http.headers", _("Headers"), "headers", help=secrets, columns=header),
        Field("http.body", _("Body"), "body", help=_("A JSON object or list, or any other text.")),
    ]
    steps = '{"chain": [{"task": "shop.fetch"}, {"task": "shop.load"}]}'
    about = [
        Field("tags", _("Tags"), "list", help=_("Words to find it by, with commas between them.")),
        Field("description", _("Description"), "paragraph"),
    ]
    return [
        Section("task", _("A task"), task),
        Section("http", _("An HTTP call"), http),
        Section("workflow", _("A workflow"), [Field("workflow", _("Steps"), "json", steps, masks)]),
        Section("about", "", about),
    ]


def _when(_: Translate) -> list[Section]:
    kinds = _("Cron, a recurrence rule, “every 90s” or “at 2027-03-01T09:00”.")
    without = _("Leave it empty to run only by a link or by hand.")
    schedule = [
        Field("schedule", _("Schedule"), "schedule", "0 3 * * *", f"{kinds} {without}"),
        Field("timezone", _("Time zone")),
    ]
    bounds = [
        Field("starts_at", _("Not before"), example="2027-03-01T09:00"),
        Field("ends_at", _("Not after"), example="2027-12-31T23:59"),
        Field("max_runs", _("End after this many runs"), "number"),
        Field("jitter", _("Delay each start by up to"), "duration", "30s"),
        Field("paused", _("Save it paused"), "flag"),
    ]
    days = dict(
        zip(WEEKDAYS, _("Monday Tuesday Wednesday Thursday Friday Saturday Sunday").split(), strict=True)
    )
    rolls = {
        "": _("do not run"),
        "previous": _("run the business day before"),
        "next": _("run the next business day"),
    }
    calendar = [
        Field("calendar", _("Run only on business days"), "switch"),
        Field("calendar.country", _("Holidays of the country"), example="US"),
        Field("calendar.subdivision", _("State or region"), example="NY"),
        Field("calendar.market", _("Holidays of the market"), example="NYSE"),
        Field("calendar.roll", _("On a closed day"), "choice", choices=rolls),
        Field("calendar.weekend", _("Weekend"), "choices", choices=days, default=Calendar().weekend),
        Field("calendar.closed", _("Also closed on"), "list", "2027-12-24, 2027-12-31"),
        Field("calendar.open", _("Open all the same on"), "list", "2027-11-27"),
        Field("calendar.offset", _("Then move by this many business days"), "number", default="0"),
    ]
    overlaps = {
        "": _("skip this one"),
        "queue": _("wait for it"),
        "replace": _("stop it and start anew"),
        "allow": _("run both"),
    }
    catch_ups = {"": _("run once"), "all": _("run every missed instant"), "none": _("run none")}
    delays = [
        Field("overlap", _("If the last run is unfinished"), "choice", choices=overlaps),
        Field("catch_up", _("After downtime"), "choice", choices=catch_ups),
        Field("catch_up_limit", _("Most runs to catch up or queue"), "number", default="100"),
        Field("catch_up_window", _("Catch up nothing older than"), "duration", "6h"),
    ]
    return [
        Section("schedule", _("When it runs"), schedule),
        Section("bounds", _("Start and end"), bounds),
        Section("calendar", _("Business days"), calendar),
        Section("delays", _("Overlap and downtime"), delays),
    ]


def _failures(_: Translate) -> list[Section]:
    retry = [
        Field("retry", _("Retry by these rules, in place of the task's own"), "switch"),
        Field("retry.attempts", _("Attempts in all"), "number", default="5"),
        Field("retry.delay", _("First wait"), "duration", default="1s"),
        Field("retry.factor", _("Multiply each wait by"), "number", default="2"),
        Field("retry.max_delay", _("Longest wait"), "duration", default="1h"),
        Field("retry.delays", _("Exact waits"), "durations", "1m, 10m, 1h"),
        Field("retry.on", _("Only for these errors"), "list", "ConnectionError"),
        Field("retry.never_on", _("Never for these errors"), "list", "ValueError"),
        Field("retry.jitter", _("Shorten each wait a little, at random"), "flag", default=True),
        Field("retry.timeouts", _("Retry after a timeout too"), "flag"),
    ]
    deadline = _("Alerts if no run has succeeded this long after its planned time.")
    alerts = [
        Field("timeout", _("Timeout"), "duration", "10m", _("How long one attempt may take.")),
        Field("deadline", _("Deadline"), "duration", "2h", deadline),
        Field("alert_after_failures", _("Alert after this many failures in a row"), "number"),
        Field("max_failures", _("Pause after this many failures in a row"), "number"),
    ]
    return [
        Section("retry", _("Retries"), retry),
        Section("alerts", _("Timeout, deadline and alerts"), alerts),
    ]


def _others(_: Translate) -> list[Section]:
    limit = [
        Field("name", _("Limit")),
        Field("concurrency", _("At once"), "number"),
        Field("rate", _("Rate"), example="10/m"),
        Field("per", _("For each value of"), "list", "customer_id"),
    ]
    endings = {
        "": _("on success"),
        "failure": _("on failure"),
        "timeout": _("on timeout"),
        "always": _("always"),
    }
    link = [
        Field("job", _("Job")),
        Field("on", _("When"), "choice", choices=endings),
        Field("delay", _("After a wait of"), "duration", default="0s"),
        Field("pass_result", _("Pass the result"), "flag"),
    ]
    sending = [
        Field("queue", _("Queue")),
        Field("priority", _("Priority"), "number"),
        Field("expires", _("Drop a run that has not started within"), "duration", "1h"),
        Field("options", _("Other options of apply_async"), "json", default="{}"),
        Field("logs", _("Keep the log of every attempt, not only of failed ones"), "flag"),
    ]
    shared = _("All runs that name the same limit share it, on all workers.")
    return [
        Section("limits", _("Limits"), [Field("limits", _("Limits"), "rows", help=shared, columns=limit)]),
        Section("then", _("Jobs that follow"), [Field("then", _("Jobs that follow"), "rows", columns=link)]),
        Section("sending", _("Queue and logs"), sending),
    ]
