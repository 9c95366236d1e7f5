"""Who counts as what: before an administrator is named, under OAuth, with no login, with no database."""

from tornado.web import create_signed_value

from tests.admin.site import API, LOGINS, client, cookies, password
from tests.cli.terminal import Terminal
from tests.support.flower import start_flower
from tests.support.waiting import wait_for

COOKIE_SECRET = "only for this test"
OAUTH = (
    "--auth=.*@example.com",
    "--auth_provider=flower.views.auth.GoogleAuth2LoginHandler",
    *("--oauth2_key=id", "--oauth2_secret=secret", "--oauth2_redirect_uri=/login"),
    f"--cookie_secret={COOKIE_SECRET}",
)


def becomes(status, ask):
    """Flower's own pages do not wait long for the list of administrators."""
    wait_for(lambda: ask().status_code == status, f"the status {status}")


def test_until_an_administrator_is_named_everyone_who_signs_in_is_one(site):
    cli = Terminal(site.cluster.database_url)
    cli("admins remove root", code=1)
    cli("admins remove root --yes")
    becomes(200, lambda: site.get("stranger", "/tasks"))
    assert site.post("stranger", f"{API}/projects", {"name": "shipping"}).status_code == 200
    assert (
        site.post("stranger", f"{API}/projects/*/members", {"person": "sam", "role": "admin"}).status_code
        == 404
    )
    assert site.get("nobody", f"{API}/jobs").status_code == 401
    assert site.world.leaks_in(site.get("project key", f"{API}/jobs").text) == []
    assert cli.json("admins list") == []
    refused = site.post("stranger", f"{API}/projects/billing/members", {"person": "sam", "role": "reader"})
    assert (refused.status_code, "admins add" in refused.json()["error"]) == (409, True)
    assert "admins add" in cli("projects grant billing sam reader", code=1).output
    assert "rita: reader, but may do everything" in cli("projects show billing").output
    cli("projects revoke billing rita")

    cli("admins add root")
    becomes(403, lambda: site.get("stranger", "/tasks"))
    assert site.get("stranger", f"{API}/jobs").json()["items"] == []


def test_under_oauth_a_person_is_the_address_in_flowers_cookie(site, cleanup):
    def signed_in(person, secret=COOKIE_SECRET):
        return cookies(f"user={create_signed_value(secret, 'user', person).decode()}")

    cli = Terminal(site.cluster.database_url)
    cli("admins add ana@example.com")
    cli("projects grant billing deniz@example.com writer")
    flower = start_flower(site.cluster, *OAUTH)
    cleanup.callback(flower.process.kill)
    web = cleanup.enter_context(client(flower))
    paths = (f"{API}/jobs/billing/invoices", "/tempus/jobs/billing/invoices", "/tasks", "/metrics")
    becomes(200, lambda: web.get("/tasks", headers=signed_in("ana@example.com")))
    for headers, statuses in (
        (signed_in("ana@example.com"), [200, 200, 200, 200]),
        (signed_in("deniz@example.com"), [200, 200, 403, 403]),
        (signed_in("sam@example.com"), [404, 404, 403, 403]),
        (signed_in("ana@example.com", "another secret"), [401, 302, 302, 302]),
        (password("root"), [401, 302, 302, 302]),
        ({}, [401, 302, 302, 302]),
    ):
        assert [web.get(path, headers=headers).status_code for path in paths] == statuses
    run, deniz = f"{API}/jobs/billing/invoices/run", signed_in("deniz@example.com")
    assert web.post(run, headers=deniz).status_code == 200
    assert web.post(run, headers={"Cookie": deniz["Cookie"]}).status_code == 403
    assert web.post(f"{API}/jobs/invoices/run", headers=site.callers["project key"]).status_code == 200


def test_a_login_may_have_any_letter(site, cleanup):
    Terminal(site.cluster.database_url)("admins add ayşe")
    flower = start_flower(site.cluster, "--basic_auth=ayşe:pw,rita:pw")
    cleanup.callback(flower.process.kill)
    web = cleanup.enter_context(client(flower))
    paths = (f"{API}/jobs/billing/invoices", "/tempus/jobs/billing/invoices", "/tasks")
    becomes(200, lambda: web.get("/tasks", headers=password("ayşe")))
    for login, statuses in {
        ("ayşe", "pw"): [200, 200, 200],
        ("rita", "pw"): [200, 200, 403],
        ("ayşe", "wrong"): [401, 401, 401],
        ("rita", "şifre"): [401, 401, 401],
        ("özge", "pw"): [401, 401, 401],
    }.items():
        assert [web.get(path, auth=login).status_code for path in paths] == statuses, login
    assert [site.client.get(path, auth=("özge", "pw")).status_code for path in paths] == [401, 401, 401]


def test_a_login_of_any_letter_goes_with_oauth_too(site, cleanup):
    Terminal(site.cluster.database_url)("admins add ana@example.com")
    flower = start_flower(site.cluster, "--basic_auth=ayşe:pw", *OAUTH)
    cleanup.callback(flower.process.kill)
    web = cleanup.enter_context(client(flower))
    ana = cookies(f"user={create_signed_value(COOKIE_SECRET, 'user', 'ana@example.com').decode()}")
    for login, headers, status in (("pw", ana, 200), ("wrong", ana, 401), ("pw", {}, 302)):
        assert web.get("/tempus/jobs", auth=("ayşe", login), headers=headers).status_code == status


def test_with_an_administrator_and_no_login_only_keys_see_anything(site, cleanup):
    flower = start_flower(site.cluster)
    cleanup.callback(flower.process.kill)
    web = cleanup.enter_context(client(flower))
    assert web.get(f"{API}/jobs").json()["items"] == []
    assert web.get(f"{API}/jobs/invoices", headers=site.callers["project key"]).status_code == 200
    becomes(403, lambda: web.get("/tasks", headers=password("root")))


def test_a_database_that_is_down_opens_nothing(make_cluster, cleanup):
    cluster = make_cluster(database="postgresql", private=True)
    cluster.write_app()
    Terminal(cluster.database_url)("admins add root")
    cluster.database_server.stop()
    web = cleanup.enter_context(client(start_flower(cluster, LOGINS)))

    def statuses(path):
        return [web.get(path, headers=password(person)).status_code for person in ("root", "sam")]

    assert statuses("/tasks") == [503, 503]
    cluster.database_server.start()
    wait_for(lambda: statuses("/tasks") == [200, 403], "the administrators to be read")
    cluster.database_server.stop()
    assert statuses("/tempus/jobs") == statuses(f"{API}/jobs") == [503, 503]
    assert statuses("/tasks") == [200, 403]
    assert str(cluster.database_server.port) not in web.get(f"{API}/jobs", headers=password("sam")).text
