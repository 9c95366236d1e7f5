"""The beat processes that share this store, and what each declares."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, select

from celery_tempus.model.job import CODE
from celery_tempus.store import definitions, state
from celery_tempus.store.prebuilt import moment, prebuilt
from celery_tempus.store.tables import Tables
from celery_tempus.store.tx import Row, Tx

ALIVE_FOR = timedelta(seconds=10)

Declared = dict[str, str | None]  # each job with the digest of its declaration, unless that was refused


@dataclass(frozen=True, slots=True)
class Identity:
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
    query = select(c.id, c.name, c.app, c.started_at, c.seen_at, c.serving_since, c.clock_drift, *about_store)
    return query.where(c.seen_at > moment("since")).order_by(c.started_at, c.id)


def live(tx: Tx) -> Sequence[Row]:
    return tx.all(_live(tx.tables), {"since": tx.now - ALIVE_FOR})


def join(tx: Tx, me: Identity, declared: Declared) -> str | None:
    """Returns the name of another app that is using the store, in which case nothing is written."""
    table = tx.tables.replicas
    state.lock(tx)
    for replica in live(tx):
        if replica.app != me.app:
            return str(replica.app)
    tx.execute(table.delete().where((table.c.id == me.id) | (table.c.seen_at <= tx.now - ALIVE_FOR)))
    times = {"started_at": tx.now, "seen_at": tx.now}
    tx.insert(
        table,
        [{"id": me.id, "name": me.name, "app": me.app, "declared_json": json.dumps(declared), **times}],
    )
    tx.execute(tx.tables.state.update().values(beat_seen_at=tx.now))
    return None


def redeclare(tx: Tx, me: Identity, declared: Declared) -> None:
    table = tx.tables.replicas
    state.lock(tx)  # as in `join`
    tx.execute(table.update().where(table.c.id == me.id).values(declared_json=json.dumps(declared)))


@prebuilt
def _update_if_live(tables: Tables) -> Any:
    c = tables.replicas.c
    return tables.replicas.update().where(c.id == bindparam("me"), c.seen_at > moment("since"))


def check_in(
    tx: Tx, me: Identity, serving_since: datetime | None, clock_drift: float
) -> Sequence[Row] | None:
    """The live replicas, or None if this one has been given up and must join again."""
    seen = {"seen_at": tx.now, "serving_since": serving_since, "clock_drift": clock_drift}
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
    state.lock(tx)  # a replica that is joining either counts here, or finds its jobs retired and resumes them
    declared = tx.column(select(c.declared_json).where(c.seen_at > tx.now - ALIVE_FOR))
    orphans = set(names).difference(*map(json.loads, declared))
    return definitions.retire(tx, CODE, orphans, "No running beat declares it any more.")
