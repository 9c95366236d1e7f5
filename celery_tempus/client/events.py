"""Turns committed changes into signals for users' own code."""

from __future__ import annotations

from celery_tempus import signals
from celery_tempus.model.run import DEAD
from celery_tempus.store import runs
from celery_tempus.store.database import Store
from celery_tempus.store.tx import News, chunks

_RUN_SIGNALS = {
    "running": signals.run_started,
    "succeeded": signals.run_succeeded,
    "retrying": signals.run_retrying,
    "skipped": signals.run_skipped,
    "missed": signals.run_missed,
    "cancelled": signals.run_cancelled,
    **dict.fromkeys(DEAD, signals.run_dead),
}


def send_signals(store: Store, news: News) -> None:
    if signals.job_changed.receivers:
        for name, change in news.jobs:
            signals.job_changed.send(sender=name, name=name, change=change)
    # A run is read back only if someone is listening.
    for heard in chunks((run_id, event) for run_id, event in news.runs if _RUN_SIGNALS[event].receivers):
        found = {run.id: run for run in store.read(runs.get_many, {run_id for run_id, _ in heard})}
        for run_id, event in heard:
            if run := found.get(run_id):
                _RUN_SIGNALS[event].send(sender=run.job or run.task, run=run)
