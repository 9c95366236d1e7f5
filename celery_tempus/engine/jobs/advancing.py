"""Moves the clocks and counters of the jobs that a transaction has planned."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Integer, Table, bindparam, case

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Tx
from celery_tempus.db.types import Moment

_WORTH_A_STATEMENT = 50


class Advance(NamedTuple):
    """What one planning does to a job's row."""

    next_run_at: datetime | None
    last_planned_at: datetime | None
    cadence: int
    started: int
    skipped: int


def _moved_clock(table: Table, given: Mapping[str, Any]) -> dict[str, Any]:
    c = table.c
    return {
        **{name: given[name] for name in ("next_run_at", "last_planned_at", "cadence")},
        "owed_since": None,
        "problem": None,
        "run_count": c.run_count + given["started"],
        "skips_in_row": case((given["started"] == 0, c.skips_in_row), else_=0) + given["skipped"],
    }


@prebuilt
def _move_together(tables: Tables, dialect: Dialect) -> Any:
    given = {
        name: bindparam(f"given_{name}", type_=Moment if name.endswith("_at") else Integer)
        for name in Advance._fields
    }
    jobs = tables.jobs
    return jobs.update().where(dialect.among(jobs.c.name, "names")).values(_moved_clock(jobs, given))


def move_clocks(tx: Tx, advances: Mapping[Advance, list[str]]) -> None:
    """Apply each advance to the jobs named. Many jobs on one schedule share a statement."""
    others: list[dict[str, Any]] = []
    for advance, names in advances.items():
        values = advance._asdict()
        if len(names) < _WORTH_A_STATEMENT:
            others += [{**values, "name": name} for name in names]
        else:
            given = {f"given_{name}": value for name, value in values.items()}
            tx.execute(_move_together(tx.tables, tx.dialect), {**given, "names": tx.dialect.listed(names)})
    tx.update_each(tx.tables.jobs, others, _moved_clock)
