"""API keys. Only a digest is stored; a key has enough entropy to need no slow hash."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import select

from celery_tempus.db.transaction import Row, Tx
from celery_tempus.engine.access import projects

_ID = "[0-9a-f]{12}"
_KEY = re.compile(rf"tempus_({_ID})_[\w-]{{43}}", re.ASCII)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _valid(tx: Tx) -> Any:
    table = tx.tables.api_keys
    return select(table).where(table.c.expires_at.is_(None) | (table.c.expires_at > tx.now))


def create(tx: Tx, project: str | None, creator: str) -> tuple[str, str]:
    """Make a key. Returns its id and the key, which can never be read again."""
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
    projects.record_audit_entry(tx, project, "key created", key_id)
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


def end(tx: Tx, row: Row, after: timedelta) -> None:
    """Revoke a key, at once or after a while."""
    table = tx.tables.api_keys
    if after:
        expires_at = min(tx.now + after, row.expires_at or tx.now + after)
        tx.execute(table.update().where(table.c.id == row.id).values(expires_at=expires_at))
    else:
        tx.execute(table.delete().where(table.c.id == row.id))
    projects.record_audit_entry(tx, row.project, "key revoked", row.id)
