"""API keys. Only a digest is stored; a key has enough entropy to need no slow hash."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.access import projects
from celery_tempus.errors import NotFound
from celery_tempus.model.text import stamp

NO_SUCH_KEY = "There is no such key. Give its whole id, as `keys list` shows it."
_ID = "[0-9a-f]{12}"
_KEY = re.compile(rf"tempus_({_ID})_[\w-]{{43}}", re.ASCII)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _valid(tx: Tx) -> Any:
    table = tx.tables.api_keys
    return select(table).where(table.c.expires_at.is_(None) | (table.c.expires_at > tx.now))


def create(tx: Tx, project: str | None, creator: str) -> tuple[str, str]:
    """Make a key. Returns its id and the key, which can never be read again."""
    key_id, key = _insert(tx, project, creator)
    projects.record_audit_entry(tx, project, "key created", key_id)
    return key_id, key


def _insert(tx: Tx, project: str | None, creator: str) -> tuple[str, str]:
    if project is not None:
        projects.lock(tx, project)  # or the key could outlive it, and open a later project of its name
    key_id = secrets.token_hex(6)
    key = f"tempus_{key_id}_{secrets.token_urlsafe(32)}"
    row = {
        "id": key_id,
        "project": project,
        "digest": _digest(key),
        "created_at": tx.now,
        "created_by": creator,
    }
    tx.insert(tx.tables.api_keys, [row])
    return key_id, key


def find(tx: Tx, key_id: str) -> Row | None:
    return (
        tx.first(_valid(tx).where(tx.tables.api_keys.c.id == key_id)) if re.fullmatch(_ID, key_id) else None
    )


def recognise(tx: Tx, key: str) -> Row | None:
    match = _KEY.fullmatch(key)
    row = find(tx, match[1]) if match else None
    return row if row and hmac.compare_digest(row.digest, _digest(key)) else None


def of(tx: Tx, project: str | None) -> Sequence[Row]:
    c = tx.tables.api_keys.c
    return tx.all(_valid(tx).where(c.project == project).order_by(c.created_at))


def rotate(tx: Tx, old: Row, grace: timedelta, creator: str) -> tuple[str, str, datetime]:
    """Replace a key. Returns the new one's id, the new key, and when the old one stops working."""
    key_id, key = _insert(tx, old.project, creator)
    table = tx.tables.api_keys
    current = tx.first(_valid(tx).where(table.c.id == old.id).with_for_update())
    if current is None:  # it was revoked meanwhile
        raise NotFound(NO_SUCH_KEY)
    ends_at = min(tx.now + grace, current.expires_at or tx.now + grace)
    change = table.update().values(expires_at=ends_at) if grace else table.delete()
    tx.execute(change.where(table.c.id == old.id))
    detail = f"{key_id} replaces {old.id}, which works until {stamp(ends_at)}"
    projects.record_audit_entry(tx, old.project, "key rotated", detail)
    return key_id, key, ends_at


def revoke(tx: Tx, row: Row) -> None:
    table = tx.tables.api_keys
    if tx.execute(table.delete().where(table.c.id == row.id)).rowcount:
        projects.record_audit_entry(tx, row.project, "key revoked", row.id)
