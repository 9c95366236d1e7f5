"""A run that waits in a queue which its job and all workers have left would hold the job's lock for ever."""

from __future__ import annotations

from collections.abc import Callable

from sqlalchemy import select

from celery_tempus.db.transaction import Tx
from celery_tempus.engine.cluster import workers
from celery_tempus.engine.runs import claims, resending
from celery_tempus.model.call import ROUTING, decode_call, encode_call

BATCH = 500


def stranded(tx: Tx) -> list[str]:
    """The runs in queues without a worker whose jobs have been changed since."""
    runs, jobs = tx.tables.runs, tx.tables.jobs
    waiting = {lane.queue for lane in resending.lanes(tx, tx.now - resending.FIRST_RESEND)}
    if not (deserted := waiting and waiting - _served(tx)):
        return []
    query = select(runs.c.id).join(jobs, jobs.c.name == runs.c.job)
    query = query.where(runs.c.state == "queued", runs.c.queue.in_(deserted))
    is_moved = (jobs.c.updated_at > runs.c.created_at) & (jobs.c.call_json != runs.c.call_json)
    return tx.column(query.where(is_moved).order_by(runs.c.seq.desc()).limit(BATCH))


def follow_their_jobs(tx: Tx, run_ids: list[str], routed_queue: Callable[[str], str]) -> int:
    """Only runs whose message is sealed, so that the one left behind cannot run too."""
    runs, jobs = tx.tables.runs, tx.tables.jobs
    served = _served(tx)
    query = select(runs).where(runs.c.id.in_(run_ids), runs.c.state == "queued")
    moved = 0
    for row in tx.all(query.with_for_update(skip_locked=True)):
        try:
            call = decode_call(row.call_json)
            queue = decode_call(tx.scalar(select(jobs.c.call_json).where(jobs.c.name == row.job))).queue
        except ValueError:
            continue
        target = queue or routed_queue(row.task)
        is_own_choice = call.options.keys() & ROUTING  # as by `self.retry()`
        if queue != call.queue and not is_own_choice and target in served and row.sealed_at == row.sent_at:
            call_json = encode_call({**call.to_data(), "queue": target})
            claims.send_again(tx, [row], call_json=call_json, message_json=None, resends=row.resends + 1)
            moved += 1
    return moved


def _served(tx: Tx) -> set[str]:
    return {queue for worker in workers.live(tx) for queue in worker.report.queues}
