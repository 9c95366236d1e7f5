"""Workers: their heartbeats, and what each reports about its queues."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.prebuilt import NOW, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Tx


@dataclass(frozen=True, slots=True)
class Report:
    """What a worker says of itself in each heartbeat."""

    queues: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # runs whose messages it has received
    received: dict[str, int] = field(default_factory=dict)  # messages of any task so far, by `queue_key`
    is_blocked: bool = False  # a task keeps it from reading its socket, so it may hold more than it knows


@dataclass(frozen=True, slots=True)
class Worker:
    """A live worker, with its latest report."""

    id: str
    name: str
    started_at: datetime
    seen_at: datetime
    is_stopping: bool
    report: Report
    is_kept: bool = False  # a task holds its interpreter, and only its heartbeat process answers


def queue_key(queue: str, priority: int | None) -> str:
    """Name a queue and a priority, whose messages leave the broker in the order of their arrival."""
    return f"{priority or 0}:{queue}"


def check_in(tx: Tx, worker_id: str, name: str, lease: timedelta, report: Report, stopped: bool) -> None:
    table = tx.tables.workers
    values = {
        "seen_at": tx.now,
        "alive_until": tx.now + lease,
        "stopped": stopped,
        "is_kept": False,
        "can_unseal": True,
        "report_json": json.dumps(asdict(report)),
    }
    if not tx.execute(table.update().where(table.c.id == worker_id).values(values)).rowcount:
        tx.insert(
            table, [{**values, "id": worker_id, "name": name, "started_at": tx.now}], skip_duplicates=True
        )


def extend_lease(tx: Tx, worker_id: str, lease: timedelta) -> None:
    table = tx.tables.workers
    tx.execute(table.update().where(table.c.id == worker_id).values(alive_until=tx.now + lease, is_kept=True))


def live(tx: Tx) -> list[Worker]:
    table = tx.tables.workers
    rows = tx.all(select(table).where(table.c.alive_until > tx.now).order_by(table.c.name))
    return [
        Worker(
            row.id, row.name, row.started_at, row.seen_at, row.stopped, _report(row.report_json), row.is_kept
        )
        for row in rows
    ]


@prebuilt
def _older_releases(tables: Tables) -> Any:
    c = tables.workers.c
    return select(c.report_json).where(c.alive_until > NOW, ~c.can_unseal, ~c.stopped)


def queues_of_older_releases(tx: Tx) -> set[str]:
    """Return the queues that have a worker which claims runs and cannot open sealed messages."""
    reports = tx.column(_older_releases(tx.tables), {"now": tx.now})
    return {queue for text in reports for queue in _report(text).queues}


def lately_held(tx: Tx, within: timedelta) -> set[str]:
    """The runs whose messages were held by workers that are stopping, or have died within that time."""
    c = tx.tables.workers.c
    has_left = (c.alive_until > tx.now - within) & (c.stopped | (c.alive_until <= tx.now))
    return {run for text in tx.column(select(c.report_json).where(has_left)) for run in _report(text).held}


def _report(text: str) -> Report:
    data = json.loads(text)  # a newer release may report more
    return Report(**{item.name: data[item.name] for item in fields(Report) if item.name in data})


def asked_to_stop(tx: Tx, worker_id: str) -> list[str]:
    """Return the claims of this worker's runs that someone has cancelled."""
    c = tx.tables.runs.c
    return tx.column(
        select(c.claim).where(c.state == "running", c.worker_id == worker_id, c.cancel_reason.is_not(None))
    )


def claims_of(tx: Tx, worker_id: str) -> list[str]:
    """Return the tokens of the runs that the store has as running on this worker."""
    c = tx.tables.runs.c
    return tx.column(select(c.claim).where(c.state == "running", c.worker_id == worker_id))
