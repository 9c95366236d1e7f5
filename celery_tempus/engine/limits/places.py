"""Which limit a waiting run waits for, and how many runs are ahead of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from celery_tempus.db.transaction import Row, Tx, chunks


class Place(NamedTuple):
    limit: str
    number: int  # 1 for the oldest run that waits for this key


def is_in_line(row: Row) -> bool:
    has_its_lock = row.lock_held or not row.lock_key
    return bool(row.state == "pending" and row.limits_json and row.wake_at is None and has_its_lock)


def of(tx: Tx, rows: Sequence[Row]) -> dict[int, Place]:
    """Return the places of those runs that wait for a limit, by `seq`."""
    waits, lines = tx.tables.limit_waits, tx.tables.limit_lines
    seq, key, both = waits.c.run_seq, lines.c.blocked_by, waits.join(lines, lines.c.id == waits.c.line)
    found = {}
    for numbers in chunks(sorted(row.seq for row in rows if is_in_line(row))):
        query = select(seq, key, lines.c.limit_name).select_from(both)
        is_alike = key.in_({row.blocked_by for row in tx.all(query.where(seq.in_(numbers)))})
        older = select(key, func.count()).select_from(both).where(is_alike, seq < numbers[0]).group_by(key)
        counts: Counter[str] = Counter(dict(map(tuple, tx.all(older))))
        wanted = set(numbers)
        for row in tx.all(query.where(is_alike, seq.between(numbers[0], numbers[-1])).order_by(seq)):
            counts[row.blocked_by] += 1
            if row.run_seq in wanted:
                found[row.run_seq] = Place(row.limit_name, counts[row.blocked_by])
    return found
