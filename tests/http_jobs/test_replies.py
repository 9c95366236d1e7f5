"""How a reply, or the lack of one, ends the run."""

from datetime import datetime, timedelta, timezone
from email.utils import format_datetime

import pytest

from tests.http_jobs.target import Target, raw, reply
from tests.support.ports import HOST, Port

LIMIT = 64 * 1024
OK = b"HTTP/1.1 200 OK\r\n"
RETRY = {"attempts": 2, "delay": "1s"}


@pytest.fixture
def links(tempus, sandbox, cleanup):
    """A link for each outcome. The paths that `links` is asked for say which fired."""
    server = cleanup.enter_context(Target())
    for on in ("success", "failure"):
        tempus.jobs.save({"name": on, "http": f"{server.url}/{on}"})
    server.then = [{"job": on, "on": on} for on in ("success", "failure")]
    return server


@pytest.mark.parametrize("status", [200, 299, 301, 307, 404, 429, 599])
def test_the_status_decides_and_nothing_is_retried_or_followed(call, sandbox, target, links, status):
    target.will(reply(status, b"said", {"Location": f"{target.url}/moved", "Retry-After": "1"}))
    run = call(target.url, then=links.then)
    sandbox.advance("2d")
    assert run.result == {
        "status": status,
        "duration": run.result["duration"],
        "body": "said",
        "truncated": False,
    }
    assert target.paths == ["/"]
    if status < 300:
        assert (run.state, links.paths) == ("succeeded", ["/success"])
    else:
        assert (run.state, links.paths) == ("failed", ["/failure"])
        assert str(status) in run.error


@pytest.mark.parametrize(
    ("answer", "status", "kept"),
    [
        pytest.param(raw(b"", b"", 0.02), None, "", id="silence"),
        pytest.param(raw(OK + b"X-Slow: ", b"a", 0.02), None, "", id="dripping headers"),
        pytest.param(raw(OK + b"\r\nso far", b".", 0.02), 200, "so far", id="dripping body"),
        pytest.param(
            raw(b"", b"HTTP/1.1 102 Processing\r\n\r\n", 0.02), None, "", id="endless interim replies"
        ),
    ],
)
def test_giving_up_is_a_timeout_and_fires_no_link(call, sandbox, target, links, answer, status, kept):
    target.will(answer)
    run = call(target.url, timeout=0.6, then=links.then)
    sandbox.advance("1d")
    assert (run.state, run.result["status"], links.paths, target.paths) == ("timeout", status, [], ["/"])
    assert run.result["body"].startswith(kept)
    assert run.result["duration"] >= 0.5


@pytest.mark.parametrize(
    "answer",
    [
        raw(b""),
        raw(b"not HTTP\r\n\r\n"),
        raw(OK + b"Content-Length: 9\r\n\r\ncut"),
        raw(OK, b"X-More: a\r\n" * 99),
    ],
    ids=["closed", "nonsense", "cut", "endless headers"],
)
def test_a_broken_reply_fails(call, target, answer):
    target.will(answer)
    run = call(target.url)
    assert run.state == "failed"
    assert "The request failed" in run.error


def test_a_refused_connection_fails(call, cleanup):
    unused = Port()
    cleanup.callback(unused.release)
    run = call(f"http://{HOST}:{unused.number}/")
    assert (run.state, run.result["status"]) == ("failed", None)
    assert "refused" in run.error


@pytest.mark.parametrize(
    ("answer", "state", "body", "truncated"),
    [
        (reply(200, b"a" * LIMIT), "succeeded", "a" * LIMIT, False),
        (reply(200, b"a" * LIMIT + b"b"), "succeeded", "a" * LIMIT, True),
        (reply(500, b"\0" * LIMIT * 2), "failed", "\0" * LIMIT, True),
        (raw(OK + b"\r\n", b"a" * 4096), "succeeded", "a" * LIMIT, True),
        (reply(200, b"\xff" + "ğ".encode()), "succeeded", "\ufffdğ", False),
    ],
    ids=["at the limit", "past it", "binary and failed", "endless", "not UTF-8"],
)
def test_the_run_keeps_the_first_64_kib(call, target, answer, state, body, truncated):
    target.will(answer)
    run = call(target.url)
    assert (run.state, run.result["truncated"], run.result["body"] == body) == (state, truncated, True)


def _in_an_hour():
    return datetime.now(timezone.utc) + timedelta(hours=1)


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [
        pytest.param(lambda: "120", 119, 120, id="seconds"),
        pytest.param(lambda: format_datetime(_in_an_hour(), usegmt=True), 3500, 3600, id="date"),
        pytest.param(lambda: _in_an_hour().ctime(), 3500, 3600, id="date without a zone"),
        pytest.param(lambda: "9" * 400, 86_399, 86_400, id="more than a day"),
        pytest.param(lambda: "Mon, 01 Jan 2001 00:00:00 GMT", 0, 5, id="past"),
        pytest.param(lambda: "soon", 0, 5, id="nonsense"),
    ],
)
def test_a_retry_waits_as_asked_and_repeats_the_key(call, sandbox, target, header, least, most):
    target.will(reply(503, headers={"Retry-After": header()}), reply())
    first = call(target.url, retry=RETRY)
    sandbox.advance(least)
    assert len(target.requests) == 1
    (run,) = sandbox.advance(most - least)
    assert (run.state, run.attempt) == ("succeeded", 2)
    assert [request.headers["Idempotency-Key"] for request in target.requests] == [first.id] * 2


def test_retry_after_does_not_shorten_the_jobs_own_wait(call, sandbox, target):
    target.will(reply(503, headers={"Retry-After": "1"}))
    call(target.url, retry={**RETRY, "delay": "1m", "jitter": False})
    sandbox.advance("59s")
    assert len(target.requests) == 1
    assert [run.state for run in sandbox.advance("1d")] == ["failed"]
    assert len(target.requests) == 2
