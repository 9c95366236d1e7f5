"""Lists and searches runs, newest first, at a cost that does not grow with the history."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, bindparam, func, select

from celery_tempus.db.planner_hints import force_index, newest_with, unindexed
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.project_filter import Within, confined, starts_with
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.model.run import DEAD, NOT_RUN, UNFINISHED

# No index serves a queue, task or project: each would slow every run. A page looks at this many instead.
WINDOW = 100_000
_WINDOW_IN_JOB = 10_000  # of that job's runs, which lie far apart
_IDS_PER_QUERY = 10_000
_COMMON_STATES = frozenset({"succeeded", "sent", "skipped"})


@dataclass(frozen=True, slots=True)
class Filter:
    within: Within = None
    job: str | None = None
    states: Collection[str] = ()
    queue: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    task: str | None = None
    key: str | None = None
    workflow: str | None = None
    span: tuple[int, int] | None = None  # of ids in `steps`, within that workflow
    trigger: str | None = None
    is_jobless: bool = False
    by_planned: bool = False  # `since` and `until` are about `planned_at`, not `created_at`


def in_projects(tx: Tx, within: Within) -> ColumnElement[bool]:
    """Match the runs of these projects, without the job's index: it leads through their whole history."""
    return confined(func.coalesce(tx.tables.runs.c.job, tx.tables.runs.c.workflow_job), within)


def page(tx: Tx, wanted: Filter, before: int | None, limit: int) -> tuple[Sequence[Row], int | None]:
    """Return a page of matching runs, and the `before` of the next page if there may be one."""
    runs = tx.tables.runs
    c = runs.c
    floor, ceiling = _created_between(tx, wanted)
    ceiling = min(ceiling, before or ceiling)
    sifted = _unindexed_conditions(tx, wanted)
    is_unindexed = not (wanted.job or wanted.workflow or wanted.key) and (sifted or wanted.within is not None)
    lowest = max(floor, ceiling - WINDOW) if is_unindexed else floor
    if wanted.job is not None and sifted:
        lowest = max(floor, _window_start_in_job(tx, wanted.job, ceiling))
    query = (
        select(runs).where(in_projects(tx, wanted.within), c.seq >= lowest, c.seq < ceiling).limit(limit + 1)
    )
    query = query.where(*sifted)
    # The planner is left one index: that of the workflow, of the key, of the job, or of the state.
    if wanted.workflow is not None:
        query = newest_with(tx.dialect, query, c.workflow_id, wanted.workflow)
        query = query.where(*_among_steps(tx, wanted))
        queries = [query.where(unindexed(c.state).in_(wanted.states)) if wanted.states else query]
    elif wanted.key is not None:
        query = newest_with(tx.dialect, query, c.submit_key, wanted.key)
        query = query if wanted.job is None else query.where(unindexed(c.job) == wanted.job)
        queries = [query.where(unindexed(c.state).in_(wanted.states)) if wanted.states else query]
    elif wanted.job is not None and not _are_states_rarer(tx, wanted.job, wanted.states, ceiling):
        query = newest_with(tx.dialect, query, c.job, wanted.job)
        queries = [query.where(unindexed(c.state).in_(wanted.states)) if wanted.states else query]
    else:
        query = query if wanted.job is None else query.where(unindexed(c.job) == wanted.job)
        queries = [newest_with(tx.dialect, query, c.state, state) for state in set(wanted.states)]
        queries = queries or [query.order_by(c.seq.desc())]
    rows = sorted((row for each in queries for row in tx.all(each)), key=lambda row: -row.seq)
    if len(rows) > limit:
        return rows[:limit], rows[limit - 1].seq
    return rows, lowest if lowest > floor else None


def _created_between(tx: Tx, wanted: Filter) -> tuple[int, int]:
    """Return the lowest `seq` that may match, and the one after the highest."""
    low, high = bounds(tx)
    since, until = (None, None) if wanted.by_planned else (wanted.since, wanted.until)
    return (
        first_made_from(tx, since, low, high) if since else low,
        first_made_from(tx, until, low, high) if until else high,
    )


def _unindexed_conditions(tx: Tx, wanted: Filter) -> list[ColumnElement[bool]]:
    c = tx.tables.runs.c
    given = (
        (c.queue, wanted.queue),
        (c.task, wanted.task),
        (unindexed(c.submit_key), wanted.key),
        (c.triggered_by, wanted.trigger),
    )
    conditions = [column == value for column, value in given if value is not None]
    if wanted.is_jobless:
        conditions.append(unindexed(c.job).is_(None))
    if wanted.by_planned and wanted.since:
        conditions.append(c.planned_at >= wanted.since)
    if wanted.by_planned and wanted.until:
        conditions.append(c.planned_at < wanted.until)
    return conditions


def _among_steps(tx: Tx, wanted: Filter) -> list[ColumnElement[bool]]:
    """Narrow the steps of `wanted.workflow` down."""
    c, steps = tx.tables.runs.c, tx.tables.steps.c
    conditions = [] if wanted.job is None else [c.workflow_job == wanted.job]
    if wanted.span:
        conditions.append(
            select(steps.id).where(steps.run_id == c.id).scalar_subquery().between(*wanted.span)
        )
    return conditions


def choose(tx: Tx, conditions: Sequence[Any], counted: Sequence[int] | None) -> dict[int, str]:
    """Return the `seq` and id of each run that a bulk action applies to, oldest first.

    With `counted`, which is sorted, it chooses only among the runs of those numbers.
    """
    c = tx.tables.runs.c
    query = select(c.seq, c.id).where(*conditions).order_by(unindexed(c.seq))
    if counted is None:
        return dict(tx.all(query))
    if not counted:
        return {}
    found = dict(tx.all(query.where(unindexed(c.seq).between(counted[0], counted[-1]))))
    return {seq: found[seq] for seq in counted if seq in found}


def choose_unfinished(tx: Tx, wanted: Filter, counted: Sequence[int] | None = None) -> dict[int, str]:
    """Choose the matching runs that have neither ended nor been asked to stop, by the state's index."""
    c = tx.tables.runs.c
    floor, ceiling = _created_between(tx, wanted)
    conditions = [
        c.state.in_([state for state in wanted.states or UNFINISHED if state in UNFINISHED]),
        c.cancel_reason.is_(None),
        unindexed(c.seq).between(floor, ceiling - 1),
        in_projects(tx, wanted.within),
        *_unindexed_conditions(tx, wanted),
    ]
    if wanted.workflow is not None:
        conditions += [unindexed(c.workflow_id) == wanted.workflow, *_among_steps(tx, wanted)]
    elif wanted.job is not None:
        conditions.append(unindexed(c.job) == wanted.job)
    return choose(tx, conditions, counted)


def last_significant_runs(tx: Tx, job: str, latest: Sequence[Row]) -> list[Row]:
    """Return older runs that explain a job whose `latest` runs were skipped, missed or backfilled.

    They are its last unfinished run, the one whose turn it is, the last that really ran and its last
    scheduled one, newest first.
    """
    runs, before = tx.tables.runs, latest[-1].seq
    found: list[Row] = []
    if any(row.state in NOT_RUN for row in latest):
        found += page(tx, Filter(job=job, states=UNFINISHED), before, 1)[0]
    if lock := next((row.lock_wanted for row in latest if row.lock_wanted), None):
        holders = tx.all(select(runs).where(runs.c.lock_held == lock))
        found += [row for row in holders if row.job == job and row.seq < before]
    if all(row.state in NOT_RUN for row in latest):
        found += page(tx, Filter(job=job, states=("succeeded", "sent", *DEAD)), before, 1)[0]
    if all(row.triggered_by == "backfill" for row in latest):
        query = select(runs).where(runs.c.job == job, runs.c.instant.is_not(None))
        found += [row for row in tx.all(query.order_by(runs.c.instant.desc()).limit(1)) if row.seq < before]
    return sorted(found, key=lambda row: -row.seq)


def _are_states_rarer(tx: Tx, job: str, states: Collection[str], ceiling: int) -> bool:
    return bool(states) and _COMMON_STATES.isdisjoint(states) and _window_start_in_job(tx, job, ceiling) > 0


def _window_start_in_job(tx: Tx, job: str, ceiling: int) -> int:
    """Return the `seq` at which a search of this job's runs stops, or 0 if its history is shorter."""
    c = tx.tables.runs.c
    query = newest_with(tx.dialect, select(c.seq).where(c.seq < ceiling), c.job, job)
    return tx.scalar(query.offset(_WINDOW_IN_JOB).limit(1)) or 0


def is_job(tx: Tx, name: str) -> bool:
    """Whether a job has this name, or a deleted one whose runs are still kept."""
    names = (tx.tables.jobs.c.name, tx.tables.runs.c.job)
    return any(tx.first(select(column).where(column == name).order_by(column).limit(1)) for column in names)


def bounds(tx: Tx) -> tuple[int, int]:
    """Return the lowest `seq` of any run, and the one after the highest."""
    seq = tx.tables.runs.c.seq
    row: Row = tx.first(
        select(select(func.min(seq)).scalar_subquery(), select(func.max(seq)).scalar_subquery())
    )
    return row[0] or 0, (row[1] or 0) + 1


@prebuilt
def _made_at(tables: Tables) -> Any:
    c = tables.runs.c
    return select(c.created_at).where(c.seq >= bindparam("number")).order_by(c.seq).limit(1)


def first_made_from(tx: Tx, moment: datetime, low: int, high: int) -> int:
    """Return the first `seq` created at or after `moment`. It bisects, since `created_at` has no index."""
    while low < high:
        middle = (low + high) // 2
        made_at = tx.scalar(_made_at(tx.tables), {"number": middle})
        low, high = (middle + 1, high) if made_at and made_at < moment else (low, middle)
    return low


def ids_starting_with(tx: Tx, within: Within, prefix: str, limit: int) -> list[str]:
    c = tx.tables.runs.c
    return tx.column(
        select(c.id).where(starts_with(c.id, prefix), in_projects(tx, within)).order_by(c.id).limit(limit)
    )


def children(tx: Tx, within: Within, run_id: str, limit: int) -> list[Row]:
    runs = tx.tables.runs
    query = select(runs).where(runs.c.parent_id == run_id, in_projects(tx, within)).limit(limit)
    return sorted(tx.all(query), key=lambda row: row.seq)


def with_ids(tx: Tx, within: Within, ids: Collection[str]) -> list[Row]:
    runs = tx.tables.runs
    query = select(runs).where(in_projects(tx, within))
    return [row for chunk in chunks(ids) for row in tx.all(query.where(runs.c.id.in_(chunk)))]


def states_of(tx: Tx, ids: Collection[str]) -> list[Row]:
    """Return just enough of each run to tell whether it has ended."""
    c = tx.tables.runs.c
    query = select(c.id, c.state, c.started_at, c.queue).where(tx.dialect.among(c.id, "ids"))
    lists = (tx.dialect.listed(chunk) for chunk in chunks(ids, _IDS_PER_QUERY))
    return [row for each in lists for row in tx.all(force_index(query, tx.tables.runs, "id"), {"ids": each})]


def numbered_from(tx: Tx, wanted: Filter, seq: int, limit: int) -> Sequence[Row]:
    """Return the runs from this `seq` on, oldest first."""
    runs = tx.tables.runs
    query = select(runs).where(runs.c.seq >= seq, in_projects(tx, wanted.within))
    query = query.where(*_unindexed_conditions(tx, wanted))
    if wanted.job is not None:
        query = query.where(runs.c.job == wanted.job)
    return tx.all(query.order_by(runs.c.seq).limit(limit))
