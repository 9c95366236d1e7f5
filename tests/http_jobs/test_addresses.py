"""Which addresses a project may call. Only the test's own server is ever connected to."""

import pytest

from celery_tempus.model.project import Project
from tests.support.ports import HOST

NOT_PUBLIC = [
    *("127.0.0.1", "127.8.9.1", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
    *("100.64.0.1", "198.18.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"),
    *("::", "::1", "fe80::1%eth0", "fc00::1", "fec0::1", "ff0e::1", "2002:a00:1::", "2001::1"),
    *("::ffff:127.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::a00:1"),
]
LISTED, UNLISTED = "192.0.2.1", "192.0.2.200"  # reserved for documentation
NETWORK = "192.0.2.0/25"


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_an_address_that_is_not_public_is_refused(address):
    assert not Project(name="billing").may_connect(address)


def test_public_and_listed_addresses_are_allowed():
    project = Project(name="billing", networks=["10.1.0.0/16", "fd00::/64"])
    allowed = ["11.0.0.1", "2600::1", "::ffff:11.0.0.1", "10.1.2.3", "::ffff:10.1.2.3", "fd00::5"]
    assert [*filter(project.may_connect, [*allowed, "10.2.0.1", "fd00:1::5", "127.0.0.1"])] == allowed


@pytest.fixture
def url(admin, target, network):
    admin.projects.save(Project(name="billing", networks=[NETWORK]))
    return f"http://hooks.test:{target.server_port}/"


def test_a_name_is_judged_by_its_address_and_the_operator_is_not(call, url, network):
    network.answers = [[HOST]]
    run = call(url, name="billing/hook", retry={"attempts": 3})
    assert (run.state, network.connections) == ("failed", [])
    assert "not a public address" in run.error
    assert HOST not in run.error
    assert call(url).state == "succeeded"


def test_a_listed_network_is_reached_under_the_name(call, admin, url, network, target):
    admin.projects.save(Project(name="billing", networks=[HOST, NETWORK]))
    network.answers = [[UNLISTED, LISTED, HOST]]
    assert call(url, name="billing/hook").state == "succeeded"
    assert network.connections == [LISTED, HOST]
    assert target.requests[0].headers["Host"] == f"hooks.test:{target.server_port}"


def test_a_name_that_changes_its_answer_is_judged_at_each_attempt(call, sandbox, url, network, target):
    network.answers = [[LISTED], [HOST]]
    call(url, name="billing/hook", retry={"attempts": 3})
    assert (network.lookups, network.connections) == (["hooks.test"], [LISTED])
    (run,) = sandbox.advance("1d")
    assert (run.state, run.attempt, network.connections, target.requests) == ("failed", 2, [LISTED], [])


def test_a_name_that_does_not_resolve_fails(call, url):
    assert "hooks.test cannot be resolved" in call(url, name="billing/hook").error


def test_a_job_cannot_borrow_another_projects_networks(call, admin, url, network):
    admin.projects.save(Project(name="trusted", networks=[HOST]))
    network.answers = [[HOST]]
    assert call({"url": url, "project": "trusted"}, name="billing/hook").state == "failed"
    assert network.connections == []
