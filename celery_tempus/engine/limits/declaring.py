"""Who declares each limit: tasks, jobs and projects. Where they disagree, the strictest values hold."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta

from sqlalchemy import func, select

from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.project_filter import confined
from celery_tempus.db.transaction import Tx, chunks
from celery_tempus.engine.limits import allowances, run_limits, slots
from celery_tempus.engine.runs import runs
from celery_tempus.model.limit import QUOTA, Allowance, Limit, parse_rate
from celery_tempus.model.limit_keys import RunLimit, TaskLimits, encode_limits
from celery_tempus.model.text import as_name

REPEAT_EVERY = timedelta(minutes=10)  # each worker declares its tasks' limits again
_TASK_IS_GONE_AFTER = 3 * REPEAT_EVERY


def _owner(kind: str, name: str) -> str:
    return as_name(f"{kind} {name}")


def of_jobs(tx: Tx, limits: Mapping[str, Sequence[Limit]]) -> None:
    """Replace what these jobs declare."""
    _replace(tx, {_owner("job", job): {each.name: each for each in own} for job, own in limits.items()})


def refusals(tx: Tx, limits: Mapping[str, Sequence[Limit]], leaving: Iterable[str] = ()) -> dict[str, str]:
    """Say which jobs would newly disagree with another declaration, apart from those of `leaving` jobs."""
    if not any(limits.values()):
        return {}
    c = tx.tables.limit_declarations.c
    replaced = {_owner("job", job) for job in (*limits, *leaving)}
    first: dict[str, tuple[str, Limit]] = {}
    others: dict[tuple[str, str], str | None] = {}
    found = {}
    for job, limit in ((job, limit) for job, own in limits.items() for limit in own):
        name, terms = limit.name, limit.terms
        if (name, terms) not in others:
            others[name, terms] = None
            for version in set(_versions(tx, name)) - {terms}:
                query = select(c.owner).where(c.limit_name == name, c.terms == version)
                if owners := set(tx.column(query.limit(len(replaced) + 1))) - replaced:
                    others[name, terms] = _in_words(tx, name, version, min(owners))
        if other := others[name, terms]:
            is_own = (c.owner == _owner("job", job), c.limit_name == name, c.terms == terms)
            other = None if tx.first(select(c.owner).where(*is_own)) else other
        elif (earlier := first.setdefault(name, (job, limit)))[1].terms != terms:
            other = f"job {earlier[0]} ({earlier[1]})"
        if other:
            found[job] = f"limits: the limit {name!r} is declared differently by {other}"
    return found


def of_project(tx: Tx, project: str, quota: Allowance) -> None:
    name = QUOTA + project
    if quota.to_data():
        _hold_published(tx, project, RunLimit(name, name))
    _replace(tx, {_owner("project", project): {name: quota} if quota.to_data() else {}})
    if not quota.to_data() and allowances.lock_rows(tx, [name]):
        allowances.change(tx, name, declared_json="{}", set_json=None)


def _hold_published(tx: Tx, project: str, quota: RunLimit) -> None:
    """Give the quota to the runs that were admitted without any limit, or their claims would not count."""
    c = tx.tables.runs.c
    is_published = (c.state == "queued") | ((c.state == "pending") & c.sender.is_not(None))
    query = select(c.seq).where(is_published, c.limits_json.is_(None), confined(unindexed(c.job), [project]))
    runs.update(tx, tx.all(query.with_for_update(skip_locked=True)), limits_json=encode_limits([quota]))


def of_tasks(tx: Tx, limited: Mapping[str, TaskLimits], others: Collection[str]) -> None:
    """Store the limits of a process's tasks, and forget those that its `others` no longer have."""
    table = tx.tables.limited_tasks
    stored = run_limits.limited_tasks(tx)
    rows = [{"task": task, **limits._asdict(), "seen_at": tx.now} for task, limits in sorted(limited.items())]
    tx.insert(table, [row for row in rows if row["task"] not in stored], skip_duplicates=True)
    tx.update_each(table, rows)
    dropped = [task for task in stored if task in others]
    slots.delete(tx, table, "task", dropped)
    # A task that was renamed or deleted must not go on dictating values.
    names = {limit.name for limits in limited.values() for limit in limits.limits}
    unseen = tx.column(select(table.c.task).where(table.c.seen_at < tx.now - _TASK_IS_GONE_AFTER))
    gone = [task for task in unseen if task in stored and names & {each.name for each in stored[task].limits}]
    declared = {task: {each.name: each for each in limits.limits} for task, limits in limited.items()}
    _replace(tx, {_owner("task", task): declared.get(task, {}) for task in (*declared, *dropped, *gone)})


def forget_tasks(tx: Tx, tasks: Collection[str]) -> None:
    slots.delete(tx, tx.tables.limited_tasks, "task", tasks)
    _replace(tx, {_owner("task", task): {} for task in tasks})


def _replace(tx: Tx, declared: Mapping[str, Mapping[str, Allowance]]) -> None:
    table = tx.tables.limit_declarations
    wanted = {
        (owner, name): {"terms": limit.terms, "per_json": json.dumps(getattr(limit, "per", ()))}
        for owner, limits in declared.items()
        for name, limit in limits.items()
    }
    stored = {
        (row.owner, row.limit_name): {"terms": row.terms, "per_json": row.per_json}
        for owners in chunks(declared)
        for row in tx.all(select(table).where(table.c.owner.in_(owners)))
    }
    changed = {key for key in {*wanted, *stored} if wanted.get(key) != stored.get(key)}
    owners = {owner for owner, _ in changed}
    slots.delete(tx, table, "owner", {owner for owner, _ in stored} & owners)
    new = [{"owner": key[0], "limit_name": key[1], **row} for key, row in wanted.items() if key[0] in owners]
    tx.insert(table, new, skip_duplicates=True)
    for name in sorted({name for _, name in changed}):
        _settle(tx, name)


def _versions(tx: Tx, name: str) -> list[str]:
    """Return the different terms of a limit's declarations, by a few looks into their index."""
    c, found = tx.tables.limit_declarations.c, [""]
    while terms := tx.scalar(select(func.min(c.terms)).where(c.limit_name == name, c.terms > found[-1])):
        found.append(terms)
    return found[1:]


def _example(tx: Tx, name: str, terms: str) -> tuple[str, str]:
    c = tx.tables.limit_declarations.c
    query = select(c.owner, c.per_json).where(c.limit_name == name, c.terms == terms).limit(1)
    owner, per_json = tx.first(query) or ("?", "[]")
    return owner, per_json


def _strictest(tx: Tx, name: str) -> dict[str, object]:
    versions = _versions(tx, name)
    if not versions:
        return {"is_declared": False}  # its last values stay, for the runs that still wait
    concurrencies, rates, _ = zip(*map(json.loads, versions), strict=True)
    concurrency = min((number for number in concurrencies if number is not None), default=None)
    rate = max(
        filter(None, rates), key=lambda text: parse_rate(text).window / parse_rate(text).starts, default=None
    )
    per_json = _example(tx, name, versions[0])[1]
    return {"is_declared": True, "declared_json": allowances.encode(concurrency, rate), "per_json": per_json}


def _settle(tx: Tx, name: str) -> None:
    """Put the strictest declared values in force. It takes the limit's lock only if they change."""
    table = tx.tables.limits
    row = tx.first(select(table).where(table.c.name == name))
    if row is None or any(getattr(row, column) != value for column, value in _strictest(tx, name).items()):
        allowances.lock(tx, [RunLimit(name, name)])
        allowances.change(tx, name, **_strictest(tx, name))


def disagreements(tx: Tx, names: Iterable[str]) -> dict[str, str]:
    """Say how the declarations of each of these limits disagree, for those whose do."""
    found = {}
    for name in names:
        if len(versions := _versions(tx, name)) > 1:
            sides = " and ".join(_in_words(tx, name, terms) for terms in versions[:3])
            found[name] = f"the limit {name!r} is declared differently by {sides}"
    return found


def _in_words(tx: Tx, name: str, terms: str, owner: str | None = None) -> str:
    example, per_json = _example(tx, name, terms)
    concurrency, rate, _ = json.loads(terms)
    per = f", per {', '.join(json.loads(per_json))}" if per_json != "[]" else ""
    return f"{owner or example} ({Allowance(concurrency=concurrency, rate=rate)}{per})"
