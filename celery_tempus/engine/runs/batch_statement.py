"""The one statement in which PostgreSQL writes a batch of claims and successes.

It is a shortcut for `claims.claim` and `finishing.finish`, and takes only the runs for which those would do
just the same. Each part reads the rows that the part before it has locked: runs, then jobs or workflows.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Double,
    Integer,
    Text,
    bindparam,
    cast,
    exists,
    false,
    func,
    literal_column,
    null,
    select,
    true,
)

from celery_tempus.db.json_rows import few_rows
from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.prebuilt import NOW, by_key, moment
from celery_tempus.db.tables import Tables
from celery_tempus.db.types import Moment
from celery_tempus.engine.limits import admission
from celery_tempus.engine.runs import transitions
from celery_tempus.engine.workflows import canvases

_LONGEST_NEXT_CALL = 32 * 1024
_CLAIM_COLUMNS = ("claim", "worker_id", "worker", "task_retry_json", "acks_late", "overdue_at", "queue")


class Parts(NamedTuple):
    """What a batch holds. The statement has no part that it does not need, since each costs time."""

    claims: bool
    claims_of_steps: bool
    successes: bool
    jobs: bool
    joins: bool
    next_steps: bool
    limited_claims: bool
    slots: bool
    waits: bool


@by_key
def build(tables: Tables, parts: Parts) -> Any:
    """Return the statement. Its one value is JSON: the claimed rows, and the ended claims' tokens."""
    claimed: Any = null()
    ended: Any = null()
    writes: list[Any] = []
    if parts.claims:
        rows = _claims(tables, parts)
        claimed = select(func.json_strip_nulls(func.json_agg(rows.table_valued()))).scalar_subquery()
    if parts.successes:
        rows, writes = _successes(tables, parts)
        ended = select(func.json_agg(rows.c.claim)).scalar_subquery()
    statement = select(cast(func.json_build_array(claimed, ended), Text)).add_cte(*writes)
    if parts.waits:
        # It has no transaction to set this in. The server would go on waiting after the worker had given up.
        limit = func.set_config(_constant("lock_timeout"), bindparam("lock_timeout", type_=Text), true())
        statement = statement.where(limit.is_not(None))
    return statement


def _constant(value: str | int) -> Any:
    """Write a value into the SQL, since each parameter costs time."""
    return literal_column(repr(value), Text if isinstance(value, str) else BigInteger)


def _claims(tables: Tables, parts: Parts) -> Any:
    runs, run = tables.runs, tables.runs.alias("run")
    given = few_rows(
        "claims",
        id=Text,
        attempt=Integer,
        is_sealed=Boolean,
        **dict.fromkeys(("claim", "worker_id", "worker", "task_retry_json", "queue"), Text),
        acks_late=Boolean,
        overdue_at=Moment,
    )
    is_wanted = run.c.workflow_id.is_(None)
    if parts.claims_of_steps:
        is_wanted |= _workflow_goes_on(tables, run)
    ready = (
        select(run.c.seq, *(given.c[name].label(f"new_{name}") for name in _CLAIM_COLUMNS))
        .join_from(given, run, run.c.id == given.c.id)
        .where(
            run.c.attempt == given.c.attempt,
            run.c.finished_at.is_(None),  # a `sent` run needs a closer look
            ~run.c.awaits_steps,
            admission.is_admitted(run, parts.limited_claims),
            run.c.expires_at.is_(None) | (run.c.expires_at > NOW),
            ~given.c.is_sealed | run.c.plain_attempt.is_distinct_from(run.c.attempt),
            is_wanted,
        )
        .with_for_update(of=run, skip_locked=not parts.waits)
        .cte("ready")
    )
    values = {name: ready.c[f"new_{name}"] for name in _CLAIM_COLUMNS}
    more = [_next_step(tables).label("next_step")] if parts.claims_of_steps else []
    whole: Any = literal_column(f'"{runs.name}".*')  # psycopg parses a long statement anew each time
    claim = transitions.claim_statement(tables).where(runs.c.seq == ready.c.seq)
    return claim.values(**values, task_lock=null(), started_at=NOW).returning(whole, *more).cte("claimed")


def _workflow_goes_on(tables: Tables, run: Any) -> Any:
    """The shortcut of `starting.step_may_start`, for a step that is not its workflow's first."""
    step, workflow = tables.steps.alias("own_step"), tables.runs.alias("workflow")
    root, canvas = tables.canvases.alias("own_root"), tables.canvases.alias("own_canvas")
    # A value, not EXISTS, which the planner may answer from a hash of all the steps that there are.
    return (
        select(root.c.has_started & root.c.stop_reason.is_(None) & canvas.c.stop_reason.is_(None))
        .select_from(step)
        .join(canvas, canvas.c.seq == step.c.id // _constant(canvases.SPAN))
        .join(root, root.c.run_id == run.c.workflow_id)
        .join(workflow, workflow.c.id == run.c.workflow_id)
        .where(step.c.run_id == run.c.id, ~step.c.is_counted, run.c.cancel_reason.is_(None))
        .correlate(run)
        .scalar_subquery()
    )


def _next_step(tables: Tables) -> Any:
    """Describe the step after a claimed one, if each is all that the other is joined to, as in a chain."""
    step, after = tables.steps.alias("this_step"), tables.steps.alias("step_after")
    join, run, others = tables.joins.alias("their_join"), tables.runs.alias("run_after"), tables.steps.alias()
    first, last = (
        select(extreme(others.c.id)).where(others.c.waits_at == join.c.id).correlate(join).scalar_subquery()
        for extreme in (func.min, func.max)
    )
    about = (run.c.seq, run.c.id, run.c.task, run.c.call_json, run.c.trace_json, after.c.takes_result)
    # SQLAlchemy does not correlate a subquery of RETURNING.
    claimed_id = literal_column(f'"{tables.runs.name}".id', Text)
    return (
        select(func.json_build_array(*about))
        .select_from(step)
        .join(join, join.c.id == step.c.target)
        .join(after, after.c.id == first)
        .join(run, run.c.id == after.c.run_id)
        .where(
            step.c.run_id == claimed_id,
            ~join.c.is_list & (join.c.waiting == _constant(1)) & (join.c.size == _constant(0)),
            (after.c.id == last) & (after.c.kind == _constant("task")),
            ~run.c.has_steps & (func.octet_length(run.c.call_json) < _constant(_LONGEST_NEXT_CALL)),
            ~exists().where(tables.limited_tasks.c.task == run.c.task),
        )
        .scalar_subquery()
    )


def _successes(tables: Tables, parts: Parts) -> tuple[Any, list[Any]]:
    """Return the runs that are ended, and the writes that go with that."""
    runs, run = tables.runs, tables.runs.alias("run")
    given = few_rows(
        "successes",
        seq=BigInteger,
        claim=Text,
        result_json=Text,
        result_is_cut=Boolean,
        finished_at=Moment,
        seconds=Double,
        **({"next_seq": BigInteger, "next_call_json": Text} if parts.next_steps else {}),
    )
    is_running = (unindexed(run.c.state) == _constant("running")) & (run.c.claim == given.c.claim)
    mine = (
        select(given, run.c.id, run.c.job, run.c.workflow_id)
        .join_from(given, run, run.c.seq == given.c.seq)
        .where(is_running, ~run.c.is_awaited)
        .with_for_update(of=run, skip_locked=not parts.waits)
        .cte("mine")
    )
    writes: list[Any] = []
    end = transitions.success_statement(tables).where(runs.c.seq == mine.c.seq)
    if parts.jobs:
        counted = _count_at_jobs(tables, mine, parts)
        end = end.where(mine.c.job.is_(None) | mine.c.job.in_(select(counted.c.name)))
    if parts.joins:
        counted, writes = _count_at_joins(tables, mine, parts)
        end = end.where(mine.c.workflow_id.is_(None) | mine.c.id.in_(select(counted.c.run_id)))
    values = {name: mine.c[name] for name in ("result_json", "result_is_cut", "finished_at")}
    ended = end.values(values).returning(runs.c.claim, runs.c.seq).cte("ended")
    if parts.slots:
        slots = tables.limit_slots
        held = slots.update().where(
            slots.c.run_seq == ended.c.seq, unindexed(slots.c.phase) != _constant("freed")
        )
        writes.append(held.values(phase=_constant("freed")).cte("freed"))
    return ended, writes


def _count_at_jobs(tables: Tables, mine: Any, parts: Parts) -> Any:
    """Count the successes whose jobs can be locked, and return those jobs."""
    jobs, job = tables.jobs, tables.jobs.alias("job")
    free = (
        select(job.c.name, mine.c.seconds)
        .join_from(mine, job, job.c.name == mine.c.job)
        .with_for_update(of=job, skip_locked=not parts.waits)
        .cte("free_jobs")
    )
    sums = select(free.c.name, func.count().label("number"), func.sum(free.c.seconds).label("seconds"))
    each = sums.group_by(free.c.name).subquery("each_job")
    counters = transitions.counters(jobs, "succeeded", each.c.number, each.c.seconds)
    count = jobs.update().where(jobs.c.name == each.c.name).values(counters)
    return count.returning(jobs.c.name).cte("counted_jobs")


def _count_at_joins(tables: Tables, mine: Any, parts: Parts) -> tuple[Any, list[Any]]:
    """Count the steps whose workflows can be locked. Returns them, and the writes that lease next steps.

    This is the shortcut of `joins.count_ended`. It completes a join only if it can also release it.
    """
    steps, joins = tables.steps, tables.joins
    step, root = tables.steps.alias("step"), tables.canvases.alias("root")
    size = func.length(func.coalesce(mine.c.result_json, _constant("null"))) + _constant(1)
    is_undisturbed = (
        (root.c.seq == step.c.id // _constant(canvases.SPAN))
        & (root.c.stop_reason.is_(None) & root.c.todo_in.is_(None))
        & (root.c.timeout_at.is_(None) | (root.c.timeout_at > NOW))
    )
    about_next = (mine.c.claim, mine.c.next_seq, mine.c.next_call_json) if parts.next_steps else ()
    free = (
        select(step.c.id, step.c.target, size.label("size"), is_undisturbed.label("goes_on"), *about_next)
        .join_from(mine, step, step.c.run_id == mine.c.id)
        .join(root, root.c.run_id == mine.c.workflow_id)
        .where(step.c.waits_at.is_(None), step.c.cause.is_(None), ~step.c.is_counted)
        .with_for_update(of=root, skip_locked=not parts.waits)
        .cte("free_steps")
    )
    sums = select(free.c.target, func.count().label("number"), func.sum(free.c.size).label("size"))
    each = sums.group_by(free.c.target).subquery("each_join")
    may_count = joins.c.waiting > each.c.number
    writes: list[Any] = []
    if parts.next_steps:
        released, writes = _lease_next_steps(tables, free)
        may_count |= joins.c.id.in_(select(released.c.target))
    count = joins.update().where(joins.c.id == each.c.target, may_count)
    count = count.values(waiting=joins.c.waiting - each.c.number, size=joins.c.size + each.c.size)
    counted = count.returning(joins.c.id).cte("counted_joins")
    mark = steps.update().where(steps.c.id == free.c.id, free.c.target == counted.c.id)
    return mark.values(is_counted=true()).returning(steps.c.run_id).cte("counted_steps"), writes


def _lease_next_steps(tables: Tables, free: Any) -> tuple[Any, list[Any]]:
    """The shortcut of `releasing.release` and `outbox.take`. The ended claim's token names the lease."""
    runs, steps = tables.runs, tables.steps
    run, step = tables.runs.alias("next_run"), tables.steps.alias("next_step")
    is_waiting = (unindexed(run.c.state) == _constant("pending")) & run.c.awaits_steps
    due = (
        select(run.c.seq, step.c.id, free.c.target, free.c.claim, free.c.next_call_json)
        .join_from(free, run, run.c.seq == free.c.next_seq)
        .join(step, step.c.run_id == run.c.id)
        .where(free.c.goes_on, is_waiting, unindexed(step.c.waits_at) == free.c.target)
        .with_for_update(of=run, skip_locked=True)  # whoever holds a workflow waits for no run
        .cte("due")
    )
    turn = steps.update().where(steps.c.id == due.c.id).values(waits_at=null(), is_fed=true())
    lease = runs.update().where(runs.c.seq == due.c.seq)
    lease = lease.values(call_json=due.c.next_call_json, awaits_steps=false(), due_at=NOW)
    lease = lease.values(sender=due.c.claim, sent_at=NOW, wake_at=moment("lease_ends"))
    return due, [turn.cte("turns"), lease.cte("leased")]
