"""What the leading beat does for workflows: finding those with work left, noting idle queues, and pruning."""

from __future__ import annotations

from datetime import datetime

from sqlalchemy import func, select

from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.transaction import Tx, chunks
from celery_tempus.engine.cluster import workers
from celery_tempus.engine.workflows import canvases
from celery_tempus.model.run import UNFINISHED
from celery_tempus.model.text import storable

_AT_ONCE = 20
_UNSERVED = "A step waits for a worker with Tempus on the queue "


def any_open(tx: Tx) -> bool:
    c = tx.tables.canvases.c
    return tx.first(select(c.seq).where(c.open_since.is_not(None)).limit(1)) is not None


def next_time(tx: Tx) -> datetime | None:
    """Return when some workflow next has work for beat, or reaches its timeout."""
    c = tx.tables.canvases.c
    moment: datetime | None = tx.scalar(
        select(c.wake_at).where(c.wake_at.is_not(None)).order_by(c.wake_at).limit(1)
    )
    return moment


def due(tx: Tx) -> list[str]:
    c = tx.tables.canvases.c
    return tx.column(select(c.run_id).where(c.wake_at <= tx.now).order_by(c.wake_at).limit(_AT_ONCE))


def note_unserved(tx: Tx) -> None:
    """Give a `reason` to each workflow with a step in a queue that has no worker, until it has one."""
    table, open_since = tx.tables.runs, tx.tables.canvases.c.open_since
    c = table.c
    served = {
        queue for worker in workers.live(tx) if not worker.is_stopping for queue in worker.report.queues
    }
    is_unserved = (c.state == "queued", unindexed(c.workflow_id).is_not(None), c.queue.not_in(served))
    stuck = tx.all(select(c.workflow_id, func.min(c.queue)).where(*is_unserved).group_by(c.workflow_id))
    reasons = {workflow_id: storable(f"{_UNSERVED}{queue!r}.") for workflow_id, queue in stuck}
    noted = select(c.id, c.reason).join(tx.tables.canvases, tx.tables.canvases.c.run_id == c.id)
    before = dict(map(tuple, tx.all(noted.where(open_since.is_not(None), c.reason.startswith(_UNSERVED)))))
    for run_id in sorted(reasons.keys() | before.keys()):
        if reasons.get(run_id) != before.get(run_id):
            is_it = (c.id == run_id, unindexed(c.state).in_(UNFINISHED))
            tx.execute(table.update().where(*is_it).values(reason=reasons.get(run_id)))


def is_needed(tx: Tx, workflow_id: str) -> bool:
    """Whether an ended workflow's rows must stay: steps are still ending, or a resume may yet read them."""
    c, root = tx.tables.runs.c, canvases.find(tx, workflow_id)
    resumes = tx.column(select(c.id).where(c.parent_id == workflow_id, c.triggered_by == "replay"))
    return (
        bool(root and root.open_since)
        or any((resume := canvases.find(tx, run_id)) and resume.open_since for run_id in resumes)
        or tx.first(select(c.seq).where(c.id.in_(resumes), unindexed(c.state).in_(UNFINISHED))) is not None
    )


def prune_steps(tx: Tx, workflow_id: str, most: int) -> int:
    """Delete up to about `most` rows of an ended workflow's steps. Fewer means that none is left."""
    tables, deleted = tx.tables, 0
    ids = tx.column(select(tables.runs.c.id).where(tables.runs.c.workflow_id == workflow_id).limit(most))
    for chunk in chunks(ids):
        for table in (tables.attempts, tables.outputs):
            tx.execute(table.delete().where(table.c.run_id.in_(chunk)))
        deleted += tx.execute(tables.runs.delete().where(tables.runs.c.id.in_(chunk))).rowcount
    query = select(tables.canvases.c.seq).where(tables.canvases.c.workflow_id == workflow_id)
    for canvas in tx.all(query.limit(most)):
        for table in (tables.steps, tables.joins):
            while deleted < most:
                own = table.c.id.between(canvases.first_id(canvas), canvases.last_id(canvas))
                if not (numbers := tx.column(select(table.c.id).where(own).order_by(table.c.id).limit(most))):
                    break
                deleted += tx.execute(
                    table.delete().where(table.c.id.between(numbers[0], numbers[-1]))
                ).rowcount
        if deleted >= most:
            break
        deleted += tx.execute(tables.canvases.delete().where(tables.canvases.c.seq == canvas.seq)).rowcount
    return deleted
