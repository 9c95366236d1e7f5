"""What an operator does while the storm goes on."""

import time
from datetime import datetime, timedelta, timezone

from celery_tempus.errors import StoreError
from tests.chaos.fleet import PATIENCE
from tests.chaos.records import Edit
from tests.chaos.workload import definition


def insist(call, *args):
    """Try until the database is back."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return call(*args)
        except StoreError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def switch(storm, action, job):
    asked = time.time()
    insist(getattr(storm.jobs, action), job)
    storm.edits.append(Edit(action, job, asked, time.time()))


def pause_a_while(storm, hold, job):
    switch(storm, "pause", job)
    time.sleep(hold)
    switch(storm, "resume", job)


def save(storm, hold, job):
    version = 1 + sum((edit.action, edit.job) == ("save", job) for edit in storm.edits)
    asked = time.time()
    insist(storm.jobs.save, definition(job, version))
    storm.edits.append(Edit("save", job, asked, time.time(), version))


def run_now(storm, hold, job):
    asked = time.time()
    handle = insist(storm.jobs.run, job)
    storm.edits.append(Edit("run", job, asked, time.time(), handle.id))


def backfill(storm, hold, job):
    """Most of the range has run already, and the second time all of it has."""
    end = datetime.now(timezone.utc) - timedelta(seconds=hold / 4)
    for _ in range(2):
        insist(storm.jobs.backfill, job, end - timedelta(seconds=8), end)
        time.sleep(hold / 4)
