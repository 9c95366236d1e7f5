"""Workers: their leases, and what each reports about its queues."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from datetime import timedelta

from sqlalchemy import select

from celery_tempus.store.tx import Tx


@dataclass(frozen=True, slots=True)
class Report:
    queues: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # runs whose messages it has received


def check_in(tx: Tx, worker_id: str, name: str, lease: timedelta, report: Report, stopped: bool) -> None:
    table = tx.tables.workers
    values = {
        "seen_at": tx.now,
        "alive_until": tx.now + lease,
        "stopped": stopped,
        "report_json": json.dumps(asdict(report)),
    }
    if not tx.execute(table.update().where(table.c.id == worker_id).values(values)).rowcount:
        tx.insert(
            table, [{**values, "id": worker_id, "name": name, "started_at": tx.now}], skip_duplicates=True
        )


def asked_to_stop(tx: Tx, worker_id: str) -> list[str]:
    """The claims of this worker's runs that someone has cancelled."""
    c = tx.tables.runs.c
    return tx.column(
        select(c.claim).where(c.state == "running", c.worker_id == worker_id, c.cancel_reason.is_not(None))
    )
