"""The source of the app modules that a cluster's processes import."""

import ast
import pickle
from textwrap import dedent

PRELUDE = """\
import json, os, pickle, time
from celery import Celery, current_task, shared_task

app = Celery({name!r}, broker={broker_url!r})
{settings}

def note(event, **fields):
    task_id = current_task.request.id if current_task else None
    entry = dict(event=event, time=time.time(), pid=os.getpid(), task_id=task_id) | fields
    ledger = os.open({ledger!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    try:
        os.write(ledger, json.dumps(entry, default=repr).encode() + b"\\n")
    finally:
        os.close(ledger)

def wait_until_released(name):
    while not os.path.exists(os.path.join({releases!r}, str(name))):
        time.sleep(0.02)

"""

TEMPUS = """\
from celery_tempus import *

tempus = Tempus(app)

"""


def app_source(source, *, name, broker_url, conf, tempus, ledger, releases):
    settings = "\n".join(f"app.conf[{key!r}] = {_expression(value)}" for key, value in conf.items())
    prelude = PRELUDE.format(
        name=name, broker_url=broker_url, settings=settings, ledger=str(ledger), releases=str(releases)
    )
    return prelude + (TEMPUS if tempus else "") + dedent(source)


def _expression(value):
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return f"pickle.loads({pickle.dumps(value)!r})"
    return repr(value)
