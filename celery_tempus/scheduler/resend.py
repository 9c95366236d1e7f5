"""Sends a message again when there is evidence that it is gone, and only where no copy could run twice."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from kombu import Connection

from celery_tempus.client.broker import Broker
from celery_tempus.client.context import Context
from celery_tempus.errors import BrokerUnavailable
from celery_tempus.scheduler.census import Census, QueueState, look_at, take_census
from celery_tempus.scheduler.lanes import Lane
from celery_tempus.store import outbox, queues, resending, workers
from celery_tempus.store.tx import Row
from celery_tempus.store.workers import Worker

logger = logging.getLogger("celery_tempus")

_PASS_EVERY = 2.0
_CENSUS_EVERY = 5.0
_ANSWERS_PER_SECOND = 20  # a large fleet is asked less often
_WATCH_AFTER = timedelta(seconds=3)
_ON_ITS_WAY = timedelta(seconds=0.5)  # from the broker into a worker's report
_RECENTLY = timedelta(seconds=5)
_LONGEST_DOUBT = timedelta(minutes=2)


class Resender:
    def __init__(self, context: Context) -> None:
        self._app = context.app
        self._store = context.store
        self._broker = Broker(context.app)
        self._lanes: dict[str, Lane] = {}
        self._stranger_since: dict[str, datetime] = {}
        self._suspect: dict[str, datetime] = {}
        self._next_census = float("-inf")

    def step(self) -> float:
        """Returns the seconds until the next pass."""
        started = time.monotonic()
        waiting = self._store.read(lambda tx: resending.lanes(tx, tx.now - _WATCH_AFTER))
        pause = max(_PASS_EVERY, 20 * (time.monotonic() - started))  # a huge backlog is counted less often
        keys = [workers.lane(row.queue, row.priority) for row in waiting]
        self._lanes = {key: self._lanes.get(key) or Lane() for key in keys}
        tracking = self._store.read(queues.tracking) if waiting or started >= self._next_census else None
        if tracking is None or not (tracking.known or waiting):
            return pause if tracking is None else _CENSUS_EVERY
        # The scheduling loop reports an outage.
        with suppress(BrokerUnavailable), self._broker.inspecting() as connection:
            self._inspect(connection, waiting, tracking)
        return pause

    def close(self) -> None:
        self._broker.close()

    def _inspect(self, connection: Connection, waiting: Sequence[Row], tracking: queues.Tracking) -> None:
        live = (
            [worker for worker in self._store.read(workers.live) if not worker.is_stopping] if waiting else []
        )
        states = {queue: look_at(connection, queue) for queue in {row.queue for row in waiting}}
        gone = [row for row in waiting if self._has_left(row, states[row.queue], live)]
        keys = {workers.lane(row.queue, row.priority) for row in gone}
        self._stranger_since = {key: at for key, at in self._stranger_since.items() if key in keys}
        for key in self._lanes.keys() - keys:
            self._lanes[key].doubted_since = None
        foreign = set(tracking.foreign)
        if gone or time.monotonic() >= self._next_census:
            census = take_census(self._app, connection, self._store.id)
            self._next_census = time.monotonic() + max(
                _CENSUS_EVERY, len(census.answered) / _ANSWERS_PER_SECOND
            )
            self._store.step(queues.note_consumers, census.foreign, foreign=True)
            for queue in sorted((census.foreign - foreign) & tracking.known):
                logger.warning(
                    "A worker without Tempus, or on another store, consumes %r. Runs there end `sent`.", queue
                )
            foreign |= census.foreign
            for row in gone:
                if row.queue not in foreign:
                    self._recover(row, census, states[row.queue], live)
        while foreign and self._store.write(resending.untrack, foreign) == resending.BATCH:
            pass

    def _has_left(self, row: Row, state: QueueState, live: Sequence[Worker]) -> bool:
        key, now = workers.lane(row.queue, row.priority), self._store.clock.now()
        lane, consumers = self._lanes[key], _consumers(row.queue, live)
        if not consumers:
            self._lanes[key] = Lane()
            return False
        counts = {worker.id: worker.report.received.get(key, 0) for worker in consumers}
        reporting = [worker for worker in consumers if not worker.is_kept] or consumers
        lane.hear(counts, as_of=min(worker.seen_at for worker in reporting) - _ON_ITS_WAY)
        lane.look(now, state.depth)
        if lane.drained_to is None or row.oldest > min(
            lane.drained_to - outbox.LEASE, now - resending.FIRST_RESEND
        ):
            return False
        return self._store.read(resending.any_unheld, row, lane.drained_to - outbox.LEASE, _held(consumers))

    def _recover(self, row: Row, census: Census, state: QueueState, live: Sequence[Worker]) -> None:
        lane, now = self._lanes[workers.lane(row.queue, row.priority)], self._store.clock.now()
        assert lane.drained_to is not None
        before = lane.drained_to - outbox.LEASE  # a batch is stamped before it is published
        suspect_before = self._suspect_before(row, census.accounts_for_all(row.queue, state, live), before)
        consumers = _consumers(row.queue, live)
        held = _held(consumers)
        is_blocked = any(worker.report.is_blocked or worker.is_kept for worker in consumers)
        present = [worker for worker in live if worker.is_kept or now - worker.seen_at < _RECENTLY]
        if census.accounts_for_all(row.queue, state, present):
            lane.doubted_since = None
            while suspect_before and self._store.write(resending.give_up, row, suspect_before, held):
                pass
            total = 0
            while number := self._store.write(resending.resend, row, before, held, only_once=is_blocked):
                total += number
            if total:
                logger.warning(
                    "Sending %d runs again, whose messages have vanished from %r.", total, row.queue
                )
        elif lane.doubted_since is None:
            lane.doubted_since = now
        elif not is_blocked and now - lane.doubted_since >= _LONGEST_DOUBT:
            self._store.write(resending.give_up, row, before, held)

    def _suspect_before(self, row: Row, all_are_ours: bool, before: datetime) -> datetime | None:
        """A silent stranger may have run what left the queue in its time, even if it has gone since."""
        key, now = workers.lane(row.queue, row.priority), self._store.clock.now()
        if all_are_ours:
            self._stranger_since.pop(key, None)
        # One of ours that is starting or reconnecting looks like a stranger for a moment.
        elif now - self._stranger_since.setdefault(key, now) >= _RECENTLY:
            self._suspect[key] = before
        return self._suspect.get(key)


def _consumers(queue: str, live: Sequence[Worker]) -> list[Worker]:
    return [worker for worker in live if queue in worker.report.queues]


def _held(consumers: Sequence[Worker]) -> set[str]:
    return {run_id for worker in consumers for run_id in worker.report.held}
