"""Jobs' tags. A job's row holds them, and the table `job_tags` finds jobs by them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from celery_tempus.db.transaction import Tx, chunks
from celery_tempus.model.text import check_name


def as_column(tags: Iterable[str]) -> str | None:
    return "\n".join(map(check_name, tags)) or None  # a list that was changed in place is not validated


def from_column(text: str | None) -> list[str]:
    return text.split("\n") if text else []


def index(tx: Tx, columns: Mapping[str, str | None]) -> None:
    """Make the table agree with these jobs' `tags` columns."""
    table = tx.tables.job_tags
    for names in chunks(columns):
        tx.execute(table.delete().where(table.c.job.in_(names)))
    rows = [{"tag": tag, "job": job} for job, text in columns.items() for tag in set(from_column(text))]
    tx.insert(table, rows)
