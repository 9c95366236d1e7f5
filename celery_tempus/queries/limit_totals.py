"""Each limit with its values, and the runs that it has running and waiting."""

from __future__ import annotations

import json
from collections import Counter

from sqlalchemy import distinct, func, or_, select

from celery_tempus.db.project_filter import Within, confined, starts_with
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.limits import allowances
from celery_tempus.model.limit import QUOTA, SINGLETON, LimitStatus
from celery_tempus.model.limit_keys import decode_limits


def listed(tx: Tx, within: Within = None) -> list[LimitStatus]:
    """List the limits by name. With `within`, only those projects' quotas and their own limits."""
    c, slots = tx.tables.limits.c, tx.tables.limit_slots.c
    is_visible = or_(confined(c.name, within), c.name.in_([QUOTA + project for project in within or ()]))
    query = select(tx.tables.limits).where(is_visible, ~starts_with(c.name, SINGLETON)).order_by(c.name)
    rows = tx.all(query)
    if not rows:
        return []
    bodies = select(slots.limit_name, func.count(distinct(slots.run_seq))).where(slots.phase == "running")
    running, waiting = dict(map(tuple, tx.all(bodies.group_by(slots.limit_name)))), _waiting(tx)
    found = []
    for row in rows:
        declared, now = (
            allowances.decode(row.declared_json),
            allowances.decode(row.declared_json, row.set_json),
        )
        if now.to_data():  # or it is a quota that was taken away
            found.append(
                LimitStatus(
                    name=row.name,
                    per=tuple(json.loads(row.per_json or "[]")),
                    concurrency=now.concurrency,
                    rate=now.rate,
                    running=running.get(row.name, 0),
                    waiting=waiting[row.name],
                    declared_concurrency=declared.concurrency,
                    declared_rate=declared.rate,
                    is_overridden=row.set_json is not None,
                )
            )
    return found


def _waiting(tx: Tx) -> Counter[str]:
    """Count each waiting run under all its limits. Lines of one kind have the same ones."""
    waits, lines = tx.tables.limit_waits.c, tx.tables.limit_lines
    sizes = select(waits.line, func.count().label("size")).group_by(waits.line).subquery()
    query = select(func.min(lines.c.limits_json), func.sum(sizes.c.size)).group_by(lines.c.kind)
    counts: Counter[str] = Counter()
    for text, number in tx.all(query.join_from(lines, sizes, sizes.c.line == lines.c.id)):
        counts.update(dict.fromkeys({limit.name for limit in decode_limits(text)}, int(number)))
    return counts
