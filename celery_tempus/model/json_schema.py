"""The JSON Schemas of a job and of a jobs file, generated from the model."""

from __future__ import annotations

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from celery_tempus.model.canvas import CALL_FIELDS_OF_STEPS
from celery_tempus.model.field_schemas import Schema
from celery_tempus.model.fields import plain
from celery_tempus.model.http_call import HttpCall
from celery_tempus.model.job import JOB_FIELDS, Job

_DURATION = "Seconds, or text such as 90s or 2h."
_DESCRIPTIONS = {
    "Job": {
        "name": "Unique, and case-sensitive.",
        "task": "The Celery task's name.",
        "workflow": "In place of a task: a chain, a group or a step, nested freely.",
        "schedule": "One schedule or a list. Without any, it runs only by a link or by hand.",
        "timezone": "An IANA name, for schedules and bounds that carry none. By default the app's.",
        "calendar": "Business days. Instants on other days are dropped or moved.",
        "starts_at": "No instant before this ISO 8601 time runs.",
        "ends_at": "No instant after this ISO 8601 time runs.",
        "max_runs": "The schedule ends after this many runs.",
        "jitter": f"Delays each start by up to this much. {_DURATION}",
        "catch_up": "Which of the instants that passed during downtime run.",
        "catch_up_limit": "The most runs that catching up or queueing makes.",
        "catch_up_window": f"No older instant is caught up. {_DURATION}",
        "deadline": f"Alerts when no run of an instant has succeeded this long after it. {_DURATION}",
        "alert_after_failures": "Alerts after this many failed runs in a row.",
        "args": "The task's positional arguments.",
        "kwargs": "The task's keyword arguments.",
        "queue": "Where its runs are sent. By default, Celery's routing decides.",
        "priority": "The message's priority.",
        "expires": f"A run that has not started this long after it fell due is missed. {_DURATION}",
        "options": "The other options of apply_async.",
        "overlap": "What happens to an instant that comes while the last run is unfinished.",
        "limits": "Limits on concurrency and rate, shared by all runs that name them.",
        "retry": "The retry policy. By default the task's.",
        "timeout": f"How long an attempt may take. {_DURATION}",
        "max_failures": "Pauses the job after this many failed runs in a row.",
        "logs": "Stores the log of every attempt, while it runs. By default, only that of one that fails.",
        "then": "The jobs that follow: a name, a link, or a list of them.",
        "paused": "Stops new instants.",
        "description": "What it is for.",
        "tags": "One word or a list of them, by which to find it.",
        "project": "The project that it belongs to. It is then stored as project/name.",
    },
    "Retry": {
        "attempts": "How many in all, counting the first.",
        "delay": f"The wait before the second attempt. {_DURATION}",
        "factor": "Each wait is this many times the one before.",
        "max_delay": f"The waits grow no further. {_DURATION}",
        "jitter": "Shortens each wait by up to a quarter.",
        "delays": "The waits outright, in place of delay and factor.",
        "on": "Retry only these exception classes, by name.",
        "never_on": "Never retry these exception classes.",
        "timeouts": "Retry timeouts too.",
    },
    "Limit": {
        "name": "Runs that name the same limit share it.",
        "per": "The names of arguments. Each of their values gets the whole allowance.",
        "concurrency": "The most runs at once. 0 holds everything back.",
        "rate": "The most starts in any window, such as 10/m or 5/90s.",
    },
    "HttpCall": {
        "url": "The whole URL or, under a project's base URL, a path.",
        "method": "POST if there is a body, and otherwise GET.",
        "headers": "Each value is text, or {env: NAME} for a secret.",
        "body": "Text is sent as it is, and anything else as JSON.",
    },
    "FromEnvironment": {"env": "The name of a variable of the workers.", "prefix": "Goes before its value."},
    "Link": {
        "job": "The name of the job that follows.",
        "on": "After which ending. A lost run is a failure, and a timeout is not.",
        "delay": f"The wait before it starts. {_DURATION}",
        "pass_result": "Passes the result as its first argument.",
    },
}


class _Generator(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        return plain(dft)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Schema:
        generated = super().model_schema(schema)
        for field, description in _DESCRIPTIONS.get(schema["cls"].__name__, {}).items():
            generated["properties"][field].setdefault("description", description)
        return generated


def job_schema(ref_template: str = "#/$defs/{model}") -> Schema:
    """One job. The models that it refers to are under `$defs`."""
    schema = Job.model_json_schema(ref_template=ref_template, schema_generator=_Generator)
    call = HttpCall.model_json_schema(ref_template=ref_template, schema_generator=_Generator)
    del call["properties"]["project"]
    models = {**schema["$defs"], **call.pop("$defs"), "HttpCall": call}
    forms = [{"type": "string"}, {"$ref": ref_template.format(model="HttpCall")}]
    http = {"anyOf": forms, "description": "In place of a task: a request to make, or just its URL."}
    models.update(_canvas_schemas(schema["properties"], http, ref_template))
    canvas = [{"$ref": ref_template.format(model="Canvas")}, {"type": "null"}]
    schema["properties"]["workflow"] = {**schema["properties"]["workflow"], "anyOf": canvas}
    return {
        **schema,
        "description": "What to run, when, and under which name.",
        "properties": {**{field: schema["properties"][field] for field in JOB_FIELDS}, "http": http},
        "required": ["name"],
        "if": {"anyOf": [{"required": ["http"]}, {"required": ["workflow"]}]},
        "else": {"required": ["task"]},
        "$defs": models,
    }


def _canvas_schemas(of_job: Schema, http: Schema, ref_template: str) -> dict[str, Schema]:
    canvas = {"$ref": ref_template.format(model="Canvas")}
    parts = {"type": "array", "items": canvas}
    followers = {
        "link": {"anyOf": [canvas, parts], "description": "Runs after it has succeeded, with its result."},
        "link_error": {"anyOf": [canvas, parts], "description": "Runs once if it fails."},
    }
    step = {field: of_job[field] for field in CALL_FIELDS_OF_STEPS}
    step.update(http=http, immutable={"type": "boolean", "description": "It takes no result as an argument."})
    chain = {
        "chain": {**parts, "minItems": 1, "description": "One after another; each gets the last result."}
    }
    group = {"group": {**parts, "description": "All at once. What follows gets the list of their results."}}
    return {
        "Canvas": {
            "type": "object",
            "description": "A chain, a group or a step.",
            "properties": {**chain, **group, **step, **followers},
            "additionalProperties": False,
            "anyOf": [{"required": [field]} for field in ("chain", "group", "task", "http")],
        }
    }


def file_schema() -> Schema:
    job = job_schema()
    models = job.pop("$defs")
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "A celery_tempus jobs file",
        "description": "A list of jobs, bare or under `jobs`.",
        # Each keyword applies to only one of the types. Editors explain a mistake better so than by `anyOf`.
        "type": ["array", "object", "null"],
        "items": {"$ref": "#/$defs/Job"},
        "properties": {
            "$schema": {"type": "string"},
            "jobs": {"type": ["array", "null"], "items": {"$ref": "#/$defs/Job"}},
        },
        "patternProperties": {"^x-": {"description": "Ignored; a place for YAML anchors."}},
        "additionalProperties": False,
        "$defs": {"Job": job, **models},
    }
