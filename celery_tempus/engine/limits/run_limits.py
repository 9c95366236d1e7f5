"""Which limits a run has: its own or its job's, its task's, and its project's quota."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.model.access import project_of
from celery_tempus.model.call import Call, open_call
from celery_tempus.model.limit import QUOTA, SINGLETON
from celery_tempus.model.limit_keys import NO_TASK, RunLimit, TaskLimits, decode_limits
from celery_tempus.model.message import TaskMessage
from celery_tempus.model.text import as_name, digest


def singleton_limit(task: str, lock: str) -> RunLimit:
    """Return the limit under which runs wait while another's body has a SingletonTask's lock."""
    return RunLimit(as_name(SINGLETON + task), lock, concurrency=1)


def needs_claim(limits: Iterable[RunLimit]) -> bool:
    return any(not limit.name.startswith(SINGLETON) for limit in limits)


@by_key
def _tasks(tables: Tables) -> Any:
    c = tables.limited_tasks.c
    return select(c.task, c.limits_json, c.parameters_json)


def limited_tasks(tx: Tx) -> dict[str, TaskLimits]:
    return {task: TaskLimits(*rest) for task, *rest in tx.all(_tasks(tx.tables))}


@by_key
def _declared(tables: Tables, dialect: Dialect) -> Any:
    c = tables.limits.c
    return select(c.name).where(dialect.among(c.name, "names"), c.is_declared | c.set_json.is_not(None))


def _quotas(tx: Tx, jobs: Iterable[str | None]) -> dict[str | None, RunLimit]:
    """Return the quota of each of these jobs' projects that has one."""
    names = {QUOTA + project for job in jobs if (project := project_of(job))}
    query = _declared(tx.tables, tx.dialect)
    found = (name for some in chunks(names) for name in tx.column(query, {"names": tx.dialect.listed(some)}))
    return {name.removeprefix(QUOTA): RunLimit(name, name) for name in found}


def names_limits(call_json: str) -> bool:
    return '"limits":' in call_json  # spares most runs the decoding


def own_limits(call_json: str) -> list[dict[str, Any]] | None:
    """Return, as data, the limits that a run's call names."""
    if not names_limits(call_json):
        return None
    return [limit.to_data() for limit in open_call(call_json)[0].limits] or None


def _opened(row: Row) -> tuple[Call, Sequence[Any], dict[str, Any]]:
    try:
        return open_call(row.call_json)[:3]
    except ValueError:  # publishing reports it
        return Call.model_construct(task=row.task), (), {}


def route_of(row: Row) -> str:
    """Return what runs that go to the same workers have in common."""
    call = _opened(row)[0]
    return digest(repr([row.task, call.queue, *map(call.options.get, ("queue", "exchange", "routing_key"))]))


def may_have_limits(tx: Tx, new: Collection[dict[str, Any]]) -> set[str]:
    """Return the ids of those runs, which have no rows yet, that must pass admission for their limits."""
    tasks, quotas = limited_tasks(tx), _quotas(tx, (run["job"] for run in new))
    return {
        run["id"]
        for run in new
        if run["task"] in tasks
        or names_limits(run["call_json"])
        or (quotas and project_of(run["job"]) in quotas)
    }


def known_to_the_store(tx: Tx, rows: Sequence[Row]) -> dict[int, list[RunLimit]]:
    """Return the limits of those runs that have any, by `seq`. The process may lack their tasks' code."""
    unknown = any(row.limits_json is None and row.triggered_by != "call" for row in rows)
    tasks, quotas = (
        limited_tasks(tx) if unknown else {},
        _quotas(tx, (row.job or row.workflow_job for row in rows)),
    )
    found = {}
    for row in rows:
        limits = []
        if row.limits_json:
            limits = [limit for limit in decode_limits(row.limits_json) if not limit.name.startswith(QUOTA)]
        elif row.task in tasks or names_limits(row.call_json):
            call, args, kwargs = _opened(row)
            limits = tasks.get(row.task, NO_TASK).of_call(call.limits, args, kwargs)
        if quotas and (quota := quotas.get(project_of(row.job or row.workflow_job))):
            limits.append(quota)
        if limits:
            found[row.seq] = limits
    return found


def known_to_a_worker(
    tx: Tx, row: Row, task: TaskLimits, task_lock: str | None, message: TaskMessage | None
) -> list[RunLimit]:
    """Return a run's limits by the code and the arguments with which it is about to run."""
    limits = list(_quotas(tx, [row.job or row.workflow_job]).values())
    if task.limits_json or names_limits(row.call_json):
        call, args, kwargs = _opened(row)
        limits += task.of_call(call.limits, *((message.args, message.kwargs) if message else (args, kwargs)))
    return [*limits, *(limit for limit in decode_limits(row.limits_json or "[]") if limit.key == task_lock)]
