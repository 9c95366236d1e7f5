"""A store with two projects and an operator. All that is not `billing`'s has MARK in it or is listed."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone

from celery import Celery
from celery.canvas import Signature

from celery_tempus import Tempus
from celery_tempus.admin import Admin
from celery_tempus.admin.views import Member
from celery_tempus.context import Context
from celery_tempus.model.access import operator
from celery_tempus.model.project import Project
from celery_tempus.testing import Sandbox
from tests.http_jobs.target import Target, reply

MARK = "zq"
DATA = "account-4711"  # in billing's arguments and replies
OTHER = "billing-zq"  # it sorts next to `billing/`, and is spelt closely enough to be suggested
ROLES = {"rita": "reader", "dana": "reader", "wanda": "writer", "adam": "admin"}


class World:
    def __init__(self, database_url):
        self.started = datetime.now(timezone.utc).replace(microsecond=0) - timedelta(hours=5, minutes=10)
        with (
            Celery("shop", broker="memory://", set_as_current=False) as app,
            Target() as self._target,
        ):
            self._tempus = Tempus(app)
            with Sandbox(app, self.started, database_url) as self._sandbox:
                self._admin = Admin(Context.of(app), operator("root"))
                self._fill()

    def _fill(self):
        admin = self._admin
        admin.projects.set_administrator("root", True)
        self.keys = {"operator": admin.projects.add_key(None)}
        for name in ("billing", OTHER):
            admin.projects.save(Project(name=name, base_url=f"{self._target.url}/{name}", concurrency=9))
            self.keys[name] = admin.projects.add_key(name)
        admin.projects.save(Project(name=f"{MARK}-empty", concurrency=9))
        self.keys["revoked"] = admin.projects.add_key("billing")
        admin.projects.revoke_key(self.keys["revoked"].id)
        for person, role in ROLES.items():
            admin.projects.set_member("billing", Member(person=person, role=role, sees_data=person == "dana"))
        admin.projects.set_member(OTHER, Member(person=f"{MARK}-person", role="admin"))

        self.own = self._things("billing", "billing/invoices", "/", DATA)
        self.others = [
            self._things(OTHER, f"{OTHER}/invoices", "/", MARK),
            self._things("operator", f"invoices-{MARK}", f"{self._target.url}/", MARK),
        ]
        self._link_across()
        for things in (self.own, *self.others):
            (things["waiting"],) = admin.jobs.run(things["job"]).ids
        self._tempus.submit(Signature(f"{MARK}.remind"), after="1d", key="cart:5")
        self.foreign_ids = [
            *(run.id[:8] for run in self._tempus.runs.list() if not str(run.job).startswith("billing/")),
            *(things["key"] for things in self.others),
        ]

    def _things(self, owner, job, url, data):
        self._target.will(reply(500 if data == DATA else 418, data.encode()))
        self._admin.jobs.save(
            {"name": job, "schedule": "0 3 1 1 *", "http": {"url": url + data, "body": data}}
        )
        for _ in range(3):
            (letter,) = self._admin.jobs.run(job).ids
            self._sandbox.advance()
        self._admin.jobs.save({"name": f"{job}-daily", "schedule": {"every": "1d"}, "http": url})
        project = f"{MARK}-empty" if owner == "operator" else owner
        return {"project": project, "job": job, "letter": letter, "key": self.keys[owner].id}

    def _link_across(self):
        """Only an operator can: into the project, and out of it."""
        self._target.will(reply())
        self._admin.jobs.save({"name": f"after-{MARK}", "http": self._target.url})
        self._admin.jobs.save(
            {"name": "billing/middle", "http": "/", "then": [f"after-{MARK}", f"gone-{MARK}"]}
        )
        self._admin.jobs.save(
            {"name": f"before-{MARK}", "http": self._target.url, "then": ["billing/middle"]}
        )
        self._admin.jobs.run(f"before-{MARK}")
        self.middle = next(run.id for run in self._sandbox.advance() if run.job == "billing/middle")

    def leaks_in(self, text):
        found = [text.find(marker) for marker in (MARK, "Teapot", *self.foreign_ids)]
        return [text[max(at - 60, 0) : at + 60] for at in found if at >= 0]


def remove_all_but_billing(tx):
    tables = tx.tables
    for column in (tables.jobs.c.name, tables.runs.c.job, tables.actions.c.job):
        tx.execute(column.table.delete().where(column.is_(None) | ~column.startswith("billing/")))
    tx.execute(tables.limits.delete().where(tables.limits.c.name != "project:billing"))
    for column in (tables.projects.c.name, tables.members.c.project, tables.api_keys.c.project):
        tx.execute(column.table.delete().where(column.is_(None) | column.not_in(["billing", "*"])))


def copy_database(source, destination):
    """Safe while a Flower has the destination open."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(destination)) as new:
        old.backup(new)
