import json
from pathlib import Path

import pytest
from celery.schedules import solar
from jsonschema import Draft202012Validator

from celery_tempus import Job
from celery_tempus.model.json_schema import file_schema, job_schema

PUBLISHED = Path(__file__).parents[2] / "docs" / "jobs.schema.json"
RIGHT = {
    "schedule": [
        *("0 3 * * *", "*/2 * * * * *", "@daily", 90, None, [], ["0 3 * * *", {"every": 1.5}]),
        {"every": "1h 30m"},
        {"at": "2027-03-01T09:00:00Z"},
        {"cron": "0 3 1 * mon", "timezone": "Europe/Paris", "gap": "skip", "days": "and"},
        *({"solar": event, "lat": 48.9, "lon": -2} for event in solar._all_events),
    ],
    "starts_at": ["2027-03-01", "2027-03-01 09:00", "2027-03-01T09:00:00.5+01:00", None],
    "jitter": [0, 1.5, "90", "250ms", "2 hours", "1w1d"],
    "timeout": ["5m", None],
    "retry": [{}, {"attempts": 3, "on": "OSError"}, {"delays": [1, "1m"], "never_on": ["A"]}, {"delays": 5}],
    "then": ["b", {"job": "b", "on": "always", "delay": "5s"}, ["b", {"job": "c"}], None],
    "kwargs": [{"any": [{"thing": None}]}],
}
WRONG = {
    "name": ["", " a", 5, "a" * 201],
    "schedul": ["0 3 * * *"],
    "schedule": [
        *("5m", "0 3 * *", 0, True, {}, {"evry": 5}, {"every": "soon"}, {"every": 5, "at": "2027-03-01"}),
        {"at": "tomorrow"},
        {"solar": "sunset"},
    ],
    "starts_at": ["01/03/2027", 5],
    "jitter": [-1, "PT5S", "5 fortnights", None],
    "timeout": [0],
    "overlap": ["wait"],
    "priority": [256],
    "args": ["a", {}],
    "retry": [3, {"attempt": 3}, {"attempts": 0}],
    "then": [{"on": "failure"}, {"job": "b", "on": None}, [{"job": "b", "on": "error"}]],
}


def jobs(values):
    return [{"name": "a", "task": "t", field: value} for field in values for value in values[field]]


def test_the_published_file_is_current(cli):
    assert json.loads(cli("schema").stdout) == json.loads(PUBLISHED.read_text()), "Run `make docs`."
    Draft202012Validator.check_schema(file_schema())


def test_it_accepts_what_the_model_accepts_and_writes():
    validator = Draft202012Validator(job_schema())
    for job in jobs(RIGHT):
        validator.validate(job)
        validator.validate(Job.model_validate(job).to_data())


def test_it_refuses_mistakes_as_the_model_does():
    validator = Draft202012Validator(job_schema())
    for job in [{"name": "a"}, *jobs(WRONG)]:
        assert not validator.is_valid(job), job
        with pytest.raises(ValueError, match="for Job"):
            Job.model_validate(job)


def test_a_file_is_a_list_bare_or_under_jobs():
    validator, job = Draft202012Validator(file_schema()), {"name": "a", "task": "t"}
    assert all(map(validator.is_valid, ([job], {"jobs": [job], "$schema": "s", "x-shared": 1}, None)))
    assert not any(map(validator.is_valid, (job, [{}], {"jobs": [{}]}, {"job": [job]}, {"jobs": job})))


def test_every_field_is_described_and_every_default_is_valid():
    models = file_schema()["$defs"]
    for model in models.values():
        for name, field in model["properties"].items():
            assert field.get("description"), name
            if "default" in field:
                Draft202012Validator({**field, "$defs": models}).validate(field["default"])
