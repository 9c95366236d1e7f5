import json
from datetime import datetime

from celery_tempus.context import Context
from celery_tempus.sources.declarations import Declarations
from tests.support.driver import START


def instants(job, count=5):
    timetable, found = job.timetable(job.zone, job.anchor), [START]
    while len(found) <= count and (following := timetable.next_after(found[-1])):
        found.append(following)
    return found[1:]


def times(texts):
    return [datetime.fromisoformat(text) for text in texts]


def changes(result):
    return {change["name"]: change for change in json.loads(result.stdout)}


def start_beat(driver, entries, stock_file=None):
    Declarations(Context.of(driver.app), entries, 300, stock_file).reconcile()
