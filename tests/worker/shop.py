"""One app whose tasks end in every way, and a client that calls them as a user's code would."""

import gc
import runpy
from types import SimpleNamespace

from celery import _state, states

from celery_tempus import Job
from celery_tempus.model.run import UNFINISHED
from tests.support.cluster import stop_awaiting_results
from tests.support.waiting import wait_for

SOURCE = r"""
import signal, sys, threading
from functools import partial
from celery import exceptions
from celery.signals import worker_ready
from celery_tempus import signals

task = partial(app.task, shared=False, bind=True)
TWICE = Retry(attempts=2, delay=0.05)

class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(threading.Lock())

class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no words")
    __repr__ = __str__

ERRORS = {
    "raise": lambda: KeyError("boom"),
    "give up": lambda: NoRetry("hopeless"),
    "ignore": exceptions.Ignore,
    "reject": lambda: exceptions.Reject("no", requeue=False),
    "requeue": lambda: exceptions.Reject("later", requeue=True),
    "unpicklable": lambda: Unpicklable(1, 2),
    "unprintable": Unprintable,
    "odd error": lambda: ValueError("a\x00b\ud800c"),
    "exit": SystemExit,
}
RESULTS = {"ok": lambda: "done", "object": object, "odd result": lambda: "a\x00b\ud800c"}

def act(self, *steps):
    # One step for each attempt; the last is repeated.
    run = current_run()
    note("start", attempt=run.attempt, retries=self.request.retries)
    step = steps[min(run.attempt, len(steps)) - 1]
    if step in ERRORS:
        raise ERRORS[step]()
    if step == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if step == "retry":
        raise self.retry(exc=KeyError("boom"), countdown=0.05)
    if step == "retry later":
        raise self.retry(countdown=600)
    if step == "replace":
        return self.replace(echo.s("stand-in"))
    if step in ("hold", "stubborn"):
        while True:
            try:
                wait_until_released(run.id)
                note("released")
                return "done"
            except exceptions.SoftTimeLimitExceeded:
                if step == "hold":
                    raise
    return RESULTS[step]()

plain = task(name="plain")(act)
late = task(name="late", acks_late=True)(act)
redelivered = task(name="redelivered", acks_late=True, reject_on_worker_lost=True)(act)
revived = task(name="revived", retry_on_worker_lost=True, max_retries=1, default_retry_delay=0.05)(act)
auto = task(name="auto", autoretry_for=(KeyError,), max_retries=2, default_retry_delay=0.05)(act)
durable = task(name="durable", base=TempusTask, retry_policy=TWICE)(act)
durable_late = task(
    name="durable_late", base=TempusTask, retry_policy=None, acks_late=True, reject_on_worker_lost=True
)(act)
durable_revived = task(
    name="durable_revived", base=TempusTask, retry_policy=None, retry_on_worker_lost=True,
    default_retry_delay=600,
)(act)
durable_slow = task(
    name="durable_slow", base=TempusTask, time_limit=2, retry_policy=Retry(delay=0.05, timeouts=True)
)(act)
single = task(name="single", base=SingletonTask)(act)
in_line = task(name="in_line", base=SingletonTask, overlap="queue")(act)

def export(self, customer, form="csv", options=None):
    return act(self, "hold")

by_arguments = task(name="by_arguments", base=SingletonTask)(export)
by_name = task(name="by_name", base=SingletonTask, lock_key=["customer"])(export)
by_function = task(name="by_function", base=SingletonTask, lock_key=lambda customer, **_: customer)(export)

@task(name="echo")
def echo(self, value=None):
    note("echo", value=value)
    return value

@task(name="errback", bind=False)
def errback(request, error, traceback):
    note("errback", task_id=request.id, retries=request.retries)

def listen(name):
    def hear(sender, run, **_):
        note("signal", task_id=run.id, name=name, sender=sender)
        if sender == "dies-after" and name == "succeeded":
            os.kill(os.getpid(), signal.SIGKILL)
        if sender == "heard":
            raise RuntimeError("a faulty receiver")
    getattr(signals, f"run_{name}").connect(hear, weak=False)

def notice_dead_children_soon(sender, **_):
    # Celery takes up to 5 s for each.
    if sender.pool.uses_semaphore:
        sender.timer.call_repeatedly(0.1, sender.pool.maintain_pool)

if __name__ == "shop":
    worker_ready.connect(notice_dead_children_soon)
    for name in ("started", "retrying", "succeeded", "dead"):
        listen(name)
"""


class Shop:
    def __init__(self, cluster, **conf):
        self.cluster = cluster
        cluster.write_app(SOURCE, result_backend=cluster.broker_url, worker_lost_wait=0.2, **conf)
        current = _state._tls.current_app
        self.tasks = SimpleNamespace(**runpy.run_path(str(cluster.folder / "shop.py")))
        _state._set_current_app(current)
        self.app, self.tempus = self.tasks.app, self.tasks.tempus
        self.runs, self.jobs = self.tempus.runs, self.tempus.jobs

    def close(self):
        gc.collect()
        stop_awaiting_results(self.app)
        self.tempus.close()
        self.app.close()

    def run_job(self, name, task, *steps, **fields):
        self.jobs.save(Job(name=name, task=task, args=list(steps), **fields))
        return self.jobs.run(name)

    def notes(self, event, handle):
        return [entry for entry in self.cluster.ledger(event) if entry["task_id"] == handle.id]

    def started(self, handle, count=1):
        wait_for(lambda: len(self.notes("start", handle)) >= count, f"start {count} of {handle.id}")

    def ended(self, handle):
        def run_if_over():
            run = self.runs.get(handle.id)
            return run and run.state not in UNFINISHED and (run.state != "sent" or run.started_at) and run

        return wait_for(run_if_over, f"run {handle.id} to end")

    def story(self, handle):
        """How the run ended, and how often its body started."""
        return self.ended(handle).state, len(self.notes("start", handle))

    def finish(self, handle):
        self.cluster.release(handle.id)
        assert self.ended(handle).state == "succeeded"

    def result(self, handle):
        """The final state and value in Celery's result backend."""

        def if_ready():
            meta = self.app.backend.get_task_meta(handle.id, cache=False)
            return meta["status"] in states.READY_STATES and (meta["status"], meta["result"])

        return wait_for(if_ready, f"the AsyncResult of {handle.id}")
