from datetime import datetime, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kombu import Message

from celery_tempus.broker import sealing
from celery_tempus.model.run_header import HEADER, ORIGIN_HEADER, Origin, RunHeader
from celery_tempus.worker.unsealing import envelope_of, opened

NOW = datetime(2030, 1, 1, 0, 0, 0, 123456, timezone.utc)
TICKET = RunHeader("store", "run", 2, "a:queue", is_sealed=True)
ORIGIN = Origin(NOW, NOW, NOW, None, "schedule", "job", "job:job", None, None)


def sealed(body, **options):
    headers = {"id": "run", HEADER: TICKET.as_header(), ORIGIN_HEADER: ORIGIN.as_header()}
    data, made = sealing.seal(body, {"headers": headers, **options})
    return Message(data, **{name: made[name] for name in ("content_type", "content_encoding", "headers")})


@given(st.text(), st.sampled_from(["json", "yaml"]), st.sampled_from([None, "zlib", "bzip2"]))
def test_a_sealed_message_opens_as_celery_made_it(text, serializer, compression):
    message = sealed([[text], {}, {}], serializer=serializer, compression=compression)
    before = message.body, dict(message.headers)
    clear = opened(message)
    clear.accept = {"application/json", "application/x-yaml"}

    assert clear.decode() == [[text], {}, {}]
    assert clear.headers == {"id": "run"}
    assert (envelope_of(clear).run_header, envelope_of(clear).origin) == (TICKET, ORIGIN)
    assert (message.body, message.headers) == before, "what goes back to the broker is still sealed"


def test_it_shows_no_argument_and_lacks_the_header_that_the_last_release_reads():
    message = sealed([["hunter2"], {}, {}], serializer="json")
    assert b"hunter2" not in message.body
    assert HEADER not in message.headers


def test_accept_content_still_applies():
    clear = opened(sealed([[], {}, {}], serializer="yaml"))
    clear.accept = {"application/json"}
    with pytest.raises(Exception, match="untrusted content of type yaml"):
        clear.decode()


@pytest.mark.parametrize("name", ["tempus_sealed", "tempus_origin", "tempus_content", "id"])
@pytest.mark.parametrize("damage", [None, "x", 7])
def test_any_damage_to_its_headers_is_refused_with_a_cause(name, damage):
    message = sealed([[], {}, {}], serializer="json")
    change = message.headers.pop if damage is None else message.headers.__setitem__
    change(name, damage)
    with pytest.raises(ValueError, match="task id" if name == "id" else name):
        opened(message)


def test_headers_that_a_task_has_copied_to_another_message_mean_nothing():
    message = Message(b"[]", headers={"id": "child", HEADER: TICKET.as_header()})
    assert opened(message) is message
    assert envelope_of(message) is None
