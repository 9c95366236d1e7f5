"""The beat processes that share this store, and what each declares."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, select

from celery_tempus.db import store_info
from celery_tempus.db.prebuilt import moment, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.jobs import definitions
from celery_tempus.model.job import CODE

ALIVE_FOR = timedelta(seconds=10)

Declared = dict[str, str | None]  # each job with the digest of its declaration, unless that was refused


@dataclass(frozen=True, slots=True)
class Identity:
    """Which beat process this is, and of which app."""

    id: str
    name: str
    app: str


@prebuilt
def _live(tables: Tables) -> Any:
    c = tables.replicas.c
    about_store = [
        select(tables.state.c[name]).scalar_subquery().label(name)
        for name in ("reload_count", "beat_seen_at")
    ]
    health = (c.seen_at, c.serving_since, c.clock_drift, c.broker_error)
    query = select(c.id, c.name, c.app, c.started_at, *health, *about_store)
    # A later sign of life is that of a replica which died while the clock was ahead.
    return query.where(c.seen_at > moment("since"), c.seen_at < moment("until")).order_by(c.started_at, c.id)


def live(tx: Tx) -> Sequence[Row]:
    return tx.all(_live(tx.tables), {"since": tx.now - ALIVE_FOR, "until": tx.now + ALIVE_FOR})


def join(tx: Tx, me: Identity, declared: Declared, refused: Mapping[str, str] | None = None) -> str | None:
    """Register this beat. If another app has the store, write nothing and return that app's name."""
    table = tx.tables.replicas
    for app in (store_info.lock(tx).app, *(replica.app for replica in live(tx))):
        if app not in (None, me.app):
            return str(app)
    tx.execute(table.delete().where((table.c.id == me.id) | (table.c.seen_at <= tx.now - ALIVE_FOR)))
    times = {"started_at": tx.now, "seen_at": tx.now}
    tx.insert(
        table,
        [{"id": me.id, "name": me.name, "app": me.app, "declared_json": json.dumps(declared), **times}],
    )
    tx.execute(tx.tables.state.update().values(beat_seen_at=tx.now, app=me.app))
    if refused:
        note_refusals(tx, me, refused)
    return None


def hand_over(tx: Tx, app: str) -> None:
    """Give the store to the app of this name. Any other's beats must join again, and are turned away."""
    table = tx.tables.replicas
    tx.execute(tx.tables.state.update().values(app=app, standing_by=None, standing_by_at=None))
    tx.execute(table.delete().where(table.c.app != app))


def note_standing_by(tx: Tx, why: str) -> None:
    tx.execute(tx.tables.state.update().values(standing_by=why, standing_by_at=tx.now))


def note_refusals(tx: Tx, me: Identity, refused: Mapping[str, str]) -> None:
    table = tx.tables.replicas
    text = json.dumps(refused) if refused else None
    tx.execute(table.update().where(table.c.id == me.id).values(refused_json=text))


def note_row_problems(tx: Tx, me: Identity, problems: Mapping[str, str]) -> None:
    table = tx.tables.replicas
    text = json.dumps(problems) if problems else None
    tx.execute(table.update().where(table.c.id == me.id).values(row_problems_json=text))


def refusals(tx: Tx) -> dict[str, str]:
    """The errors of what live replicas refused to declare, by job. Those without a name are under ""."""
    texts = [*_of_the_live(tx, "row_problems_json"), *_of_the_live(tx, "refused_json")]
    return {name: error for text in texts if text for name, error in json.loads(text).items()}


def accepted_jobs(tx: Tx) -> set[str]:
    texts = _of_the_live(tx, "declared_json")
    return {name for text in texts for name, digest in json.loads(text).items() if digest}


def _of_the_live(tx: Tx, column: str) -> list[Any]:
    c = tx.tables.replicas.c
    is_live = c.seen_at.between(tx.now - ALIVE_FOR, tx.now + ALIVE_FOR)
    return tx.column(select(c[column]).where(is_live).order_by(c.started_at))


def redeclare(tx: Tx, me: Identity, declared: Declared) -> None:
    table = tx.tables.replicas
    store_info.lock(tx)  # as in `join`
    tx.execute(table.update().where(table.c.id == me.id).values(declared_json=json.dumps(declared)))


@prebuilt
def _update_if_live(tables: Tables) -> Any:
    c = tables.replicas.c
    return tables.replicas.update().where(c.id == bindparam("me"), c.seen_at > moment("since"))


def check_in(
    tx: Tx, me: Identity, serving_since: datetime | None, clock_drift: float, broker_error: str | None = None
) -> Sequence[Row] | None:
    """Record a heartbeat. Returns the live replicas, or None if this one must join again."""
    seen = {
        "seen_at": tx.now,
        "serving_since": serving_since,
        "clock_drift": clock_drift,
        "broker_error": broker_error,
    }
    changed = tx.execute(_update_if_live(tx.tables), {**seen, "me": me.id, "since": tx.now - ALIVE_FOR})
    return live(tx) if changed.rowcount else None


def leave(tx: Tx, me: Identity) -> None:
    table = tx.tables.replicas
    tx.execute(table.delete().where(table.c.id == me.id))


def digests_of_others(tx: Tx, me: Identity) -> set[str]:
    c = tx.tables.replicas.c
    declared = tx.column(select(c.declared_json).where(c.seen_at > tx.now - ALIVE_FOR, c.id != me.id))
    return {digest for text in declared for digest in json.loads(text).values() if digest}


def retire_undeclared(tx: Tx, names: Collection[str]) -> list[str]:
    """Retire those of these jobs that no live replica declares."""
    c = tx.tables.replicas.c
    store_info.lock(tx)  # a joining replica either counts here, or resumes its retired jobs
    declared = tx.column(select(c.declared_json).where(c.seen_at > tx.now - ALIVE_FOR))
    orphans = set(names).difference(*map(json.loads, declared))
    return definitions.retire(tx, CODE, orphans, "No running beat declares it any more.")
