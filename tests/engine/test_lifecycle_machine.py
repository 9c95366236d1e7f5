"""Random histories of beats, workers and operators, and what must hold through all of them."""

from collections import Counter
from datetime import timedelta

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import select

from celery_tempus import Link, Retry
from celery_tempus.engine.runs import claims, outbox, recovery
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.run import DEAD, UNFINISHED
from tests.support.driver import START, at

EXCLUSIVE = ("skip", "queue", "replace")
JOBS = {
    "head": {"every": 20, "retry": Retry(2), "then": [Link("middle"), Link("tail", on="failure", delay=3)]},
    "middle": {"overlap": "queue", "expires": 90, "then": [Link("tail", on="always")]},
    "tail": {"every": 60, "overlap": "replace", "max_failures": 2},
    "free": {"every": 120, "overlap": "allow", "retry": Retry(2)},
}
FOLLOWERS = {
    ("head", "succeeded"): ["middle"],
    ("head", "failed"): ["tail"],
    ("head", "lost"): ["tail"],
    **{("middle", state): ["tail"] for state in ("succeeded", *DEAD)},
}
names = st.sampled_from(list(JOBS))
picks = st.integers(0, 30)
outcomes = st.sampled_from(
    [
        Outcome("succeeded", "1"),
        failure(ValueError("no")),
        failure(ValueError("again"), retry_in=timedelta(seconds=2)),
        Outcome("timeout"),
        Outcome("lost", redeliver=True),
        Outcome("cancelled"),
    ]
)


def pick(items, number):
    return items[number % len(items)]


def pop(items, number):
    return items.pop(number % len(items))


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, driver, seen):
        super().__init__()
        self.driver, self.seen = driver, seen
        tables = driver.store.tables
        for table in (tables.attempts, tables.runs, tables.jobs):
            driver.sql(table.delete())
        driver.move_to(0)
        self.batches, self.messages, self.delivered = [], [], []
        self.bodies, self.zombies = [], []  # zombies still run, but were taken for dead
        self.starts = Counter()
        for name, fields in JOBS.items():
            driver.save(name, **fields)
        for name in ("head", "head", "middle", "middle", "tail"):
            driver.jobs.run(name)
        self.messages += driver.dispatch()
        self.deliver(0)

    def rows(self):
        table = self.driver.store.tables.runs
        return self.driver.store.read(lambda tx: tx.all(select(table).order_by(table.c.seq)))

    def advance(self, seconds):
        self.driver.clock.moment += timedelta(seconds=seconds)

    def claim(self, ticket):
        if claimant := self.driver.claim(ticket):
            self.starts[ticket.run_id, ticket.attempt] += 1
            assert self.starts[ticket.run_id, ticket.attempt] == 1, "an attempt started twice"
            self.bodies.append(claimant)

    @rule(seconds=st.sampled_from([1, 3, 20, 45]), plans=st.booleans())
    def move_clock(self, seconds, plans):
        self.advance(seconds)
        if plans:
            self.driver.plan(serving_since=0)

    @rule(after_downtime=st.booleans())
    def plan(self, after_downtime):
        assert self.driver.plan(None if after_downtime else 0) == {}

    @rule()
    def take_and_publish(self):
        batch = self.driver.take(serving_since=0)
        if batch.runs:
            self.batches.append(batch)
            self.messages += self.driver.tickets(batch)

    @rule(tracked=st.booleans())
    def dispatch(self, tracked):
        self.messages += self.driver.dispatch(0, tracked)

    @rule()
    def dispatch_and_deliver(self):
        self.messages += self.driver.dispatch(0)
        while self.messages:
            self.deliver(0)

    @precondition(lambda self: self.batches)
    @rule(number=picks, how=st.sampled_from(["tracked", "untracked", "unsent", "never"]))
    def settle(self, number, how):
        batch = pop(self.batches, number)
        if how == "unsent":
            self.driver.store.write(outbox.record_batch, batch, outbox.PublishResult())
        elif how != "never":
            self.driver.record_batch(batch, how == "tracked")

    @precondition(lambda self: self.messages)
    @rule(number=picks)
    def deliver(self, number):
        self.delivered.append(pop(self.messages, number))
        self.claim(self.delivered[-1])

    @rule(number=picks)
    def deliver_again(self, number):
        self.claim(pick(self.delivered[::-1], number))

    @precondition(lambda self: self.bodies)
    @rule(number=picks)
    def give_back(self, number):
        claimant = pop(self.bodies, number)
        self.driver.store.write(claims.give_back, claimant)
        self.starts[claimant.header.run_id, claimant.header.attempt] -= 1

    @precondition(lambda self: self.messages)
    @rule(number=picks, refuses=st.booleans())
    def drop_unclaimed(self, number, refuses):
        claimant = claims.ClaimRequest(pop(self.messages, number), "unclaimed", "worker", "worker")
        if refuses:
            self.driver.store.write(claims.refuse, claimant, failure(KeyError("unregistered")))
        else:
            self.driver.store.write(claims.give_back, claimant)

    @precondition(lambda self: self.bodies)
    @rule(number=picks, outcome=outcomes, times=st.integers(1, 2))
    def finish(self, number, outcome, times):
        claimant = pop(self.bodies, number)
        for _ in range(times):
            assert self.driver.finish(claimant, outcome)

    @precondition(lambda self: self.bodies)
    @rule()
    def lose_workers(self):
        self.advance(21)
        assert sorted(self.driver.rescue()) == sorted(body.header.run_id for body in self.bodies)
        self.zombies += self.bodies
        self.bodies = []

    @precondition(lambda self: self.zombies)
    @rule(number=picks, outcome=outcomes)
    def finish_late(self, number, outcome):
        assert self.driver.finish(pop(self.zombies, number), outcome)

    @rule()
    def expire(self):
        self.driver.store.write(recovery.expire)

    @rule(number=picks)
    def cancel(self, number):
        self.driver.runs.cancel(pick(self.rows(), number).id)

    @rule(name=names)
    def run_by_hand(self, name):
        self.driver.jobs.run(name)

    @rule(number=picks, discards=st.booleans())
    def handle_dead_letter(self, number, discards):
        if dead := [row for row in self.rows() if row.state in DEAD]:
            row = pick(dead, number)
            handled = (self.driver.dlq.discard if discards else self.driver.dlq.replay)([row.id])
            assert len(handled) == (row.dead_at is not None)

    @rule(start=st.integers(0, 100))
    def backfill(self, start):
        self.driver.jobs.backfill("head", at(start), at(start + 40))

    @rule(overlap=st.sampled_from(EXCLUSIVE), every=st.sampled_from([20, 30]))
    def edit(self, overlap, every):
        self.driver.save("head", **{**JOBS["head"], "overlap": overlap, "every": every})

    @rule(name=names, action=st.sampled_from(["pause", "resume", "delete"]))
    def operate(self, name, action):
        getattr(self.driver.jobs, action)(name)
        if action == "delete":
            self.driver.save(name, **JOBS[name])

    @invariant()
    def promises_hold(self):
        rows = self.rows()
        running = [row for row in rows if row.state == "running"]
        assert sorted(row.claim for row in running) == sorted(body.token for body in self.bodies)
        exclusive = [row.job for row in running if row.job != "free"]
        assert len(exclusive) == len(set(exclusive)), "an exclusive job overlaps"
        for row in rows:
            children = [child for child in rows if child.parent_id == row.id]
            linked = [child.job for child in children if child.triggered_by == "link"]
            assert linked == FOLLOWERS.get((row.job, row.state), []), "a link did not fire exactly once"
            assert len(children) - len(linked) <= 1, "a dead letter was replayed twice"
            if row.state not in UNFINISHED:
                assert (row.lock_wanted, row.lock_held, row.task_lock, row.wake_at) == (None,) * 4

    def teardown(self):
        """With no more faults and no more planning, every run must come to an ending."""
        for _ in range(len(self.rows()) * 4):
            while self.messages:
                self.deliver(0)
            while self.bodies:
                self.driver.finish(self.bodies.pop())
            self.advance(5)
            self.messages += self.driver.dispatch(0)
            if not self.messages and not any(row.state in UNFINISHED for row in self.rows()):
                break
        self.promises_hold()
        rows = self.rows()
        assert [(row.job, row.state) for row in rows if row.state in UNFINISHED] == []
        assert not any(row.state == "sent" and row.cancel_reason is None for row in rows)
        assert all(row.finished_at >= START for row in rows)
        self.seen.update(row.state for row in rows)


def test_random_histories_keep_every_promise_and_drain(driver, database_url):
    seen = set()
    examples = 50 if database_url.startswith("sqlite") else 6
    run_state_machine_as_test(
        lambda: Lifecycle(driver, seen),
        settings=settings(max_examples=examples, stateful_step_count=60, phases=[Phase.generate]),
    )
    assert {"succeeded", "cancelled"} <= seen
