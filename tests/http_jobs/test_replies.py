"""How a reply, or the lack of one, ends the run."""

import gzip
import tracemalloc
import zlib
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


TURKISH = "Ödeme geçti: İğne, şiş"
PAGE = f'<html><meta http-equiv="Content-Type" content="text/html; charset=windows-1254">{TURKISH}'
FEED = f'<?xml version="1.0" encoding="ISO-8859-9"?><a>{TURKISH}</a>'
GZIP = {"Content-Encoding": "gzip"}


def in_charset(name):
    return {"Content-Type": f"text/plain; charset={name}"}


@pytest.mark.parametrize(
    ("body", "headers", "kept"),
    [
        pytest.param(TURKISH.encode("iso-8859-9"), in_charset("ISO-8859-9"), TURKISH, id="ISO-8859-9"),
        pytest.param(TURKISH.encode("utf-16"), {}, TURKISH, id="a byte order mark"),
        pytest.param(PAGE.encode("cp1254"), {}, PAGE, id="a charset in HTML"),
        pytest.param(FEED.encode("iso-8859-9"), {}, FEED, id="a charset in XML"),
        pytest.param(TURKISH.encode(), in_charset("nonsense"), TURKISH, id="an unknown charset"),
        pytest.param(TURKISH.encode(), in_charset("idna"), TURKISH, id="a codec that is no charset"),
        pytest.param(gzip.compress(TURKISH.encode()), GZIP, TURKISH, id="gzip"),
        pytest.param(gzip.compress(b"one ") + gzip.compress(b"two"), GZIP, "one two", id="two members"),
        pytest.param(b"", GZIP, "", id="gzip of nothing"),
        pytest.param(
            zlib.compress(TURKISH.encode("iso-8859-9")),
            {"Content-Encoding": "Deflate", **in_charset('"latin5"')},
            TURKISH,
            id="deflate with a charset",
        ),
        pytest.param(
            b"\x1b\x03\x00\xf8",
            {"Content-Encoding": "br"},
            "[The reply is compressed, but is not valid gzip or deflate.]",
            id="another compression",
        ),
    ],
)
def test_the_body_is_kept_as_the_text_that_was_meant(call, target, body, headers, kept):
    target.will(reply(200, body, headers))
    run = call(target.url)
    assert (run.state, run.result["body"], run.result["truncated"]) == ("succeeded", kept, False)


def test_a_compressed_reply_is_not_expanded_past_the_limit(call, target, cleanup):
    target.will(reply(200, gzip.compress(b"a" * 50_000_000), GZIP))
    call(target.url)  # imports and caches are not counted
    tracemalloc.start()
    cleanup.callback(tracemalloc.stop)
    run = call(target.url)
    assert (run.result["body"] == "a" * LIMIT, run.result["truncated"]) == (True, True)
    assert tracemalloc.get_traced_memory()[1] < 25_000_000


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
