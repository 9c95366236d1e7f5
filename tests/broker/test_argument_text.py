from copy import deepcopy

import pytest
from celery import Celery

from celery_tempus.broker.publishing.argument_text import hide_secrets


@pytest.fixture
def app():
    with Celery(set_as_current=False) as app:
        yield app


def shown(app, args=(), kwargs=None, **options):
    headers, _, body, _ = app.amqp.as_task_v2("id", "shop.work", args, kwargs, **options)
    before = deepcopy(body)
    hide_secrets(headers, body, app)
    assert body == before
    return headers["argsrepr"], headers["kwargsrepr"]


def test_secrets_are_masked_and_the_rest_is_kept(app):
    assert shown(app, ("db://me:abc@h",), {"api_token": "abc", "n": 1}) == (
        "('db://me:***@h',)",
        "{'api_token': '***', 'n': 1}",
    )
    assert shown(app, (1, "x"), {"key": 2}) == ("(1, 'x')", "{'key': 2}")


def test_a_password_in_which_celery_cuts_the_text_is_masked(app):
    args, _ = shown(app, ["x" * 1000 + " db://me:" + "abc" * 20 + "@h"])
    assert "abc" not in args


def test_the_callers_own_text_shows_no_more_than_it_did(app):
    kwargs = {"card": "4111", "token": "abc"}
    assert shown(app, (), kwargs, kwargsrepr="{'token': 'abc'}")[1] == "{'token': '***'}"


def test_protocol_1_gets_a_masked_text(app):
    headers, _, body, _ = app.amqp.as_task_v1("id", "shop.work", (1,), {"token": "abc"})
    hide_secrets(headers, body, app)
    assert headers == {"kwargsrepr": "{'token': '***'}"}
    assert body["kwargs"] == {"token": "abc"}


def test_the_sent_event_is_masked(app):
    made = app.amqp.as_task_v2("id", "shop.work", (), {"token": ["abc"], "n": 1}, create_sent_event=True)
    event = {**made.sent_event, "type": "task-sent"}
    hide_secrets({}, event, app)
    assert event["kwargs"] == "{'token': ***, 'n': 1}"
