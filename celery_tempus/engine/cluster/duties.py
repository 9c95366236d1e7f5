"""One statement that tells a beat which of its background duties have work."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, select

from celery_tempus.db.prebuilt import NOW, moment, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import notifications
from celery_tempus.engine.runs import recovery


class Duties(NamedTuple):
    newest_run: int | None
    has_notifications: bool
    has_open_workflows: bool = False
    has_runs_to_end: bool = False


@prebuilt
def _duties(tables: Tables, is_leader: bool) -> Any:
    opened = tables.canvases.c.open_since
    of_the_leader = (
        select(opened).where(opened.is_not(None)).order_by(opened).limit(1).scalar_subquery().is_not(None),
        recovery.any_to_end(tables).scalar_subquery(),
    )
    return select(
        select(func.max(tables.runs.c.seq)).scalar_subquery(),
        select(tables.notifications.c.channel)
        .where(notifications.is_due(tables, NOW, moment("latest")))
        .exists(),
        *(of_the_leader if is_leader else ()),
    )


def look(tx: Tx, is_leader: bool, worker_lease: timedelta) -> Duties:
    given = {"now": tx.now, "latest": notifications.latest_time(tx), "claimed_before": tx.now - worker_lease}
    newest_run, *flags = tx.all(_duties(tx.tables, is_leader), given)[0]
    return Duties(newest_run, *map(bool, flags))
