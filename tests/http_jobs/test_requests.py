"""What an HTTP job sends, and what may be written in one."""

import json

import pytest

from celery_tempus.errors import InvalidInput
from tests.http_jobs.target import Target


def test_a_url_alone_is_a_get_that_carries_the_runs_id(call, target):
    run = call(f"{target.url}/ping?full=1")
    (request,) = target.requests
    assert (run.task, request.method, request.path, request.body) == (
        "tempus.http",
        "GET",
        "/ping?full=1",
        b"",
    )
    assert request.headers["Idempotency-Key"] == run.id


def test_a_body_makes_it_a_post_and_is_json_unless_it_is_text(call, target):
    call({"url": target.url, "body": {"city": "İzmir"}})
    call({"url": target.url, "body": "çay", "method": "put", "headers": {"X-Page": 2}})
    call({"url": target.url, "body": "a=1", "headers": {"content-type": "text/csv"}})
    as_json, as_text, typed = target.requests
    assert (as_json.method, json.loads(as_json.body)) == ("POST", {"city": "İzmir"})
    assert as_json.headers["Content-Type"] == "application/json"
    assert (as_text.method, as_text.body.decode(), as_text.headers["X-Page"]) == ("PUT", "çay", "2")
    assert typed.headers.get_all("Content-Type") == ["text/csv"]


def test_proxy_variables_are_ignored(call, target, cleanup, monkeypatch):
    proxy = cleanup.enter_context(Target())
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    monkeypatch.setenv("no_proxy", "")
    call(target.url)
    assert (target.paths, proxy.paths) == (["/"], [])


URL = "https://shop.test/"


@pytest.mark.parametrize(
    ("http", "complaint"),
    [
        ("ftp://shop.test/", "http://"),
        ("shop.test", "http://"),
        ("https://ana:pw@shop.test/", "no user or password"),
        ("https://shop.test/a b", "blank"),
        ("https://shop.test:99999/", "url"),
        ("/only/a/path", "only a project's job"),
        (7, "must be a URL"),
        ({"url": URL, "method": "CONNECT"}, "method"),
        ({"url": URL, "header": {}}, "header"),
        ({"url": URL, "headers": {"Host": "other.test"}}, "cannot be set"),
        ({"url": URL, "headers": {"idempotency-key": "1"}}, "cannot be set"),
        ({"url": URL, "headers": {5: "five"}}, "cannot be set"),
        ({"url": URL, "headers": {"X-Note": "a\r\nX-Other: b"}}, "one line"),
        ({"url": URL, "headers": {"X-Note": {"env": "A", "prefix": "a\n"}}}, "one line"),
        ({"url": URL, "headers": {"X-Note": None}}, "must be text"),
    ],
)
def test_a_call_that_cannot_be_made_is_refused_when_it_is_saved(tempus, sandbox, http, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        tempus.jobs.save({"name": "hook", "http": http})
    assert tempus.jobs.list() == []
