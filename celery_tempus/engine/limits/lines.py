"""The runs that wait for limits, and whose turn it is.

Runs with the same keys, task and queue form a line, in which they cannot overtake each other. A line is
`blocked_by` one key that is full, and is looked at only when that key is. So the work follows the number of
runs that can start, and not the number that wait.

Lines of one `kind` differ only in their values of `per`. When a limit without `per` stops one of them, the
others are not moved to it one by one. That line stands for all: looking at it looks at all its limits.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from celery_tempus.db.dialects import Dialect
from celery_tempus.db.prebuilt import by_key, prebuilt
from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx, chunks
from celery_tempus.engine.limits import allowances, slots, timers
from celery_tempus.model.limit_keys import RunLimit, decode_limits, encode_limits
from celery_tempus.model.text import digest

_MOST_STEPS = 1000  # then the locks are given up, so that callers get their turn
_PAGE = 100
_LOOK_AGAIN = timedelta(milliseconds=20)


class Arrival(NamedTuple):
    """A locked run that is due and has limits."""

    seq: int
    route: str  # a digest of its task and queue
    limits: Sequence[RunLimit]
    is_new: bool  # it has not waited before


@dataclass(slots=True)
class _Line:
    id: str
    kind: str
    route: str
    limits: Sequence[RunLimit]
    stored: Row = None  # its row, if it has one
    numbers: deque[int] | None = None  # the `seq` of its first runs, once they are read
    offered: list[int] = field(default_factory=list)
    blocked_by: RunLimit | None = None


class _Page(NamedTuple):
    """Stands for the lines behind a key that have not been read, from the run with this `seq` on."""

    limit: RunLimit
    start: int


def advance(tx: Tx, arrivals: Sequence[Arrival], woken: Collection[RunLimit]) -> list[Row]:
    """Put the arrivals in line, and offer slots to the oldest runs that all their limits admit.

    Returns the runs that had been waiting and now have an offer, and the arrivals that have, all locked.
    """
    limits = [*woken, *(limit for arrival in arrivals for limit in arrival.limits)]
    latest = (limit for arrival in arrivals if arrival.is_new for limit in arrival.limits)
    usage = slots.Usage(tx, allowances.lock(tx, limits, latest))
    by_key = {limit.key: limit for limit in limits}
    due = usage.load(limits, clear=True) | timers.clear_due(tx, by_key, usage.now)
    turn = _Turn(tx, usage)
    for line in _join(tx, arrivals):
        turn.add(line)
    for key in due:
        turn.open(by_key[key])
    turn.go()
    return turn.save()


@by_key
def _with_ids(tables: Tables, dialect: Dialect) -> Any:
    return select(tables.limit_lines).where(dialect.among(tables.limit_lines.c.id, "ids"))


def _join(tx: Tx, arrivals: Sequence[Arrival]) -> list[_Line]:
    """Add each run to its line. Returns the lines that are new, and not stored yet."""
    slots.delete(tx, tx.tables.limit_waits, "run_seq", (each.seq for each in arrivals if not each.is_new))
    members: dict[str, list[Arrival]] = {}
    for arrival in sorted(arrivals):
        name = digest(repr([arrival.route, sorted(limit.key for limit in arrival.limits)]))
        members.setdefault(name, []).append(arrival)
    query, waits, earlier = _with_ids(tx.tables, tx.dialect), [], []
    for row in [row for ids in chunks(members) for row in tx.all(query, {"ids": tx.dialect.listed(ids)})]:
        joining = members.pop(row.id)
        waits += [{"run_seq": arrival.seq, "line": row.id} for arrival in joining]
        earlier += [{"id": row.id, "oldest": joining[0].seq}] if joining[0].seq < row.oldest else []
    tx.insert(tx.tables.limit_waits, waits)
    tx.update_each(tx.tables.limit_lines, earlier)
    return [_new_line(name, joining) for name, joining in members.items()]


def _new_line(name: str, members: Sequence[Arrival]) -> _Line:
    _, route, limits, _ = members[0]
    kind = digest(repr([route, sorted((limit.name, limit.is_whole) for limit in limits)]))
    return _Line(name, kind, route, limits, numbers=deque(member.seq for member in members))


@prebuilt
def _behind(tables: Tables, has_stopped_kinds: bool) -> Any:
    c = tables.limit_lines.c
    query = select(tables.limit_lines).where(c.blocked_by == bindparam("key"), c.oldest >= bindparam("start"))
    if has_stopped_kinds:
        query = query.where(c.kind.not_in(bindparam("kinds", expanding=True)))
    return query.order_by(c.oldest).limit(bindparam("size"))


@prebuilt
def _first_in(tables: Tables) -> Any:
    c = tables.limit_waits.c
    # Ordered by both columns of its index, so that no planner walks the primary key for it.
    query = select(c.run_seq).where(c.line.between(bindparam("name"), bindparam("name")))
    return query.order_by(c.line, c.run_seq).limit(bindparam("size"))


@by_key
def _runs(tables: Tables, dialect: Dialect, lock: bool) -> Any:
    c = tables.runs.c
    query = select(c.seq, c.state).where(dialect.among(c.seq, "numbers"))
    return query.with_for_update(skip_locked=True) if lock else query


class _Turn:
    """Goes through lines from the oldest run on. It reads them as it needs them, and writes at the end."""

    def __init__(self, tx: Tx, usage: slots.Usage) -> None:
        self._tx = tx
        self._usage = usage
        self._heap: list[tuple[int, int, _Line | _Page]] = []
        self._ties = count()
        self._lines: dict[str, _Line] = {}
        self._opened: set[str] = set()
        self._stopped_kinds: set[str] = set()
        self._full: set[RunLimit] = set()
        self._timers: dict[RunLimit, datetime] = {}

    def add(self, line: _Line) -> None:
        self._lines[line.id] = line
        self._push(line.numbers[0] if line.numbers else line.stored.oldest, line)

    def open(self, limit: RunLimit) -> None:
        """Look at the lines behind this key."""
        if limit.key not in self._opened:
            self._opened.add(limit.key)
            self._push(0, _Page(limit, 0))

    def _push(self, seq: int, item: _Line | _Page) -> None:
        heapq.heappush(self._heap, (seq, next(self._ties), item))

    def go(self) -> None:
        steps = 0
        while self._heap and steps < _MOST_STEPS:
            seq, _, item = heapq.heappop(self._heap)
            if not self._has_locks([item.limit] if isinstance(item, _Page) else item.limits):
                self._push(seq, item)
                break
            if isinstance(item, _Page):
                self._read(item)
            else:
                self._step(item)
                steps += 1
        for _, _, item in self._heap:  # the next turn goes on from here, and begins by taking their locks
            if isinstance(item, _Line):
                item.blocked_by = item.blocked_by or item.limits[0]
            self._look_again([item.limit] if isinstance(item, _Page) else item.limits, self._usage.now)

    def _has_locks(self, limits: Sequence[RunLimit]) -> bool:
        """Lock limits that were not foreseen, if that needs no wait: they are out of order."""
        allowed = self._usage.allowed
        if missing := {limit.name for limit in limits} - allowed.keys():
            rows = allowances.lock_rows(self._tx, missing, if_free=True).values()
            allowed.update((row.name, allowances.decode(row.declared_json, row.set_json)) for row in rows)
        if not all(limit.name in allowed for limit in limits):
            return False
        self._usage.load(limits)
        return True

    def _read(self, page: _Page) -> None:
        if (room := self._usage.room(page.limit)) <= 0:
            self._full.add(page.limit)
            return
        size = _PAGE if page.start else min(room + 1, _PAGE)
        given = {"key": page.limit.key, "start": page.start, "size": size, "kinds": [*self._stopped_kinds]}
        rows = self._tx.all(_behind(self._tx.tables, bool(self._stopped_kinds)), given)
        new = [
            _Line(row.id, row.kind, row.route, decode_limits(row.limits_json), row, blocked_by=page.limit)
            for row in rows
            if row.id not in self._lines
        ]
        limits = [limit for line in new for limit in line.limits]
        self._usage.load(limit for limit in limits if limit.name in self._usage.allowed)
        for line in new:
            self.add(line)
        for limit in limits:
            if limit.is_whole:
                self.open(limit)
        if len(rows) == size:
            start = max(rows[-1].oldest, page.start + 1)
            self._push(start, _Page(page.limit, start))

    def _step(self, line: _Line) -> None:
        """Offer slots to the line's first run, or note which key is in its way."""
        was_behind = line.blocked_by
        if line.kind in self._stopped_kinds and was_behind and was_behind.is_whole and line.numbers is None:
            return
        rooms = {limit: self._usage.room(limit, line.route) for limit in line.limits}
        if full := [limit for limit, room in rooms.items() if room <= 0]:
            # A key with `per` is looked at for fewer others' sake.
            line.blocked_by = min(full, key=lambda limit: limit.is_whole)
            self._full.add(line.blocked_by)
            self._stopped_kinds.update([line.kind] if line.blocked_by.is_whole else [])
            return
        if line.numbers is None:
            size = min(*rooms.values(), _MOST_STEPS) + 1
            line.numbers = deque(self._tx.column(_first_in(self._tx.tables), {"name": line.id, "size": size}))
        else:
            line.offered.append(line.numbers.popleft())
            for limit in line.limits:
                self._usage.note_offer(limit)
        if line.numbers:
            self._push(line.numbers[0], line)

    def _look_again(self, limits: Iterable[RunLimit], at: datetime) -> None:
        self._timers.update((limit, min(at, self._timers.get(limit, at))) for limit in limits)

    def save(self) -> list[Row]:
        """Write what was decided, and return the runs that have got an offer."""
        tx, now, lines = self._tx, self._usage.now, self._lines.values()
        chosen = {seq: line for line in lines for seq in line.offered}
        locked = self._waiting(chosen, lock=True)
        busy = self._waiting(chosen.keys() - locked.keys(), lock=False)
        for seq in sorted(chosen.keys() - locked.keys(), reverse=True):
            line = chosen[seq]
            self._look_again(line.limits, now + _LOOK_AGAIN if seq in busy else now)
            if seq in busy and line.numbers is not None:
                line.numbers.appendleft(seq)
        left = (seq for seq, line in chosen.items() if line.stored and seq not in busy)
        slots.delete(tx, tx.tables.limit_waits, "run_seq", left)
        offers = ((seq, limit, chosen[seq].route) for seq in locked for limit in chosen[seq].limits)
        slots.add(tx, offers, "offered", now)
        _save_lines(tx, lines)
        for limit in self._full:
            if at := self._usage.next_look(limit):
                self._look_again([limit], at)
        self._set_timers()
        return list(locked.values())

    def _set_timers(self) -> None:
        tx, allowed = self._tx, self._usage.allowed
        timers.set_for(tx, {limit: at for limit, at in self._timers.items() if limit.name in allowed})
        slots.wake(tx, [limit for limit in self._timers if limit.name not in allowed])
        tx.after_commit.has_work |= bool(self._heap)

    def _waiting(self, numbers: Iterable[int], lock: bool) -> Mapping[int, Row]:
        """Return those runs that are still pending. A release without limits may have ended the others."""
        tx = self._tx
        query = _runs(tx.tables, tx.dialect, lock)
        rows = (
            row for some in chunks(numbers) for row in tx.all(query, {"numbers": tx.dialect.listed(some)})
        )
        return {row.seq: row for row in rows if row.state == "pending"}


def _save_lines(tx: Tx, lines: Iterable[_Line]) -> None:
    new, moved, emptied, waits = [], [], [], []
    for line in lines:
        if line.blocked_by is None or (line.numbers is not None and not line.numbers):
            emptied += [line.id] if line.stored else []
            continue
        oldest = line.numbers[0] if line.numbers else line.stored.oldest
        place = {"blocked_by": line.blocked_by.key, "limit_name": line.blocked_by.name, "oldest": oldest}
        if line.stored is None:
            about = {"kind": line.kind, "route": line.route, "limits_json": encode_limits(line.limits)}
            new.append({"id": line.id, **place, **about})
            waits += [{"run_seq": seq, "line": line.id} for seq in line.numbers or ()]
        elif (line.stored.blocked_by, line.stored.oldest) != (line.blocked_by.key, oldest):
            moved.append({"id": line.id, **place})
    slots.delete(tx, tx.tables.limit_lines, "id", emptied)
    tx.update_each(tx.tables.limit_lines, moved)
    tx.insert(tx.tables.limit_lines, new)
    tx.insert(tx.tables.limit_waits, waits)
