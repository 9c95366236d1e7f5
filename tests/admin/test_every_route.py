"""Asks every page and endpoint as every role, key and stranger."""

import json
import re
import time
from itertools import product
from string import Template

import flower.urls
import pytest

from celery_tempus.admin.routes import ROUTES
from celery_tempus.flower.attach import attach
from tests.admin.site import API
from tests.admin.table import CALLERS, TABLE
from tests.admin.world import DATA

SEE_ALL = ("global admin", "operator key")
CONFINED = ("reader", "writer", "project admin", "project key", "stranger")
# What is random in an answer, or follows the time of the request.
FRESH = re.compile(
    r'tempus_[\w-]{56}|2\|\w{8}\|\w+\|\d+|"(now|at|next_run_at|id|version)": "[^"]+"|\w{8}-[\w-]{27}'
)


def send(site, caller, ask, things):
    names = {
        **things,
        "short": things["letter"][:8],
        "linked_job": "billing/middle",
        "linked_run": site.world.middle,
    }
    if caller == "project key":
        names = {name: value.removeprefix("billing/") for name, value in names.items()}
    path, body = (Template(text).substitute(names) for text in (ask.path, json.dumps(ask.body or {})))
    return site.get(caller, path) if ask.method == "GET" else site.post(caller, path, json.loads(body))


def test_the_table_has_every_route(monkeypatch):
    monkeypatch.setattr(flower.urls, "handlers", [*flower.urls.handlers])
    attach({})
    served = {
        (route[0] if isinstance(route, tuple) else route.regex.pattern).removesuffix("$")
        for route in flower.urls.handlers
    }
    assert {*TABLE} == served | {f"{route.method} {route.path}" for route in ROUTES}
    for route in ROUTES:
        for ask in TABLE[f"{route.method} {route.path}"]:
            assert ask.method == route.method
            assert route.pattern.fullmatch(ask.path.removeprefix(API).partition("?")[0])


@pytest.mark.parametrize("route", TABLE)
def test_each_caller_gets_its_status_and_nothing_foreign(site, route):
    for ask in TABLE[route]:
        for caller, status in zip(CALLERS, ask.statuses, strict=True):
            answer = send(site, caller, ask, site.world.own)
            assert answer.status_code == status, f"{caller}: {ask.path}: {answer.text[:500]}"
            if caller not in SEE_ALL:
                assert site.world.leaks_in(answer.text) == [], f"{caller}: {ask.path}"
            if caller in ("reader", "revoked key", "stranger", "nobody"):
                assert DATA not in answer.text, f"{caller}: {ask.path}"
            if caller == "project key":
                assert "billing/" not in answer.text, ask.path
            if ask.method == "POST" and answer.is_success:
                site.restore()


@pytest.mark.parametrize("route", [route for route in TABLE if TABLE[route][0].path.startswith("/tempus")])
def test_an_answer_is_the_same_whether_or_not_the_others_exist(site, route):
    """This covers what no marker shows: counts, hints, and a refusal that differs from "not found"."""

    def answers(state, ask, cases):
        site.restore(state)
        found = []
        for caller, things in cases:
            answer = send(site, caller, ask, things)
            found.append((answer.status_code, FRESH.sub("", answer.text)))
            if ask.method == "POST" and answer.is_success:
                site.restore(state)
        return found

    def compare(ask, cases):
        return zip(cases, answers("whole", ask, cases), answers("alone", ask, cases), strict=True)

    for ask in TABLE[route]:
        names_a_thing = re.search(r"\$(?!linked)", f"{ask}")
        cases = [*product(CONFINED, site.world.others if names_a_thing else [site.world.own])]
        for case, whole, alone in compare(ask, cases):
            # A relative time or a chart's bars may move between the two, and a chart may not be drawn yet.
            # So one caller is asked again alone, which keeps its two requests close on a busy machine.
            deadline = time.monotonic() + 30
            while whole != alone and time.monotonic() < deadline:
                [(_, whole, alone)] = compare(ask, [case])
            assert whole == alone, f"{case[0]}, {case[1]['job']}: {ask.path}"


def test_the_markers_are_there_for_those_who_may_see_them(site):
    for path in (
        f"{API}/jobs",
        f"{API}/runs",
        f"{API}/dlq/groups",
        f"{API}/status",
        "/tempus",
        "/tempus/projects",
    ):
        assert site.world.leaks_in(site.get("global admin", path).text), path
    for prefix in (API, "/tempus"):
        assert DATA in site.get("reader with data", f"{prefix}/runs/{site.world.own['letter']}").text
