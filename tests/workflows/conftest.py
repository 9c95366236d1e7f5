from types import SimpleNamespace

import pytest
from celery import Celery

from celery_tempus import Tempus, TempusTask, current_run
from celery_tempus.engine.workflows import canvases, progress
from celery_tempus.testing import Sandbox


@pytest.fixture
def shop():
    """Small tasks in a sandbox. `shop.calls` has what they noted, and `shop.broken` makes them fail."""
    with Celery("shop", broker="memory://", backend="cache+memory://", set_as_current=False) as app:
        app.conf.result_expires = None
        shop = SimpleNamespace(app=app, tempus=Tempus(app), calls=[], broken=set())

        def task(function=None, **options):
            def register(function):
                setattr(
                    shop,
                    function.__name__,
                    app.task(name=function.__name__, shared=False, **options)(function),
                )
                return getattr(shop, function.__name__)

            return register(function) if function else register

        shop.task = task

        @task
        def step(*given, name):
            shop.calls.append(name)
            if name in shop.broken:
                raise KeyError(name)
            return [name, *given] if given else name

        @task
        def add(a, b):
            return a + b

        @task
        def total(numbers):
            return sum(numbers)

        @task
        def planned():
            return current_run().planned_at.isoformat()

        @task
        def errback(request, exc, traceback, label=None):
            shop.calls.append(("errback", request.id, request.task, exc, traceback, label))

        @task(bind=True, base=TempusTask, retry_policy=None)
        def fan_out(self, names):
            shop.calls.append("fan out")
            return self.replace({"group": [{"task": "step", "kwargs": {"name": name}} for name in names]})

        shop.s = lambda name: step.s(name=name)
        with Sandbox(app) as shop.sandbox:
            yield shop


def states(tempus, workflow_id):
    """The state of each step, by its `name` or else its task."""
    steps = tempus.runs.list(workflow=workflow_id, limit=None)
    return {run.kwargs.get("name", run.task): run.state for run in steps}


def use_tiny_batches(monkeypatch):
    """Make a few steps take the ways that many thousands do."""
    monkeypatch.setattr(progress, "BATCH", 2)
    monkeypatch.setattr(progress, "_WORK", 25)
    monkeypatch.setattr(canvases, "_LARGE", 150)


@pytest.fixture(params=["at once", "in batches"])
def batches(request, monkeypatch):
    if request.param == "in batches":
        use_tiny_batches(monkeypatch)
