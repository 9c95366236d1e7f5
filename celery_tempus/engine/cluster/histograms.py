"""Adds a worker's counts to the histograms of the whole cluster."""

from __future__ import annotations

from collections.abc import Mapping

from celery_tempus.db.transaction import Tx
from celery_tempus.model.histograms import Bucket


def add(tx: Tx, counts: Mapping[Bucket, tuple[int, float]]) -> None:
    """Add a number of attempts, and their seconds, to each bucket."""
    table = tx.tables.histograms
    c, buckets = table.c, sorted(counts)  # so that all workers lock the rows in one order
    tx.insert(table, [{**bucket._asdict(), "created_at": tx.now} for bucket in buckets], skip_duplicates=True)
    for bucket in buckets:
        attempts, seconds = counts[bucket]
        its_row = table.update().filter_by(**bucket._asdict())
        tx.execute(its_row.values(attempts=c.attempts + attempts, seconds=c.seconds + seconds))
