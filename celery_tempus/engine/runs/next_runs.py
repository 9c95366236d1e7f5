"""Leases the runs that follow a success to the worker that has ended it, which saves the way through beat.

The lease is that of the outbox. If the worker dies before it has published them, beat does so when it lapses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Text, exists, literal, select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.limits import admission, run_limits
from celery_tempus.engine.runs import new_runs, outbox, transitions
from celery_tempus.engine.runs.outbox import Batch, OutboxRun, PublishResult
from celery_tempus.engine.workflows import linking
from celery_tempus.model.access import project_of
from celery_tempus.model.call import open_call
from celery_tempus.model.canvas import with_first_argument
from celery_tempus.model.outcome import Outcome

_TIMES = {"countdown", "eta", "expires"}


def next_step(row: Row, outcome: Outcome, now: datetime) -> OutboxRun | None:
    """Return the step after this one, with its result, if the claim found one that need not wait."""
    if not (found := getattr(row, "next_step", None)) or project_of(row.workflow_job):  # it may have a quota
        return None
    seq, run_id, task, call_json, trace_json, takes_result = found
    try:
        call, _, _, options = open_call(call_json)
        if call.limits or call.expires or options.keys() & _TIMES or outcome.result_is_cut:
            return None
        if takes_result:
            call_json = with_first_argument(call_json, outcome.result or "null")
    except (ValueError, TypeError, AttributeError):  # releasing it in the usual way reports that
        return None
    return OutboxRun(
        seq=seq,
        id=run_id,
        job=None,
        task=task,
        call_json=call_json,
        in_code=False,
        from_beat_schedule=False,
        triggered_by="step",
        attempt=1,
        planned_at=row.planned_at,
        instant=None,
        expires_at=None,
        lock_key=None,
        parent_id=None,
        always_sealed=True,
        trace_json=trace_json,
        due_at=now,
    )


@by_key
def _linked_jobs(tables: Tables, dialect: Dialect) -> Any:
    """Select jobs, each with whether a new run of it would have to pass admission."""
    jobs = tables.jobs
    is_in_line = exists().where(
        tables.runs.c.lock_wanted == literal(new_runs.LOCK_PREFIX, Text) + jobs.c.name
    )
    is_limited = exists().where(tables.limited_tasks.c.task == jobs.c.task)
    return select(*jobs.c[linking.JOB_COLUMNS], (is_in_line | is_limited).label("may_wait")).where(
        dialect.among(jobs.c.name, "names")
    )


def takes_links(row: Row, outcome: Outcome) -> bool:
    """Whether `succeed_and_link` may be tried."""
    return bool(row.has_links and not row.workflow_id and transitions.is_plain_success(row, outcome))


def succeed_and_link(tx: Tx, row: Row, outcome: Outcome, can_publish: Callable[[str], bool]) -> Batch | None:
    """End a plain success and start its links. Returns those that are leased, or None if nothing was done."""
    if not transitions.succeed(tx, row, outcome):
        return None
    links = linking.links_after(row, "succeeded")
    names = {"names": tx.dialect.listed({link.job for link in links})}
    jobs = {job.name: job for job in tx.all(_linked_jobs(tx.tables, tx.dialect), names)} if links else {}
    new = linking.runs_of_links(tx, row, links, jobs, outcome)
    batch = Batch(tx.now)
    ready = [run for run in new if _is_ready(tx, run, jobs.get(run["job"])) and can_publish(run["task"])]
    numbers = transitions.insert_leased(tx, [admission.admit_new(run | batch.lease()) for run in ready])
    transitions.insert(tx, [run for run in new if run["id"] not in numbers])
    batch.runs = [outbox.of_new_run(numbers[run["id"]], run) for run in ready if run["id"] in numbers]
    return batch


def _is_ready(tx: Tx, run: new_runs.NewRun, job: Row | None) -> bool:
    """Whether a linked run is due, has a message that any process can make, and has nothing in its way."""
    if job is None or job.may_wait or "ends_as" in run or run["due_at"] > tx.now:
        return False
    has_known_lock = run["lock_key"] in (None, new_runs.LOCK_PREFIX + job.name)  # a long name is shortened
    may_be_limited = run_limits.names_limits(run["call_json"]) or project_of(job.name)
    return has_known_lock and not (may_be_limited or run["in_code"] or run["has_steps"] or run["expires_at"])


@by_key
def _leases(tables: Tables, dialect: Dialect) -> Any:
    return select(tables.runs.c.sender).where(dialect.among(tables.runs.c.seq, "numbers"))


def record(tx: Tx, published: Sequence[tuple[Batch, PublishResult]]) -> None:
    """Record what became of these batches. Mostly a claim has ended the lease, and left nothing to do."""
    numbers = chunks(run.seq for batch, _ in published for run in batch.runs)
    query = _leases(tx.tables, tx.dialect)
    leases = {name for some in numbers for name in tx.column(query, {"numbers": tx.dialect.listed(some)})}
    for batch, result in published:
        if batch.sender in leases:
            outbox.record_batch(tx, batch, result)
