"""What depends on a worker's own process: the authorities that it trusts, and its pool's time limit."""

import ssl
from datetime import datetime, timezone

import pytest
import trustme

from celery_tempus.http_jobs import transport
from tests.cli.terminal import Terminal
from tests.http_jobs.target import Target, raw, reply
from tests.support.ports import HOST

# On a busy machine, loading httpx takes this long by itself.
SLOW_FIRST_CALL = """
import time
from celery.signals import task_prerun

@task_prerun.connect
def dawdle(**_):
    time.sleep(0.5)
"""


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.path = str(tmp_path / "authority.pem")
    authority.cert_pem.write_to_path(authority.path)
    return authority


@pytest.fixture
def serve(cleanup):
    def serve(certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(context)
        return cleanup.enter_context(Target(context))

    return serve


def test_a_worker_trusts_its_own_authority_and_keeps_its_first_timeout(cluster, authority, serve):
    right = serve(authority.issue_cert(HOST))
    long_ago = datetime(2002, 1, 1, tzinfo=timezone.utc)
    wrong = {
        "mismatch": serve(authority.issue_cert("other.test")),
        "expired": serve(authority.issue_cert(HOST, not_after=long_ago)),
        "unable to get local issuer": serve(trustme.CA().issue_cert(HOST)),
    }
    cluster.write_app(SLOW_FIRST_CALL)
    Terminal(cluster.database_url)(f"projects add billing --base-url {right.url}/hooks --env TOKEN")
    cluster.beat()
    cluster.worker(concurrency=1, env={"SSL_CERT_FILE": authority.path, "TOKEN": "k3y"})

    def call(name, http, state, **fields):
        cluster.tempus.jobs.save({"name": name, "http": http, **fields})
        cluster.tempus.jobs.run(name)
        return cluster.wait_for_runs(name, state)[0]

    right.will(raw(b"HTTP/1.1 200 OK\r\n\r\nso far", b".", 0.02), reply(200, b"paid"))
    slow = call("slow", right.url, "timeout", timeout=4)
    assert (slow.result["status"], slow.result["body"][:6]) == (200, "so far")
    assert slow.error == "HttpTimeout: No whole reply came within 4 s."

    signed = {"url": "/pay", "headers": {"Authorization": {"env": "TOKEN"}}}
    assert call("billing/pay", signed, "succeeded").result["body"] == "paid"
    assert (right.paths[-1], right.requests[-1].headers["Authorization"]) == ("/hooks/pay", "k3y")
    for cause, target in wrong.items():
        assert cause in call(cause, {**signed, "url": target.url}, "failed").error
        assert target.requests == []


def test_a_private_authority_counts_only_if_its_file_is_named(call, authority, serve, monkeypatch, cleanup):
    target = serve(authority.issue_cert(HOST))
    cleanup.callback(transport._tls.cache_clear)
    assert "CERTIFICATE_VERIFY_FAILED" in call(target.url).error
    with open(authority.path, "w") as file:
        file.write("no certificate")
    monkeypatch.setenv("SSL_CERT_FILE", authority.path)
    transport._tls.cache_clear()
    assert "cannot read the authorities that SSL_CERT_FILE names" in call(target.url).error
    assert target.requests == []
