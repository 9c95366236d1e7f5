"""The keys of `tempus.submit`. A key names its latest run, and a new one replaces what has not started.

Whoever changes a key's runs locks the key's row first, and then theirs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.planner_hints import force_index, unindexed
from celery_tempus.db.prebuilt import prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.limits import locks
from celery_tempus.engine.runs import cancelling, runs, transitions
from celery_tempus.model.run import WAITING, Answer
from celery_tempus.model.states import Transition
from celery_tempus.model.text import as_name

_REPLACED_KEPT = timedelta(hours=1)


def lock_of(key: str) -> str:
    """Name the lock that keeps a key's runs apart under `max_wait`."""
    return as_name(f"key:{key}")


def latest(tx: Tx, key: str, *, lock: bool = False) -> Row | None:
    """Return the key's latest run."""
    c = tx.tables.submit_keys.c
    query = select(c.run_id).where(c.name == key)
    run_id = tx.scalar(query.with_for_update() if lock else query)
    return runs.find(tx, run_id, lock=lock) if run_id else None


def cancel(tx: Tx, key: str, reason: str) -> Answer:
    """Cancel the key's latest run, and an earlier one that `max_wait` has left waiting."""
    row = latest(tx, key, lock=True)
    if row is None:
        return Answer(False, f"No run has the key {key!r}.")
    line = locks.lines(tx, [lock_of(key)]).get(lock_of(key), [])
    earlier = [run.id for run in line if run.id != row.id and run.state in WAITING]
    answers = [cancelling.cancel(tx, run_id, reason) for run_id in (row.id, *earlier)]
    return next(filter(None, answers), answers[0])


@dataclass(slots=True)
class _Key:
    """What is known of a key while its submits are taken in order."""

    waiting_since: datetime
    unstarted: str | None = None  # the run that the next submit may replace
    is_sent: bool = False  # as a plain message, which any worker may have run
    is_next: bool = False  # it is due, and no run of the key is ahead of it


@dataclass(slots=True)
class Replacing:
    """The keys of some new runs. `take` locks them, `add` places each run, `finish` follows the insert."""

    tx: Tx
    _keys: dict[str, _Key] = field(default_factory=dict)
    _stored: dict[str, tuple[str, datetime | None]] = field(default_factory=dict)
    _wanted: dict[str, tuple[str, datetime | None]] = field(default_factory=dict)
    _replaced_by: dict[str, str] = field(default_factory=dict)

    @classmethod
    def take(cls, tx: Tx, last_ids: Mapping[str, str]) -> Replacing:
        """Lock these keys. Each comes with the id of the last run that it is about to get."""
        self, held = cls(tx), _lock_keys(tx, last_ids)
        earlier = _lock_unstarted(tx, [row.run_id for row in held if row.run_id != last_ids[row.name]])
        lines = locks.lines(tx, {run.lock_wanted for run in earlier.values() if run.lock_wanted})
        for row in held:
            self._stored[row.name], self._keys[row.name] = (row.run_id, row.waiting_since), _Key(tx.now)
            if run := earlier.get(row.run_id):
                is_first = all(other.seq >= run.seq for other in lines.get(run.lock_wanted, ()))
                since, is_next = row.waiting_since or run.created_at, is_first and run.due_at <= tx.now
                self._keys[row.name] = _Key(since, run.id, run.state == "sent", is_next)
        return self

    def add(self, name: str, run_id: str, due_at: datetime, max_wait: timedelta | None) -> datetime:
        """Make this run the key's latest. Returns when it is due, which `max_wait` may bring forward."""
        key, now = self._keys[name], self.tx.now
        since = key.waiting_since
        # Replacing a run that has waited its longest would send the key to the back of the queue for ever.
        stays = max_wait and (key.is_sent or (key.is_next and since + max_wait <= now))
        if key.unstarted and not stays:
            self._replaced_by[key.unstarted] = run_id
        if stays or key.is_sent:
            since = now
        self._keys[name], self._wanted[name] = _Key(since, run_id), (run_id, since)
        return min(due_at, max(since + max_wait, now)) if max_wait else due_at

    def finish(self) -> None:
        """Point the keys at their new runs, and cancel those that these replace."""
        tx = self.tx
        changed = [
            {"name": name, "run_id": run_id, "waiting_since": since}
            for name, (run_id, since) in self._wanted.items()
            if self._stored[name] != (run_id, since)
        ]
        tx.update_each(tx.tables.submit_keys, changed)
        replaced = _lock_unstarted(tx, self._replaced_by).values()
        waiting = [row for row in replaced if row.state in WAITING]
        transitions.end(tx, Transition.CANCEL, waiting, "cancelled", "Replaced by a run with the same key.")
        notes = [
            {"seq": row.seq, "reason": self._why(row), "prune_at": _prune_at(tx, row)} for row in waiting
        ]
        tx.update_each(tx.tables.runs, notes)
        for row in replaced:
            if row.state not in WAITING:
                cancelling.cancel_row(tx, row, self._why(row))

    def _why(self, row: Row) -> str:
        return f"Replaced by run {self._replaced_by[row.id]}, which has the same key."


def _prune_at(tx: Tx, row: Row) -> datetime | None:
    """A row whose message may exist is kept, or a worker would take it for lost and make it again."""
    may_have_message = row.state != "pending" or row.sent_at or row.sender or row.resends or row.awaits_steps
    return None if may_have_message else tx.now + _REPLACED_KEPT


@prebuilt
def _named(tables: Tables, dialect: Dialect) -> Any:
    keys = tables.submit_keys
    return select(keys).where(dialect.among(keys.c.name, "names")).order_by(keys.c.name).with_for_update()


def _lock_keys(tx: Tx, run_ids: Mapping[str, str]) -> Sequence[Row]:
    """Lock the keys' rows in the order of their names. A new key is inserted with its run's id."""
    held: dict[str, Row] = {}
    while missing := sorted(run_ids.keys() - held.keys()):  # pruning may delete one between the statements
        new = [{"name": name, "run_id": run_ids[name], "waiting_since": tx.now} for name in missing]
        tx.insert(tx.tables.submit_keys, new, skip_duplicates=True)
        rows = tx.all(_named(tx.tables, tx.dialect), {"names": tx.dialect.listed(missing)})
        held.update((row.name, row) for row in rows)
    return [*held.values()]


@prebuilt
def _unstarted(tables: Tables, dialect: Dialect) -> Any:
    c = tables.runs.c
    query = select(tables.runs).where(dialect.among(c.id, "ids"), c.attempt == 1, c.started_at.is_(None))
    return (
        force_index(query, tables.runs, "id")
        .where(unindexed(c.state).in_((*WAITING, "sent")))
        .with_for_update()
    )


def _lock_unstarted(tx: Tx, ids: Collection[str]) -> dict[str, Row]:
    rows = tx.all(_unstarted(tx.tables, tx.dialect), {"ids": tx.dialect.listed(ids)}) if ids else ()
    return {row.id: row for row in rows}
