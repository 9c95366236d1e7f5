"""What each limit allows, as declared or as an operator has set it.

A limit's row is also its lock. Whoever offers its slots, or changes its lines or timers, holds it.
Rows are locked in the order of their names, so runs with several limits cannot deadlock.
"""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from sqlalchemy import select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import AuditEntry, Row, Tx
from celery_tempus.engine.limits import timers
from celery_tempus.errors import Conflict, NotFound
from celery_tempus.model.fields import did_you_mean
from celery_tempus.model.limit import QUOTA, SINGLETON, Allowance, version_of
from celery_tempus.model.limit_keys import RunLimit
from celery_tempus.model.text import is_name

_MOST_NAMES_COMPARED = 2_000
_LONGEST_WAIT = 0.04  # a claim holds a limit for far less
_NO_VALUES = "{}"


def encode(concurrency: int | None, rate: str | None) -> str:
    given = {"concurrency": concurrency, "rate": rate}
    return json.dumps({name: value for name, value in given.items() if value is not None})


@lru_cache(maxsize=1024)
def decode(declared_json: str, set_json: str | None = None) -> Allowance:
    return Allowance.model_validate({**json.loads(declared_json), **json.loads(set_json or "{}")})


@by_key
def _locked(tables: Tables, dialect: Dialect, if_free: bool) -> Any:
    c = tables.limits.c
    query = select(tables.limits).where(dialect.among(c.name, "names")).order_by(c.name)
    return query.with_for_update(skip_locked=if_free)


def lock_rows(tx: Tx, names: Collection[str], if_free: bool = False) -> dict[str, Row]:
    rows = tx.all(_locked(tx.tables, tx.dialect, if_free), {"names": tx.dialect.listed(names)})
    return {row.name: row for row in rows}


@by_key
def _named(tables: Tables, dialect: Dialect) -> Any:
    return select(tables.limits).where(dialect.among(tables.limits.c.name, "names"))


def lock_or_pass(tx: Tx, names: Collection[str]) -> set[str]:
    """Lock these limits. Return those that someone else keeps locked, as a user's open transaction may."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while others := set(names) - lock_rows(tx, names, if_free=True).keys():
        names = [
            row.name for row in tx.all(_named(tx.tables, tx.dialect), {"names": tx.dialect.listed(others)})
        ]
        if not names or time.monotonic() > deadline:
            return set(names)
        time.sleep(_LONGEST_WAIT / 20)
    return set()


def read(tx: Tx, limits: Collection[RunLimit]) -> dict[str, Allowance]:
    """Return what each limit allows. One that the store does not know has the run's own values."""
    own = {limit.name: encode(limit.concurrency, limit.rate) for limit in limits}
    found = {name: decode(text) for name, text in own.items()}
    for row in tx.all(_named(tx.tables, tx.dialect), {"names": tx.dialect.listed(own)}):
        declared = own[row.name] if row.declared_json == _NO_VALUES else row.declared_json
        found[row.name] = decode(declared, row.set_json)
    return found


def lock(tx: Tx, limits: Collection[RunLimit], latest: Iterable[RunLimit] = ()) -> dict[str, Allowance]:
    """Lock these limits, and return what each allows. One that nobody has declared follows the `latest`."""
    names = {limit.name for limit in limits}
    rows = lock_rows(tx, names)
    while missing := sorted(names - rows.keys()):
        new = [{"name": name, "declared_json": _NO_VALUES, "changed_at": tx.now} for name in missing]
        tx.insert(tx.tables.limits, new, skip_duplicates=True)
        rows.update(lock_rows(tx, missing))
    first = (limit for limit in limits if rows[limit.name].declared_json == _NO_VALUES)
    own = {each.name: each for each in (*first, *latest) if each.concurrency is not None or each.rate}
    for name, limit in own.items():
        text = encode(limit.concurrency, limit.rate)
        if not rows[name].is_declared and rows[name].declared_json != text:
            change(tx, name, declared_json=text)
            rows.update(lock_rows(tx, [name]))
    return {name: decode(row.declared_json, row.set_json) for name, row in rows.items()}


def change(tx: Tx, name: str, **values: Any) -> None:
    """Change a limit, and have the runs that wait for it looked at again."""
    table, lines = tx.tables.limits, tx.tables.limit_lines.c
    tx.execute(table.update().where(table.c.name == name).values(**values, changed_at=tx.now))
    keys = tx.column(select(lines.blocked_by).where(lines.limit_name == name).distinct())
    timers.set_for(tx, {RunLimit(name, key): tx.now for key in keys})
    tx.after_commit.has_work |= bool(keys)


def override(tx: Tx, name: str, given: Allowance) -> None:
    """Put an operator's values in force. A value that is not given stays as it is."""
    row = _require(tx, name)
    change(tx, name, set_json=json.dumps({**json.loads(row.set_json or "{}"), **given.to_data()}))
    _audit(tx, name, "limit set", f"{name}: {given}")


def reset(tx: Tx, name: str) -> None:
    if _require(tx, name).set_json:
        change(tx, name, set_json=None)
        _audit(tx, name, "limit reset", name)


def check_unchanged(tx: Tx, name: str, version: str) -> None:
    """Lock a limit. Raises Conflict unless it still has this version."""
    row = _require(tx, name)
    if version != version_of(decode(row.declared_json), decode(row.declared_json, row.set_json)):
        raise Conflict(f"The limit {name!r} has been changed meanwhile. Nothing was saved.")


def _audit(tx: Tx, name: str, action: str, detail: str) -> None:
    project = f"{name.removeprefix(QUOTA)}/" if name.startswith(QUOTA) else None
    tx.after_commit.audit_entries.append(AuditEntry(action, project, detail=detail))


def _require(tx: Tx, name: str) -> Row:
    if is_name(name) and not name.startswith(SINGLETON) and (row := lock_rows(tx, [name]).get(name)):
        return row
    known = tx.column(select(tx.tables.limits.c.name).limit(_MOST_NAMES_COMPARED))
    hint = did_you_mean(name[:220], [each for each in known if not each.startswith(SINGLETON)])
    raise NotFound(f"There is no limit named {name[:220]!r}{hint or '.'}")
