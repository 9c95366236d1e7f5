"""Plays beat and a worker in the test's own process, on the real store and a clock moved by hand."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from threading import Barrier
from uuid import uuid4

from celery import Celery
from sqlalchemy import select

from celery_tempus import Tempus
from celery_tempus.db.clock import Clock
from celery_tempus.engine.jobs import planning
from celery_tempus.engine.runs import batches, claims, finishing, next_runs, outbox, recovery
from celery_tempus.model import codec
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.run_header import RunHeader
from celery_tempus.scheduler.workflow_upkeep import WorkflowUpkeep

START = datetime(2030, 1, 1, tzinfo=timezone.utc)
QUEUE = "celery"


def at(seconds):
    return START + timedelta(seconds=seconds)


def offsets(runs):
    """Each run's instant, in seconds from START."""
    return [(run.planned_at - START).total_seconds() for run in runs]


def race(functions):
    """Call the functions at once, each in its own thread, and return their results."""
    barrier = Barrier(len(functions))

    def call(function):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call, functions))


class ManualClock(Clock):
    def __init__(self):
        super().__init__()
        self.moment = START

    def now(self):
        return self.moment


class Driver:
    """Drivers that share a URL and a clock stand for separate processes: each has its own connections."""

    def __init__(self, database_url, clock=None, **settings):
        self.app = Celery("driven", broker="memory://", set_as_current=False)
        self.app.conf.update({f"tempus_{name}": value for name, value in settings.items()})
        self.app.conf.tempus_database_url = database_url
        self.tempus = Tempus(self.app)
        self.jobs, self.runs, self.store = self.tempus.jobs, self.tempus.runs, self.tempus.store
        self.dlq, self.submit = self.tempus.dlq, self.tempus.submit
        self._claimed_rows = {}
        self.clock = self.store.clock = clock or ManualClock()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.tempus.close()
        self.app.close()

    def move_to(self, seconds):
        """Set the clock, in seconds from START."""
        self.clock.moment = at(seconds)

    def save(self, name="job", every=None, **fields):
        schedule = {"schedule": {"every": every}} if every else {}
        return self.jobs.save({"name": name, "task": "work", **schedule, **fields})

    def history(self, job=None, state=None):
        """Oldest first."""
        return self.runs.list(job=job, state=state, limit=None)[::-1]

    def sql(self, statement):
        """Run text or a Core statement, as someone with a database shell would."""
        if isinstance(statement, str):
            return self.store.write(lambda tx: tx.connection.exec_driver_sql(statement).rowcount)
        return self.store.write(lambda tx: tx.execute(statement).rowcount)

    def plan(self, serving_since=None):
        """Plan all that is due, as a beat that has just started or has served since that second.

        Returns the jobs that were newly set aside, each with its problem.
        """
        horizon, set_aside = self._horizon(serving_since), {}
        while (planned := self.store.write(planning.plan, horizon, {})).jobs:
            set_aside.update(planned.set_aside)
        return set_aside

    def plan_and_take(self, serving_since=None):
        """Plan one batch as beat does. Returns the runs that were inserted under a lease, if any."""
        return self.store.write(planning.plan, self._horizon(serving_since), {}, take=True).taken

    def take(self, serving_since=None):
        return self.store.write(outbox.take, self._horizon(serving_since), ())

    def record_batch(self, batch, tracked=True):
        """Record the whole batch as published, and return the tickets that its messages would carry."""
        result = outbox.PublishResult()
        result.published[outbox.Destination(QUEUE, None, tracked)] = batch.runs
        self.store.write(outbox.record_batch, batch, result)
        return self.tickets(batch)

    def tickets(self, batch):
        return [RunHeader(self.store.id, run.id, run.attempt, QUEUE) for run in batch.runs]

    def dispatch(self, serving_since=None, tracked=True):
        batch = self.take(serving_since)
        while not batch.runs and self.advance_workflows():
            batch = self.take(serving_since)
        return self.record_batch(batch, tracked)

    def advance_workflows(self):
        """Do what beat has left to do in workflows. Returns whether a step is now due."""
        upkeep = WorkflowUpkeep(self.store)
        while upkeep.advance_due():
            pass
        c = self.store.tables.runs.c
        due = select(c.id).where(c.wake_at <= self.clock.now(), c.workflow_id.is_not(None) | c.has_steps)
        return self.store.read(lambda tx: tx.first(due)) is not None

    def claim(self, ticket, worker="worker", **fields):
        """Deliver the message once. Returns the `ClaimRequest` if it won, and None if it lost."""
        claimant = claims.ClaimRequest(ticket, uuid4().hex, worker, worker, **{"is_step": True, **fields})
        won = self._claim_quickly(claimant) if batches.takes_claim(claimant) else None
        won = won or self.store.write(claims.claim, claimant)
        self._claimed_rows[claimant.token] = won
        return claimant if won else None

    def _claim_quickly(self, claimant):
        """Try both kinds of batch, since a header does not say whether its run has limits."""
        written = self.write_batch([claimant])
        with suppress(batches.NotAll):
            written = (
                written if written.claimed else self.store.write(batches.write_limited, {claimant: None}, [])
            )
        return written.claimed.get(claimant.token)

    def finish(self, claimant, result=None):
        """End the attempt with an `Outcome`, an exception or a returned value."""
        if isinstance(result, Outcome):
            outcome = result
        elif isinstance(result, BaseException):
            outcome = failure(result)
        else:
            text, is_whole = codec.encode_result(result)
            outcome = Outcome("succeeded", text, result_is_cut=not is_whole)
        row = self._claimed_rows.get(claimant.token)
        if row and (leased := self._succeed_quickly(row, outcome)) is not None:
            if leased.runs:  # as a worker does that cannot publish
                self.store.write(outbox.record_batch, leased, outbox.PublishResult())
            return True
        return self.store.write(finishing.finish, claimant.header, claimant.token, outcome)

    def _succeed_quickly(self, row, outcome):
        """Try a worker's shortcuts. Returns the runs that they have leased, or None if none applies."""
        if batches.takes_success(row, outcome):
            success = batches.Success(row, outcome, next_runs.next_step(row, outcome, self.clock.now()))
            ended = self.write_batch(successes=[success]).ended
            return (ended[row.claim] or outbox.Batch(self.clock.now())) if ended else None
        if next_runs.takes_links(row, outcome):
            return self.store.write(next_runs.succeed_and_link, row, outcome, lambda task: True)
        return None

    def write_batch(self, requests=(), successes=()):
        write = self.store.autocommit if self.store.dialect.chains_updates else self.store.write
        return write(batches.write, requests, successes)

    def start(self):
        """Dispatch and claim the one run that may start."""
        (ticket,) = self.dispatch()
        return self.claim(ticket)

    def rescue(self):
        """Returns the ids of the runs whose workers are taken for dead."""
        return self.store.write(recovery.rescue, self.store.settings.worker_lease)

    def work(self, result=None, serving_since=None):
        """Dispatch, claim and finish until nothing is due. Returns the runs in the order they started."""
        started = []
        while tickets := self.dispatch(serving_since):
            for claimant in filter(None, map(self.claim, tickets)):
                self.finish(claimant, result)
                started.append(claimant.header.run_id)
        return [self.runs.get(run_id) for run_id in started]

    def tick(self, seconds, result=None):
        """Move the clock there, plan and work."""
        self.move_to(seconds)
        self.plan()
        return self.work(result)

    def _horizon(self, serving_since):
        since = self.clock.now() if serving_since is None else at(serving_since)
        return since - self.store.settings.grace
