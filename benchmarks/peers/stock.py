"""Celery's own scheduler has no store to write to, so the app builds `beat_schedule` from a file."""

import json
from pathlib import Path

from benchmarks.peers import Jobs

FILE = Path("jobs.jsonl")


def configure(app, database_url):
    groups = [Jobs(*json.loads(line)) for line in FILE.read_text().splitlines()] if FILE.exists() else []
    app.conf.beat_schedule = {
        name: {"task": "noop", "args": [name], "schedule": jobs.every, "last_run_at": jobs.last_run_at}
        for jobs in groups
        for name in jobs.names
    }


def prepare(app):
    pass


def store(app, jobs):
    with FILE.open("a") as file:
        print(json.dumps(jobs), file=file)
