"""The open alerts. Being rows, each is raised once and resolved once, whichever process notices."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select

from celery_tempus.db.transaction import Tx
from celery_tempus.model.alert import Alert, Kind
from celery_tempus.model.text import storable


def open_alerts(tx: Tx, raised_by: str | None = None) -> list[Alert]:
    c = tx.tables.alerts.c
    query = select(c.kind, c.subject, c.message, c.raised_at).order_by(c.raised_at, c.kind, c.subject)
    return [Alert(*row) for row in tx.all(query.where(c.raised_by == raised_by) if raised_by else query)]


def is_open(tx: Tx, kind: Kind) -> bool:
    c = tx.tables.alerts.c
    return tx.first(select(c.kind).where(c.kind == kind).limit(1)) is not None


def raise_new(tx: Tx, alerts: Sequence[Alert]) -> list[Alert]:
    """Open these alerts, and return those that were not open already."""
    token = uuid.uuid4().hex
    rows = [
        {
            "kind": alert.kind,
            "subject": alert.subject,
            "message": storable(alert.message),
            "raised_at": tx.now,
            "raised_by": token,
        }
        for alert in alerts
    ]
    tx.insert(tx.tables.alerts, rows, skip_duplicates=True)
    return open_alerts(tx, token) if rows else []


def resolve(tx: Tx, alerts: Sequence[Alert]) -> list[Alert]:
    """Close these alerts, and return those that were still open."""
    table = tx.tables.alerts
    return [
        replace(alert, resolved=True)
        for alert in alerts
        if tx.execute(
            table.delete().where(table.c.kind == alert.kind, table.c.subject == alert.subject)
        ).rowcount
    ]
