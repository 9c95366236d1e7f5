"""Sets Django up, and has what scripts and cases need."""

from contextlib import contextmanager, suppress

import django
from django.apps import apps
from django.db import transaction

from celery_tempus import Tempus
from shop import app, tasks

__all__ = ["app", "names", "rolled_back", "save", "tasks", "tempus", "transaction"]

if not apps.ready:
    django.setup()
tempus = Tempus(app)


def save(name, **fields):
    return tempus.jobs.save({"name": name, "task": "shop.tasks.work", "schedule": "@daily", **fields})


def names():
    return [job.name for job in tempus.jobs]


@contextmanager
def rolled_back(using=None):
    with suppress(ZeroDivisionError), transaction.atomic(using):
        yield
        raise ZeroDivisionError
