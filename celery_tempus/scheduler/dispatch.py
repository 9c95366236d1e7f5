"""Dispatch: take a batch from the outbox, publish it with no transaction open, and record that."""

from __future__ import annotations

import logging
import time

from kombu import Producer

from celery_tempus.client.context import Context
from celery_tempus.client.publisher import Publisher
from celery_tempus.scheduler.declarations import Declarations
from celery_tempus.scheduler.uptime import Uptime
from celery_tempus.store import outbox

logger = logging.getLogger("celery_tempus")

_MOST_LOGGED = 20
_TIME_TO_SETTLE = 2.5


class Dispatcher:
    def __init__(self, context: Context, declarations: Declarations, uptime: Uptime) -> None:
        self._store = context.store
        self._in_code = declarations.in_code
        self._publisher = Publisher(context, declarations.in_code)
        self._uptime = uptime
        self._unsettled: tuple[outbox.Batch, outbox.Receipt] | None = None
        self._spare_lapsed_until = float("-inf")

    def note_outage(self) -> None:
        """Whoever had a batch while the database was away could neither renew its lease nor settle it."""
        self._spare_lapsed_until = time.monotonic() + _TIME_TO_SETTLE

    def dispatch(self, producer: Producer) -> outbox.Batch:
        spare = time.monotonic() < self._spare_lapsed_until
        batch = self._store.write(
            lambda tx: outbox.take(tx, self._uptime.horizon(tx.now), self._in_code, spare)
        )
        if batch.runs:
            receipt = outbox.Receipt()
            self._unsettled = batch, receipt
            try:
                self._publisher.publish(batch, producer, receipt)
            finally:
                _log(batch, receipt)
                self.settle()
        return batch

    def settle(self) -> None:
        """Kept until it is written: a batch whose lease simply lapsed would be published again."""
        if self._unsettled:
            self._store.write(outbox.settle, *self._unsettled)
            self._unsettled = None


def _log(batch: outbox.Batch, receipt: outbox.Receipt) -> None:
    published = {number for numbers in receipt.published.values() for number in numbers}
    if len(published) > _MOST_LOGGED:
        logger.info("Sent %d due runs.", len(published))
    for run in batch.runs:
        if run.id in receipt.refused:
            logger.error(
                "Run %s of %s could not be sent: %s",
                run.id,
                run.job or run.task,
                receipt.refused[run.id].error,
            )
        elif run.seq in published and len(published) <= _MOST_LOGGED:
            logger.info("Sending due task %s (%s) as run %s", run.job or run.task, run.task, run.id)
