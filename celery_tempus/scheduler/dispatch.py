"""Dispatch: get a batch from the store, publish it with no transaction open, and record that.

In a burst, other threads record the last batch and fetch the next while this one is being published.
"""

from __future__ import annotations

import logging
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from kombu import Producer

from celery_tempus.broker.publishing.publisher import Publisher
from celery_tempus.celery_hooks.transports import can_collect_commands
from celery_tempus.context import Context
from celery_tempus.engine.runs import outbox
from celery_tempus.scheduler.batch_fetcher import BatchFetcher, FetchedBatches
from celery_tempus.sources.declarations import Declarations

logger = logging.getLogger("celery_tempus")

_MOST_LOGGED = 20


class Dispatcher:
    """Publishes the batches that `BatchFetcher` supplies, and records what became of them."""

    def __init__(self, context: Context, declarations: Declarations, fetcher: BatchFetcher) -> None:
        self._store = context.store
        self._fetcher = fetcher
        self._publisher = Publisher(
            context.app, context.store, declarations.in_code, scheduler=declarations.scheduler
        )
        self._unrecorded: deque[tuple[outbox.Batch, outbox.PublishResult]] = deque()
        self._helper = ThreadPoolExecutor(2, "tempus-burst", initializer=context.app.set_current)
        self._fetching: Future[FetchedBatches] | None = None
        self._recording: Future[None] | None = None

    @property
    def is_in_burst(self) -> bool:
        return self._fetching is not None

    def dispatch(self, producer: Producer, plan: bool, take: bool) -> FetchedBatches:
        fetching, self._fetching = self._fetching, None
        fetched = fetching.result() if fetching else self._fetcher.fetch(plan, take)
        self._fetcher.unrecorded.update(batch.sender for batch in fetched.batches if batch.runs)
        if fetched.has_more and plan and can_collect_commands(producer):
            self._fetching = self._helper.submit(self._fetcher.fetch, True, True)
        in_hand = [(batch, outbox.PublishResult()) for batch in fetched.batches if batch.runs]
        try:
            # A crash must leave no more than one fetch published and not recorded.
            self._publisher.publish_all(in_hand, producer, before_sending=self._await_recording)
            self._await_recording()
        except BaseException:
            with suppress(Exception):
                self._await_recording()
            self._unrecorded.extend(in_hand)
            with suppress(Exception):
                self.record_all()
            raise
        finally:
            for batch, result in in_hand:
                _log(batch, result)
        self._unrecorded.extend(in_hand)
        if self._fetching:
            self._recording = self._helper.submit(self._write_results)
        else:
            self.record_all()
        return fetched

    def record_all(self) -> None:
        """End a burst, giving back what was fetched ahead, and record everything."""
        fetching, self._fetching = self._fetching, None
        if fetching and not fetching.exception():
            self._unrecorded.extend(
                (batch, outbox.PublishResult()) for batch in fetching.result().batches if batch.runs
            )
        with suppress(Exception):
            self._await_recording()
        self._write_results()

    def close(self) -> None:
        self._helper.shutdown(wait=False)

    def _await_recording(self) -> None:
        settling, self._recording = self._recording, None
        if settling:
            settling.result()

    def _write_results(self) -> None:
        """Record the results, keeping each until it is written, or its batch would be published again."""
        while self._unrecorded:
            self._store.write(outbox.record_batch, *self._unrecorded[0])
            self._publisher.recorded.add(*self._unrecorded[0])
            self._fetcher.unrecorded.discard(self._unrecorded.popleft()[0].sender)


def _log(batch: outbox.Batch, result: outbox.PublishResult) -> None:
    published = [run for runs in result.published.values() for run in runs]
    if len(published) > _MOST_LOGGED:
        logger.info("Sent %d due runs.", len(published))
    else:
        for run in published:
            logger.info("Sending due task %s (%s) as run %s", run.job or run.task, run.task, run.id)
    for run in batch.runs if result.refused else ():
        if outcome := result.refused.get(run.id):
            logger.error("Run %s of %s could not be sent: %s", run.id, run.job or run.task, outcome.error)
