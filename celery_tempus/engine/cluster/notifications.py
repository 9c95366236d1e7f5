"""What a commit has yet to tell the result backend or people. It is written in that same transaction."""

from __future__ import annotations

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, or_, select

from celery_tempus.db.tables import Tables
from celery_tempus.db.transaction import Row, Tx

Channel = Literal["backend", "signal", "mail", "webhook"]

DELIVERY_LEASE = timedelta(seconds=60)
_HEAD_START = timedelta(seconds=2)
_RETRY_AFTER = (1, 5, 15, 30, 60)


def add(
    tx: Tx,
    channel: Channel,
    subjects: Collection[str],
    body: str | None = None,
    has_head_start: bool = False,
) -> None:
    """Store notifications to send.

    With a head start, others leave the rows alone for a moment, for this process to `take_own`.
    """
    due_at = tx.now + _HEAD_START if has_head_start else tx.now
    common = {"channel": channel, "body_json": body, "created_at": tx.now, "due_at": due_at}
    tx.insert(tx.tables.notifications, [{**common, "subject": subject} for subject in subjects])


def tell_celery(tx: Tx, run_ids: Collection[str]) -> None:
    """These calls have ended where Celery could not see it."""
    add(tx, "backend", run_ids, has_head_start=True)
    tx.after_commit.for_result_backend.extend(run_ids)


def is_due(tables: Tables, now: Any, latest: Any) -> ColumnElement[bool]:
    return or_(tables.notifications.c.due_at <= now, tables.notifications.c.due_at > latest)


def latest_time(tx: Tx) -> datetime:
    """A time later than any lease or wait could end was written before the clock was set back."""
    return tx.now + 2 * DELIVERY_LEASE


def _is_due(tx: Tx) -> ColumnElement[bool]:
    return is_due(tx.tables, tx.now, latest_time(tx))


def channels_due(tx: Tx) -> list[Channel]:
    return tx.column(select(tx.tables.notifications.c.channel).where(_is_due(tx)).distinct())


def take_own(tx: Tx, channel: Channel, subject: str) -> Row | None:
    """Lease a row that this process has just committed, unless another was quicker."""
    c = tx.tables.notifications.c
    return _take(tx, c.channel == channel, c.subject == subject, c.tries == 0)


def take_oldest(tx: Tx, channel: Channel) -> Row | None:
    """Lease a channel's oldest row if it is due. No later one overtakes it."""
    c = tx.tables.notifications.c
    oldest = tx.scalar(select(c.seq).where(c.channel == channel).order_by(c.seq).limit(1))
    return _take(tx, c.seq == oldest, _is_due(tx))


def take_any(tx: Tx, channel: Channel, older_than: timedelta | None) -> Row | None:
    c = tx.tables.notifications.c
    is_old = [c.created_at <= tx.now - older_than] if older_than else []
    return _take(tx, c.channel == channel, _is_due(tx), *is_old)


def _take(tx: Tx, *conditions: ColumnElement[bool]) -> Row | None:
    table = tx.tables.notifications
    row = tx.first(select(table).where(*conditions).order_by(table.c.seq).limit(1))
    if row is None:
        return None
    lease = table.update().where(_is(tx, row), table.c.tries == row.tries)
    return (
        row
        if tx.execute(lease.values(tries=row.tries + 1, due_at=tx.now + DELIVERY_LEASE)).rowcount
        else None
    )


def _is(tx: Tx, row: Row) -> ColumnElement[bool]:
    """SQLite gives a deleted row's number to the next."""
    c = tx.tables.notifications.c
    is_it: ColumnElement[bool] = (c.seq == row.seq) & (c.subject == row.subject)
    return is_it


def note_progress(tx: Tx, row: Row, steps_done: int) -> None:
    tx.execute(tx.tables.notifications.update().where(_is(tx, row)).values(steps_done=steps_done))


def postpone(tx: Tx, row: Row) -> None:
    table = tx.tables.notifications
    wait = timedelta(seconds=_RETRY_AFTER[min(row.tries, len(_RETRY_AFTER) - 1)])
    tx.execute(
        table.update().where(_is(tx, row), table.c.tries == row.tries + 1).values(due_at=tx.now + wait)
    )


def delete(tx: Tx, row: Row) -> None:
    tx.execute(tx.tables.notifications.delete().where(_is(tx, row)))


def give_up(tx: Tx, keep: timedelta) -> int:
    """Delete a batch of rows that nobody could deliver in all that time. Returns their number."""
    table = tx.tables.notifications
    old = tx.column(select(table.c.seq).where(table.c.created_at < tx.now - keep).limit(1000))
    return tx.execute(table.delete().where(table.c.seq.in_(old))).rowcount if old else 0
