"""Sends runs again whose messages have vanished, or wait in a queue that no worker serves any more."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Select, and_, func, or_, select

from celery_tempus.db.prebuilt import moment, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.cluster import queues, workers
from celery_tempus.engine.runs import runs, transitions
from celery_tempus.model.call import ROUTING, decode_call, encode_call
from celery_tempus.model.states import Transition

BATCH = 500
FIRST_RESEND = timedelta(seconds=10)
_MOST_DOUBLINGS = 7
_MOST_VANISHINGS = 2
_DEPARTURE_REMEMBERED = timedelta(minutes=5)


@prebuilt
def _backlogs(tables: Tables) -> Any:
    c = tables.runs.c
    query = select(c.queue, c.priority, func.count().label("number"), func.min(c.sent_at).label("oldest"))
    return query.where(c.state == "queued", c.sent_at < moment("before")).group_by(c.queue, c.priority)


def backlogs(tx: Tx, sent_before: datetime) -> Sequence[Row]:
    """Return each queue and priority where runs wait, with their `number` and when the `oldest` was sent."""
    return tx.all(_backlogs(tx.tables), {"before": sent_before})


def any_unheld(tx: Tx, backlog: Row, gone_before: datetime, held: Collection[str]) -> bool:
    """Whether some run that was sent to this queue before then is in no worker's hands."""
    return any(row.id not in held for row in tx.all(_gone(tx, backlog, gone_before).limit(len(held) + 1)))


class Resent(NamedTuple):
    """How many runs are sent again, and how."""

    sealed: int = 0
    plain: int = 0  # after their second vanishing
    given_up: int = 0


def resend(
    tx: Tx, backlog: Row, gone_before: datetime, held: Collection[str], is_sure: bool, only_once: bool = False
) -> Resent:
    """Put a batch of runs whose messages seem to be gone back in the outbox, each time after a longer wait.

    With `is_sure`, it counts against the queue, unless a worker that has left took the message with it.
    """
    c = tx.tables.runs.c
    waits = [
        and_(
            c.resends == count if count < _MOST_DOUBLINGS else c.resends >= count,
            c.sent_at < tx.now - FIRST_RESEND * 2**count,
        )
        for count in range(1 if only_once else _MOST_DOUBLINGS + 1)
    ]
    rows = _lock_unheld(tx, _gone(tx, backlog, gone_before).where(or_(*waits)), held)
    sealed = [row for row in rows if row.sealed_at == row.sent_at]
    # Only 0.1.0 leaves a plain message `queued`. Any worker may have run it.
    unsealed = [row for row in rows if row.sealed_at != row.sent_at]
    reason = "Its message left the queue unclaimed, and any worker may have run it."
    transitions.end(tx, Transition.GIVE_UP, unsealed, "sent", reason)
    excused = workers.lately_held(tx, _DEPARTURE_REMEMBERED) if sealed and is_sure else set()
    vanished = [row for row in sealed if is_sure and row.id not in excused]
    runs.update(tx, vanished, vanished=c.vanished + 1)
    if plain := [row for row in vanished if row.vanished + 1 >= _MOST_VANISHINGS and not row.always_sealed]:
        runs.update(tx, plain, plain_attempt=c.attempt)
        queues.untrack(tx, backlog.queue)
    transitions.send_again(tx, sealed, resends=c.resends + 1)
    return Resent(len(sealed) - len(plain), len(plain), len(unsealed))


def _gone(tx: Tx, backlog: Row, before: datetime) -> Select[Any]:
    c = tx.tables.runs.c
    about = (c.seq, c.id, c.state, c.lock_wanted, c.started_at, c.sent_at, c.sealed_at, c.vanished)
    is_there = (c.state == "queued", c.queue == backlog.queue, c.priority == backlog.priority)
    return select(*about, c.always_sealed, c.limits_json, c.triggered_by).where(*is_there, c.sent_at < before)


def _lock_unheld(tx: Tx, query: Select[Any], held: Collection[str]) -> list[Row]:
    query = query.order_by(tx.tables.runs.c.seq).limit(BATCH + len(held))
    return [row for row in tx.all(query.with_for_update(skip_locked=True)) if row.id not in held][:BATCH]


def stranded(tx: Tx) -> list[str]:
    """Return the runs that wait in a queue without a worker, and whose jobs have been changed since."""
    table, jobs = tx.tables.runs, tx.tables.jobs
    waiting = {backlog.queue for backlog in backlogs(tx, tx.now - FIRST_RESEND)}
    if not (deserted := waiting and waiting - _served(tx)):
        return []
    query = select(table.c.id).join(jobs, jobs.c.name == table.c.job)
    query = query.where(table.c.state == "queued", table.c.queue.in_(deserted))
    is_moved = (jobs.c.updated_at > table.c.created_at) & (jobs.c.call_json != table.c.call_json)
    return tx.column(query.where(is_moved).order_by(table.c.seq.desc()).limit(BATCH))


def follow_their_jobs(tx: Tx, run_ids: list[str], routed_queue: Callable[[str], str]) -> int:
    """Send stranded runs to their jobs' new queues, if sealed: the message left behind must not run too."""
    table, jobs = tx.tables.runs, tx.tables.jobs
    served = _served(tx)
    query = select(table).where(table.c.id.in_(run_ids), table.c.state == "queued")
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
            transitions.send_again(tx, [row], call_json=call_json, message_json=None, resends=row.resends + 1)
            moved += 1
    return moved


def _served(tx: Tx) -> set[str]:
    return {queue for worker in workers.live(tx) for queue in worker.report.queues}
