"""Finds the `Access` of an API key, of a person, or of a visitor who has not signed in."""

from __future__ import annotations

from celery_tempus.db.transaction import Tx
from celery_tempus.engine.access import api_keys, projects
from celery_tempus.model.access import Access, Grant
from celery_tempus.model.text import as_name

NO_LOGIN = (
    "Flower has no login, so Tempus is read-only and hides arguments and results. "
    "Start Flower with --basic_auth or --auth, or send an API key."
)


def of_key(tx: Tx, key: str) -> Access | None:
    """Return what an API key may do, or None if it is unknown or has ended."""
    row = api_keys.recognise(tx, key)
    if row is None:
        return None
    if row.project is None:
        return Access(f"key {row.id}", everywhere=Grant("writer"))
    return Access(f"key {row.id}", projects={row.project: Grant("writer")}, key_of=row.project)


def of_person(tx: Tx, person: str) -> Access:
    """Return what a person may do. Until a global administrator is named, everyone who signs in is one."""
    person, administrators = as_name(person), projects.administrators(tx)
    if not administrators or person in administrators:
        return Access(person, everywhere=Grant("admin"))
    return Access(person, projects=projects.grants_of(tx, person))


def of_anyone(tx: Tx) -> Access:
    """Return what a visitor may do where Flower has no login."""
    is_open = not projects.administrators(tx)
    return Access(everywhere=Grant("reader", sees_data=False) if is_open else None, why_read_only=NO_LOGIN)
