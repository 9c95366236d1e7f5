"""Random histories of beats, workers and operators, and what must hold through all of them."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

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

from celery_tempus import Limit, Link, Retry
from celery_tempus.engine.limits import places
from celery_tempus.engine.runs import claims, one_shots, outbox, pruning, recovery, resending
from celery_tempus.model.call import Call, encode_call
from celery_tempus.model.outcome import Outcome, failure
from celery_tempus.model.run import DEAD, UNFINISHED
from celery_tempus.model.run_header import RunHeader
from celery_tempus.model.states import NEW, Transition
from tests.support.driver import QUEUE, START, at

EXCLUSIVE = ("skip", "queue", "replace")
FEW, PACED = Limit("few", concurrency=2), Limit("paced", rate="2/4s")
JOBS = {
    "head": {"every": 20, "retry": Retry(2), "then": [Link("middle"), Link("tail", on="failure", delay=3)]},
    "middle": {"overlap": "queue", "expires": 90, "then": [Link("tail", on="always")]},
    "tail": {"every": 60, "overlap": "replace", "max_failures": 2},
    "free": {"every": 120, "overlap": "allow", "retry": Retry(2)},
    "few": {"every": 90, "overlap": "allow", "retry": Retry(2), "limits": [FEW, PACED]},
    "paced": {"every": 120, "overlap": "queue", "expires": 90, "limits": [PACED, FEW]},
    "solo": {"task": "solo", "every": 60, "overlap": "allow"},
}
SOLO_LOCK = "task:solo"
LEGAL = {(before, after) for each in Transition for before in each.before for after in each.after}
SEALED, PLAIN = (outbox.Destination(QUEUE, None, is_sealed) for is_sealed in (True, False))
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


def one_shot(task, **fields):
    return one_shots.OneShot(
        str(uuid4()), Call(task=task), encode_call({"task": task}), timedelta(0), **fields
    )


def pick(items, number):
    return items[number % len(items)]


def pop(items, number):
    return items.pop(number % len(items))


class StateWatcher:
    """Checks what each transaction did to the runs' states against the table."""

    def __init__(self, store):
        self.store, self.states, self.seen = store, {}, set()
        for name in ("write", "write_confirmed", "autocommit"):
            setattr(store, name, self.checked(getattr(store, name)))

    def checked(self, write):
        def write_and_check(*args, **kwargs):
            result = write(*args, **kwargs)
            c = self.store.tables.runs.c
            before, self.states = self.states, dict(self.store.read(lambda tx: tx.all(select(c.id, c.state))))
            steps = {(before.get(run_id, NEW), state) for run_id, state in self.states.items()}
            self.seen |= {step for step in steps if step[0] != step[1]}
            assert self.seen <= LEGAL
            return result

        return write_and_check


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, driver, seen):
        super().__init__()
        self.driver, self.seen = driver, seen
        tables = driver.store.tables
        limits = [table for table in tables.metadata.tables.values() if "limit" in table.name]
        for table in (tables.attempts, tables.runs, tables.jobs, *limits):
            driver.sql(table.delete())
        driver.move_to(0)
        self.batches, self.messages, self.delivered = [], [], []
        self.bodies, self.zombies = [], []  # zombies still run, but were taken for dead
        self.starts, self.pruned = Counter(), []
        self.limited_starts = []
        for name, fields in JOBS.items():
            driver.save(name, **fields)
        driver.jobs.run("few").cancel()  # so that there is something to prune
        for name in ("head", "head", "middle", "middle", "tail", "few", "few", "few", "paced"):
            driver.jobs.run(name)
        self.messages += driver.dispatch()
        self.deliver(0)

    def rows(self):
        table = self.driver.store.tables.runs
        return self.driver.store.read(lambda tx: tx.all(select(table).order_by(table.c.seq)))

    def advance(self, seconds):
        self.driver.clock.moment += timedelta(seconds=seconds)

    def claim(self, header):
        row = next((row for row in self.rows() if row.id == header.run_id), None)
        with suppress(*([] if row else [claims.NoRow])):
            task_lock = SOLO_LOCK if row and row.task == "solo" else None
            if request := self.driver.claim(header, task_lock=task_lock):
                self.starts[header.run_id, header.attempt] += 1
                assert self.starts[header.run_id, header.attempt] == 1, "an attempt started twice"
                assert not (header.is_sealed and row.plain_attempt == header.attempt), "a replaced copy ran"
                self.bodies.append(request)
                if row.job in ("few", "paced"):
                    self.limited_starts.append(now := self.driver.clock.now())
                    assert sum(now - at < timedelta(seconds=4) for at in self.limited_starts) <= 2, "too fast"

    def publish(self, batch, tracked=True):
        """Put a batch's messages in the broker, and return what beat would record of it."""
        result = outbox.PublishResult()
        for run, header in zip(batch.runs, self.driver.tickets(batch), strict=True):
            is_sealed = run.always_sealed or (tracked and run.plain_attempt != run.attempt)
            assert run.always_sealed == (run.job in ("few", "paced"))
            self.messages.append(header._replace(is_sealed=is_sealed))
            result.published[SEALED if is_sealed else PLAIN].append(run)
        return result

    def publish_unrecorded(self, batch, tracked=True):
        if batch and batch.runs:
            self.batches.append((batch, self.publish(batch, tracked)))

    @rule(seconds=st.sampled_from([1, 3, 20, 45]), plans=st.booleans())
    def move_clock(self, seconds, plans):
        self.advance(seconds)
        if plans:
            self.publish_unrecorded(self.driver.plan_and_take(serving_since=0))

    @rule(after_downtime=st.booleans())
    def plan(self, after_downtime):
        assert self.driver.plan(None if after_downtime else 0) == {}

    @rule(tracked=st.booleans())
    def take_and_publish(self, tracked):
        self.publish_unrecorded(self.driver.take(serving_since=0), tracked)

    @rule(tracked=st.booleans())
    def dispatch(self, tracked=True):
        batch = self.driver.take(serving_since=0)
        self.driver.store.write(outbox.record_batch, batch, self.publish(batch, tracked))

    @rule()
    def dispatch_and_deliver(self):
        self.dispatch()
        while self.messages:
            self.deliver(0)

    @precondition(lambda self: self.batches)
    @rule(number=picks, how=st.sampled_from(["published", "published", "unsent", "never"]))
    def record_batch(self, number, how):
        batch, result = pop(self.batches, number)
        if how != "never":
            self.driver.store.write(
                outbox.record_batch, batch, outbox.PublishResult() if how == "unsent" else result
            )

    @rule()
    def call(self):
        shot = one_shot("work")
        self.driver.store.autocommit(one_shots.insert_as_sealed, shot, SEALED)
        self.messages.append(RunHeader(self.driver.store.id, shot.run_id, 1, QUEUE, is_sealed=True))

    @rule()
    def call_singleton(self):
        shot = one_shot("solo", lock_key=SOLO_LOCK)
        run_id, batch = self.driver.store.write(one_shots.call, shot, False, joins=True)
        assert self.driver.runs.get(run_id).state in UNFINISHED
        self.seen.add("called" if run_id == shot.run_id else "joined")
        self.publish_unrecorded(batch)

    @rule(times=st.integers(1, 2))
    def resend(self, times):
        """Beat takes the queued messages for vanished, though they may yet be delivered."""
        store = self.driver.store
        for _ in range(times):
            self.advance(45)
            for backlog in store.read(resending.backlogs, store.clock.now()):
                if store.write(resending.resend, backlog, store.clock.now(), (), is_sure=True).plain:
                    self.seen.add("resent plain")
            self.dispatch()

    @precondition(lambda self: not self.zombies)  # no worker is as late as history is long
    @rule()
    def prune(self):
        self.advance(31)
        before = self.rows()
        self.driver.store.write(pruning.prune_runs, timedelta(seconds=30), 0)
        left = {row.id for row in self.rows()}
        for row in (row for row in before if row.id not in left):
            assert row.state not in UNFINISHED
            assert row.dead_at is None
            self.pruned.append(row)
            self.seen.add("pruned")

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
        exclusive = [row.job for row in running if row.job not in ("free", "few", "solo", None)]
        assert len(exclusive) == len(set(exclusive)), "an exclusive job overlaps"
        assert sum(row.task == "solo" for row in running) <= 1, "a singleton overlaps"
        limited = sum(row.job in ("few", "paced") for row in running)
        assert limited <= 2, "more run than the concurrency"
        slots = self.driver.store.read(lambda tx: tx.all(select(tx.tables.limit_slots)))
        in_use = [slot for slot in slots if (slot.limit_name, slot.phase) == ("few", "running")]
        assert len(in_use) == limited, "a slot has leaked"
        self.seen.update("in line" for row in rows if places.is_in_line(row))
        history = [*self.pruned, *rows]
        for row in rows:
            children = [child for child in history if child.parent_id == row.id]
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
            self.dispatch()
            if not self.messages and not any(row.state in UNFINISHED for row in self.rows()):
                break
        self.promises_hold()
        rows = self.rows()
        assert [(row.job, row.state) for row in rows if row.state in UNFINISHED] == []
        assert not any(row.state == "sent" and row.cancel_reason is None for row in rows)
        assert all(row.finished_at >= START for row in rows)
        self.seen.update(row.state for row in rows)


def test_random_histories_keep_every_promise_and_drain(driver, database_url, monkeypatch):
    monkeypatch.setattr(pruning, "KEPT_PER_JOB", 1)
    seen, watcher = set(), StateWatcher(driver.store)
    examples = 50 if database_url.startswith("sqlite") else 6
    run_state_machine_as_test(
        lambda: Lifecycle(driver, seen),
        settings=settings(max_examples=examples, stateful_step_count=60, phases=[Phase.generate]),
    )
    assert {"succeeded", "cancelled"} <= seen
    if database_url.startswith("sqlite"):
        assert {"called", "joined", "resent plain", "pruned", "in line"} <= seen
        assert {(NEW, "queued"), ("pending", "running"), ("sent", "running")} <= watcher.seen
