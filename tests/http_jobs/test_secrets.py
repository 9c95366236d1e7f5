"""Secret headers name a variable, and the value stays in the worker."""

import gzip
import html
import json
from urllib.parse import quote_plus

import pytest

from celery_tempus.errors import InvalidInput
from tests.http_jobs.target import echo, reply

SECRET = 'k3y-"of"-the/shop'
HEADERS = {"Authorization": {"env": "SHOP_TOKEN", "prefix": "Bearer "}}


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)


@pytest.mark.parametrize("header", ["Authorization", "cookie", "X-Api-Key", "X-Auth-Token"])
def test_a_secret_header_cannot_be_written_out(call, target, header):
    with pytest.raises(InvalidInput, match="name a variable") as refusal:
        call({"url": target.url, "headers": {header: "k3y"}})
    assert "k3y" not in str(refusal.value)


@pytest.mark.parametrize("status", [200, 401])
def test_it_is_sent_and_masked_where_the_reply_repeats_it(call, admin, target, status):
    target.will(echo(status))
    run = call({"url": target.url, "headers": HEADERS})
    assert target.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert "Authorization: Bearer ********" in run.result["body"]
    assert "k3y" not in admin.runs.show(run.id).model_dump_json()
    assert [job["http"]["headers"] for job in admin.jobs.export()] == [HEADERS]


@pytest.mark.parametrize(
    "answer",
    [
        reply(200, json.dumps({"seen": SECRET}).encode()),
        reply(200, json.dumps(SECRET).replace("/", "\\/").encode()),
        reply(200, quote_plus(SECRET).encode()),
        reply(200, html.escape(SECRET).encode()),
        reply(200, b"." * (64 * 1024 - 5) + SECRET.encode() * 3),
        reply(200, SECRET[:-2].encode(), {"Content-Length": 99}),
        reply(200, gzip.compress(SECRET.encode()), {"Content-Encoding": "gzip"}),
        reply(200, SECRET.encode("utf-16")),
        reply(200, SECRET.encode("utf-16")[:-3], {"Content-Length": 99}),
        reply(200, b"\x81" + SECRET.encode(), {"Content-Type": "text/plain; charset=gbk"}),
    ],
    ids=[
        *("as JSON", "as PHP's JSON", "in a URL", "in HTML", "across the limit", "cut off inside it"),
        *("compressed", "in UTF-16", "cut off inside a letter", "after half a letter"),
    ],
)
def test_no_part_of_an_echo_is_kept(call, target, answer):
    target.will(answer)
    kept = call({"url": target.url, "headers": HEADERS}).result["body"]
    assert ("3y" in kept, "*****" in kept) == (False, True)


def test_a_secret_that_holds_another_is_masked_whole(call, target, monkeypatch):
    monkeypatch.setenv("SHOP_USER", "the/shop")
    target.will(echo())
    run = call({"url": target.url, "headers": {"X-User": {"env": "SHOP_USER"}, **HEADERS}})
    assert "k3y" not in run.result["body"]


@pytest.mark.parametrize(("value", "complaint"), [("", "SHOP_TOKEN is not set"), ("k3y\nmore", "one line")])
def test_an_unusable_variable_fails_for_good_without_a_request(call, target, monkeypatch, value, complaint):
    monkeypatch.setenv("SHOP_TOKEN", value)
    run = call({"url": target.url, "headers": HEADERS}, retry={"attempts": 3})
    assert (run.state, target.requests) == ("failed", [])
    assert complaint in run.error
    assert "k3y" not in f"{run.error} {run.traceback}"


def test_a_token_in_a_reply_reaches_no_log_and_no_page(call, admin, target, caplog):
    caplog.set_level("INFO")
    target.will(reply(200, b'{"access_token": "k3y"}'))
    run = call(target.url)
    assert "k3y" in run.result["body"]  # for a linked job
    assert "succeeded" in caplog.text
    assert "access_token" not in caplog.text
    assert "k3y" not in admin.runs.show(run.id).model_dump_json()


def test_a_header_that_repeats_it_is_not_in_the_runs_log(call, tempus, target, caplog):
    caplog.set_level("DEBUG", "httpcore")
    target.will(reply(401, headers={"X-Rejected": SECRET}))
    run = call({"url": target.url, "headers": HEADERS})
    assert "X-Rejected" in caplog.text
    assert (run.state, tempus.runs.logs(run.id)) == ("failed", [])
