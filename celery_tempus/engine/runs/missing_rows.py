"""Makes a run's row again from its message, after the database was restored or has failed over."""

from __future__ import annotations

from datetime import timedelta
from typing import NamedTuple

from celery_tempus.db import store_info
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import jobs
from celery_tempus.engine.runs import new_runs, runs, transitions
from celery_tempus.model.call import bare_call, call_of
from celery_tempus.model.message import TaskMessage
from celery_tempus.model.run_header import Origin, RunHeader
from celery_tempus.model.states import Transition


class LostRow(NamedTuple):
    """All that a message says of its run."""

    origin: Origin
    message: TaskMessage
    keep_runs: timedelta


def may_have_been_pruned(tx: Tx, lost: LostRow) -> bool:
    """Whether the message is so old that its run may have ended and been pruned, by any beat's setting."""
    oldest = tx.now - lost.keep_runs
    return lost.origin.published_at < max(oldest, store_info.read(tx).pruned_before or oldest)


def remake(tx: Tx, header: RunHeader, lost: LostRow) -> Row | None:
    """Insert and lock the row as publishing left it. None if its instant has had another run since."""
    origin, message = lost.origin, lost.message
    job = jobs.find(tx, origin.job) if origin.job else None
    policies = call_of(job).to_data() if job else {}
    policies.pop("workflow", None)  # its job has become one since
    if origin.limits:
        policies["limits"] = origin.limits
    run = new_runs.new_run(
        tx,
        bare_call(message.task),
        message.as_call_json(policies, header.queue or None),
        origin.trigger,
        origin.published_at,
        **{name: getattr(origin, name) for name in ("job", "instant", "planned_at", "lock_key", "parent_id")},
        id=header.run_id,
        attempt=header.attempt,
        expires_at=origin.expires_at,
        queue=header.queue or None,
        has_links=bool(policies.get("then")),
        wake_at=None,
        waited=True,  # or `catch_up` would judge it, should it have to wait for its lock
        sent_at=origin.published_at,
        sealed_at=origin.published_at if header.is_sealed else None,
    )
    transitions.insert(tx, [run], Transition.CREATE_QUEUED, skip_duplicates=True)
    return runs.find(tx, header.run_id, lock=True)
