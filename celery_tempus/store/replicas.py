"""The beat processes that share this store, and what each declares."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select

from celery_tempus.model.job import CODE
from celery_tempus.store import definitions, state
from celery_tempus.store.tx import Row, Tx

ALIVE_FOR = timedelta(seconds=10)

Declared = dict[str, str | None]  # each job with the digest of its declaration, unless that was refused


@dataclass(frozen=True, slots=True)
class Identity:
    id: str
    name: str
    app: str


def live(tx: Tx) -> Sequence[Row]:
    c = tx.tables.replicas.c
    query = select(c.id, c.name, c.app, c.started_at, c.seen_at, c.serving_since, c.clock_drift)
    about_store = (tx.tables.state.c.reload_count, tx.tables.state.c.beat_seen_at)
    query = query.add_columns(
        *(select(column).scalar_subquery().label(column.name) for column in about_store)
    )
    return tx.all(query.where(c.seen_at > tx.now - ALIVE_FOR).order_by(c.started_at, c.id))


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


def check_in(
    tx: Tx, me: Identity, serving_since: datetime | None, clock_drift: float
) -> Sequence[Row] | None:
    """The live replicas, or None if this one has been given up and must join again."""
    table = tx.tables.replicas
    is_me = (table.c.id == me.id) & (table.c.seen_at > tx.now - ALIVE_FOR)
    seen = (
        table.update()
        .where(is_me)
        .values(seen_at=tx.now, serving_since=serving_since, clock_drift=clock_drift)
    )
    return live(tx) if tx.execute(seen).rowcount else None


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
