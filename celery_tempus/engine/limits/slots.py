"""The slots of limits. A run has one for each of its limits, from its admission to the end of its attempt.

A slot is `offered` while the run's message is on its way. That only keeps more messages from being sent:
the claim counts the `running` slots and the rate's starts, and it alone decides.

An attempt that ends marks its own slots `freed`, and takes no limit's lock. The mark stays until someone
who has that lock looks at the line, so no wake-up can be lost.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Table, case, func, literal_column, select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.planner_hints import unindexed
from celery_tempus.db.prebuilt import by_key, moment
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.model.limit import Allowance, parse_rate
from celery_tempus.model.limit_keys import RunLimit

# An offer that is older holds back only runs of the same task and queue, which may have no free worker.
OFFER_HOLDS_ALL_FOR = timedelta(seconds=1)
AHEAD = timedelta(seconds=5)  # a time that is further ahead was written before the clock went back
UNLIMITED = 2**31


@by_key
def _delete(table: Table, dialect: Dialect, column: str) -> Any:
    return table.delete().where(dialect.among(table.c[column], "chosen"))


def delete(tx: Tx, table: Table, column: str, values: Iterable[Any]) -> None:
    """Delete the rows that have one of these values in a column."""
    for some in chunks(values):
        tx.execute(_delete(table, tx.dialect, column), {"chosen": tx.dialect.listed(some)})


@by_key
def _held_by(tables: Tables, dialect: Dialect) -> Any:
    c = tables.limit_slots.c
    return select(tables.limit_slots).where(dialect.among(c.run_seq, "chosen"), unindexed(c.phase) != "freed")


def _find(tx: Tx, query: Any, values: Iterable[Any]) -> list[Row]:
    return [row for some in chunks(values) for row in tx.all(query, {"chosen": tx.dialect.listed(some)})]


@by_key
def _mark(tables: Tables, dialect: Dialect) -> Any:
    return tables.limit_slots.update().where(dialect.among(tables.limit_slots.c.seq, "chosen"))


def mark(tx: Tx, found: Sequence[Row], phase: str) -> None:
    # By primary key, or MariaDB would lock freed slots too, which someone else may be deleting.
    for some in chunks(slot.seq for slot in found):
        tx.execute(_mark(tx.tables, tx.dialect), {"chosen": tx.dialect.listed(some), "phase": phase})
    tx.after_commit.has_work |= bool(found) and phase == "freed"


def held_by(tx: Tx, numbers: Iterable[int]) -> list[Row]:
    """Return the slots that are offered to, or used by, the runs with these `seq`."""
    return _find(tx, _held_by(tx.tables, tx.dialect), numbers)


def add(tx: Tx, given: Iterable[tuple[int, RunLimit, str]], phase: str, now: datetime) -> None:
    """Insert a slot for each run's `seq`, limit and route."""
    rows = [
        {"run_seq": seq, "limit_name": limit.name, "limit_key": limit.key, "route": route}
        for seq, limit, route in given
    ]
    tx.insert(tx.tables.limit_slots, [{**row, "phase": phase, "at": now} for row in rows])


def free(tx: Tx, rows: Sequence[Row]) -> None:
    """Take locked runs out of their lines, and free their slots."""
    mark(tx, held_by(tx, (row.seq for row in rows)), "freed")
    delete(tx, tx.tables.limit_waits, "run_seq", (row.seq for row in rows if row.state == "pending"))


def wake(tx: Tx, limits: Sequence[RunLimit]) -> None:
    """Have the lines behind these keys looked at. Unlike a timer, a slot that is freed needs no lock."""
    add(tx, [(0, limit, "") for limit in limits], "freed", tx.now)
    tx.after_commit.has_work |= bool(limits)


@by_key
def _starts(tables: Tables, dialect: Dialect) -> Any:
    c = tables.limit_starts.c
    query = select(c.limit_key, func.count(), func.min(c.at)).group_by(c.limit_key)
    return query.where(dialect.among(c.limit_key, "keys"), c.at > moment("since"), c.at < moment("ahead"))


@by_key
def _in_use(tables: Tables, dialect: Dialect) -> Any:
    """Count slots by key, phase and batch of offers. Freed ones come singly, so that they can be deleted."""
    c = tables.limit_slots.c
    batch = case((c.phase == literal_column("'offered'"), c.at))
    single = case((c.phase == literal_column("'freed'"), c.seq))
    numbers = (func.count().label("number"), func.min(c.at).label("at"), func.min(c.seq).label("seq"))
    query = select(c.limit_key, c.phase, c.route, *numbers).where(dialect.among(c.limit_key, "chosen"))
    return query.group_by(c.limit_key, c.phase, c.route, batch, single)


@dataclass(slots=True)
class _Used:
    running: int = 0
    freed: int = 0
    new_offers: list[datetime] = field(default_factory=list)
    old_offers: Counter[str] = field(default_factory=Counter)  # by route
    starts: int = 0
    first_start: datetime | None = None


class Usage:
    """How much of each key's allowance is in use."""

    def __init__(self, tx: Tx, allowed: Mapping[str, Allowance]) -> None:
        self.allowed = dict(allowed)
        self.now = tx.clock.now()  # the wait for the locks may have been long
        self._tx = tx
        self._used: dict[str, _Used] = {}

    def load(self, limits: Iterable[RunLimit], clear: bool = False, only_for_claim: bool = False) -> set[str]:
        """Read the keys that are not known yet. With `clear`, delete freed slots and return their keys."""
        tx, now = self._tx, self.now
        names = {limit.key: limit.name for limit in limits if limit.key not in self._used}
        self._used.update((key, _Used()) for key in names)
        cleared = []
        counted = (
            key
            for key, name in names.items()
            if not only_for_claim or self.allowed[name].concurrency is not None
        )
        # Slots before starts: a claim that commits between the two is counted twice, and never missed.
        for slot in _find(tx, _in_use(tx.tables, tx.dialect), counted):
            used = self._used[slot.limit_key]
            if slot.phase == "running":
                used.running += slot.number
            elif slot.phase == "freed" and clear:
                cleared.append(slot)
            elif slot.phase == "freed":
                used.freed += 1  # it is kept for those who have waited
            elif now - OFFER_HOLDS_ALL_FOR < slot.at < now + AHEAD:
                used.new_offers += [slot.at] * slot.number
            else:
                used.old_offers[slot.route] += slot.number
        delete(tx, tx.tables.limit_slots, "seq", (slot.seq for slot in cleared))
        by_window = defaultdict(list)
        for key, name in names.items():
            if rate := self.allowed[name].rate:
                by_window[parse_rate(rate).window].append(key)
        for window, keys in by_window.items():
            self._load_starts(keys, window)
        return {slot.limit_key for slot in cleared}

    def _load_starts(self, keys: Collection[str], window: timedelta) -> None:
        tx, times = self._tx, {"since": self.now - window, "ahead": self.now + AHEAD}
        for some in chunks(keys):
            given = {**times, "keys": tx.dialect.listed(some)}
            for key, number, first in tx.all(_starts(tx.tables, tx.dialect), given):
                self._used[key].starts, self._used[key].first_start = number, first

    def _left(self, limit: RunLimit) -> tuple[int, int]:
        allowed, used = self.allowed[limit.name], self._used[limit.key]
        return (
            UNLIMITED if allowed.concurrency is None else allowed.concurrency - used.running,
            UNLIMITED if allowed.rate is None else parse_rate(allowed.rate).starts - used.starts,
        )

    def is_kept(self, limit: RunLimit, more_starts: int) -> bool:
        """Whether the slots in use are allowed, and so are that many more starts."""
        slots, starts = self._left(limit)
        return slots >= 0 and starts >= more_starts

    def room(self, limit: RunLimit, route: str | None = None) -> int:
        """Return how many more runs may be offered a slot: by this route, or by the best one."""
        used, (slots, starts) = self._used[limit.key], self._left(limit)
        return min(slots - used.freed, starts) - len(used.new_offers) - used.old_offers[route or ""]

    def note_offer(self, limit: RunLimit) -> None:
        self._used[limit.key].new_offers.append(self.now)

    def next_look(self, limit: RunLimit) -> datetime | None:
        """Return when time alone may give a key that is full more room."""
        used, rate = self._used[limit.key], self.allowed[limit.name].rate
        times = [min(used.new_offers) + OFFER_HOLDS_ALL_FOR] if used.new_offers else []
        if rate and (first := used.first_start or (self.now if used.new_offers else None)):
            times.append(first + parse_rate(rate).window)
        return min(times, default=None)
