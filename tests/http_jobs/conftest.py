import socket

import pytest
from celery import Celery

from celery_tempus import Tempus
from celery_tempus.admin import Admin
from celery_tempus.context import Context
from celery_tempus.model.access import operator
from tests.http_jobs.target import Target
from tests.support.ports import HOST


@pytest.fixture
def tempus():
    with Celery("shop", broker="memory://", set_as_current=False) as app:
        yield Tempus(app)


@pytest.fixture
def tempus_app(tempus):
    return tempus.app


@pytest.fixture
def sandbox(tempus_sandbox):
    return tempus_sandbox


@pytest.fixture
def admin(tempus, sandbox):
    return Admin(Context.of(tempus.app), operator("olga"))


@pytest.fixture
def target(cleanup):
    return cleanup.enter_context(Target())


@pytest.fixture
def call(admin, sandbox):
    """`call(http, **fields)`: saves a job, runs it, and returns the run after its first attempt."""

    def call(http, name="hook", **fields):
        admin.jobs.save({"name": name, "http": http, **fields})
        (run_id,) = admin.jobs.run(name).ids
        return next(run for run in sandbox.advance() if run.id == run_id)

    return call


class Network:
    """Stands in for the resolver and for `connect`, so that nothing but the target is ever reached."""

    def __init__(self, target):
        self.answers, self.lookups, self.connections = [], [], []
        self._target = (HOST, target.server_port)

    def resolve(self, host, port, **_):
        self.lookups.append(host)
        if not self.answers:
            raise socket.gaierror("no such name")
        addresses = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return [(None, None, None, "", (address, port)) for address in addresses]

    def connect(self, address, *_, **__):
        self.connections.append(address[0])
        if address != self._target:
            raise ConnectionRefusedError("refused by the test")
        connection = socket.socket()
        connection.connect(self._target)
        return connection


@pytest.fixture
def network(target, monkeypatch):
    network = Network(target)
    monkeypatch.setattr(socket, "getaddrinfo", network.resolve)
    monkeypatch.setattr(socket, "create_connection", network.connect)
    return network
