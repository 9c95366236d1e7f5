"""No path leaves a project's base URL."""

import posixpath
import unicodedata
from urllib.parse import unquote

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from celery_tempus.errors import InvalidInput
from celery_tempus.model.http_call import HttpCall
from celery_tempus.model.project import Project

PROJECT = Project(name="billing", base_url="https://billing.test/hooks/")
LEAVING = [
    *("https://other.test/", "https://billing.test/hooks/a", "//other.test/", "///other.test"),
    *("@other.test/", ".other.test/", ":8443/", "-admin", "?a", "#a", ""),
    *("/..", "/../admin", "/a/../../admin", "/..;/admin", "/..?a", "/..#a", "/a#/../..", "/..%20/admin"),
    *("\\other.test", "/\\other.test", "/a\\..\\..", "/%5c..", "/%255c.."),
    *("/%2e%2e/", "/.%2E/", "/%252e%252e/", "/a%2f..%2f..", "/%2fother.test", "/%25252525252e%25252525252e/"),
    *("/%c0%ae%c0%ae/", "/%u002e%u002e/", "/\uff0e\uff0e/", "/\u2025/", "/%ef%bc%8e%ef%bc%8e/"),
    *("/.\t./", "/a\r\nHost: other.test", "/a%0d%0a", "/.%00./"),
]
PIECES = [
    *("/", "/", ".", "..", "a", "@", "\\", "?", "#", ";", ":", "%", "%25", "2e", "%2e", "%2F", "%5c", "%3f"),
    *("%20", "%09", "\uff0e", "\uff0f", "other.test"),
]


@pytest.mark.parametrize("path", LEAVING)
def test_a_path_that_could_leave_is_refused(path):
    with pytest.raises(ValueError, match="url"):
        PROJECT.admit_call({"url": path})


@pytest.mark.parametrize(
    "path", ["/", "/a/b.json", "/v1..2", "/@ana", "/a%20b", "/çay", "/a?next=https://other.test/../b"]
)
def test_an_ordinary_path_is_appended(path):
    assert PROJECT.url_of(HttpCall(url=path)) == f"https://billing.test/hooks{path}"


@settings(max_examples=1000)
@given(st.sampled_from(["/", "/", "/a/", ""]), st.lists(st.sampled_from(PIECES), max_size=7))
def test_whatever_is_admitted_stays_below_however_it_is_decoded(start, pieces):
    try:
        url = httpx.URL(PROJECT.url_of(HttpCall(url=start + "".join(pieces))))
    except ValueError:
        return
    assert (url.scheme, url.netloc, url.userinfo) == ("https", b"billing.test", b"")
    path = url.raw_path.decode().partition("?")[0]
    for _ in range(8):
        segments = [segment.partition(";")[0].strip() for segment in path.replace("\\", "/").split("/")]
        assert f"{posixpath.normpath('/'.join(segments))}/".startswith("/hooks/")
        path = unicodedata.normalize("NFKC", unquote(path))


def test_a_job_calls_below_the_base_url_as_it_is_at_the_time(call, admin, sandbox, target):
    admin.projects.save(Project(name="billing", base_url=f"{target.url}/v1"))
    call("/invoices?all=1", name="billing/hook")
    admin.projects.save(Project(name="billing", base_url=f"{target.url}/v2"))
    admin.jobs.run("billing/hook")
    sandbox.advance()
    assert target.paths == ["/v1/invoices?all=1", "/v2/invoices?all=1"]


def test_the_worker_checks_a_job_that_was_saved_around_the_projects_rules(
    tempus, call, admin, sandbox, target
):
    admin.projects.save(Project(name="billing", base_url=f"{target.url}/hooks"))
    with pytest.raises(InvalidInput, match="only a path"):
        call("/../admin", name="billing/hook")
    tempus.jobs.save({"name": "billing/hook", "http": "/../admin"})
    tempus.jobs.run("billing/hook")
    (run,) = sandbox.advance()
    assert (run.state, target.requests) == ("failed", [])
