from base64 import b64decode
from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

import pytest

from celery_tempus.context import Context
from celery_tempus.engine.cluster import replicas
from celery_tempus.model.alert import Alert
from celery_tempus.monitoring.alert_monitor import AlertMonitor
from celery_tempus.monitoring.alert_notifier import AlertNotifier, HeartbeatPinger
from celery_tempus.monitoring.notification_sender import NotificationSender
from tests.monitoring.test_result_delivery import let_threads_end, send_due
from tests.support.driver import START, Driver
from tests.support.ports import HOST, Port
from tests.support.waiting import wait_for

SECRET = "hunter2"
ALERT = Alert("job_failing", "café", "Job <café>\nhas failed.", START)


@pytest.fixture
def make_context(tmp_path, cleanup):
    url = f"sqlite:///{tmp_path / 'store.sqlite3'}"
    return lambda **settings: Context.of(cleanup.enter_context(Driver(url, **settings)).app)


def tell(context, new, over=()):
    AlertNotifier(context).raise_and_resolve(new, over)
    send_due(NotificationSender(context))


def later(context):
    context.store.clock.moment += timedelta(minutes=1)
    return context


def test_an_alert_and_its_end_reach_every_channel(make_context, web, mail, heard, caplog):
    hook = f"http://ops:p%40ss@{web.address}/hook?token={SECRET}"
    context = make_context(alert_webhook_secret_url=hook, **mail.settings())
    told = [ALERT, replace(ALERT, resolved=True)]
    tell(context, [ALERT])
    tell(context, [], [ALERT])

    assert heard == told
    assert [(record.levelname, record.message) for record in caplog.records if "café" in record.message] == [
        ("ERROR", f"Alert: {ALERT.message}"),
        ("WARNING", f"Resolved: {ALERT.message}"),
    ]
    first, second = web.requests(f"/hook?token={SECRET}")
    assert (first.method, first.headers["Content-Type"]) == ("POST", "application/json")
    assert b64decode(first.headers["Authorization"].removeprefix("Basic ")) == b"ops:p@ss"
    assert first.body["text"] == "[driven] Alert: Job &lt;café&gt;\nhas failed."
    fields = {"kind": ALERT.kind, "subject": "café", "message": ALERT.message, "raised_at": START.isoformat()}
    assert first.body["alerts"] == [{**fields, "resolved": False}]
    assert second.body["alerts"] == [{**fields, "resolved": True}]
    first, second = mail.received
    assert first.recipients == ["ops@shop.test", "dev@shop.test"]
    assert first.message["From"] == "tempus@shop.test"
    assert first.message["Message-ID"].endswith("@shop.test>")
    assert first.message["Message-ID"] != second.message["Message-ID"]
    assert first.message["Subject"] == "[driven] Alert: Job <café> has failed."
    assert second.message.get_content().splitlines() == ["Resolved: Job <café>", "has failed."]


def test_a_flood_of_alerts_is_one_request_and_one_short_mail(make_context, web, mail, heard):
    flood = [replace(ALERT, subject=f"{number:02}", message=f"Job {number} fails.") for number in range(100)]
    tell(make_context(alert_webhook_secret_url=web.url("/"), **mail.settings()), flood)
    [request], [letter] = wait_for(lambda: web.received), wait_for(lambda: mail.received)
    assert len(request.body["alerts"]) == len(heard) == len(flood)
    assert letter.message.get_content().splitlines()[19:] == ["Alert: Job 19 fails.", "And 80 more."]


def test_a_refused_delivery_is_tried_again_and_keeps_its_place(make_context, web, mail, caplog):
    web.refusals = mail.refusals = 1
    context = make_context(alert_webhook_secret_url=web.url(f"/{SECRET}"), **mail.settings())
    notifier, sender = AlertNotifier(context), NotificationSender(context)
    notifier.raise_and_resolve([ALERT])
    send_due(sender)
    notifier.raise_and_resolve([], [ALERT])
    send_due(sender)
    assert web.received == mail.received == []
    later(context)
    send_due(sender)

    assert [request.body["alerts"][0]["resolved"] for request in web.received] == [False, True]
    assert [letter.message["Subject"].split()[1] for letter in mail.received] == ["Alert:", "Resolved:"]
    assert caplog.text.count("is not available") == caplog.text.count("is back") == 2
    assert SECRET not in caplog.text


def test_an_alert_outlives_the_process_that_could_not_deliver_it(make_context, web):
    web.refusals = 1
    tell(make_context(alert_webhook_secret_url=web.url("/")), [ALERT])
    send_due(NotificationSender(later(make_context())))  # it has no webhook
    assert web.received == []
    for _ in range(2):
        send_due(NotificationSender(later(make_context(alert_webhook_secret_url=web.url("/")))))
    assert [request.body["alerts"][0]["subject"] for request in web.received] == ["café"]


def test_the_signal_is_sent_though_its_process_died_after_the_commit(make_context, heard):
    with (
        patch("celery_tempus.engine.cluster.notifications.take_own", side_effect=SystemExit),
        pytest.raises(SystemExit),
    ):
        AlertNotifier(make_context()).raise_and_resolve([ALERT])
    assert heard == []
    send_due(NotificationSender(later(make_context())))
    assert heard == [ALERT]


def test_an_alert_that_is_refused_for_its_content_holds_up_no_other(make_context, web, caplog):
    web.refusals, web.refusal = 1, 413
    context = make_context(alert_webhook_secret_url=web.url("/"))
    tell(context, [ALERT])
    tell(context, [], [ALERT])
    assert [request.body["alerts"][0]["resolved"] for request in web.received] == [True]
    assert "refused an alert for its content" in caplog.text


def test_a_silent_webhook_holds_up_neither_the_caller_nor_the_mail(make_context, web, mail):
    web.is_answering.clear()
    context = make_context(alert_webhook_secret_url=web.url("/"), **mail.settings())
    AlertNotifier(context).raise_and_resolve([ALERT])
    NotificationSender(context).send_due()
    wait_for(lambda: mail.received, "the mail", timeout=8)
    assert not web.received
    web.is_answering.set()
    let_threads_end()
    assert len(web.received) == 1


@pytest.mark.parametrize("address", ["{host}:{port}", "{host}:{secret}", "{host}:{port}/é"])
def test_no_failure_logs_a_secret_and_no_password_is_sent_in_the_clear(
    make_context, mail, caplog, cleanup, address
):
    closed = Port()
    cleanup.callback(closed.release)
    url = f"http://ops:{SECRET}@{address.format(host=HOST, port=closed.number, secret=SECRET)}/{SECRET}"
    context = make_context(
        alert_webhook_secret_url=url, heartbeat_secret_url=url, **mail.settings(f"ops:{SECRET}@")
    )
    tell(context, [ALERT])
    HeartbeatPinger(url).ping()

    wait_for(lambda: caplog.text.count("_secret_url is not available") == 3, "three failures")
    assert SECRET not in caplog.text
    assert "EHLO" in mail.verbs
    assert "AUTH" not in mail.verbs


def test_celery_masks_the_secret_settings(make_context, web, mail):
    url = web.url(f"/{SECRET}")
    context = make_context(
        alert_webhook_secret_url=url, heartbeat_secret_url=url, **mail.settings(f"ops:{SECRET}@")
    )
    conf = context.app.conf
    assert conf.humanize(censored=False).count(SECRET) == 3
    for view in (conf.humanize(), context.app.bugreport(), conf.table(), context.settings):
        assert SECRET not in str(view)


def test_the_heartbeat_is_pinged_only_while_all_is_well(make_context, web):
    def watch(path, broker_error=None, drift=0):
        context, beat = (
            make_context(heartbeat_secret_url=web.url(path)),
            replicas.Identity("a", "a", "driven"),
        )
        context.store.write(replicas.join, beat, {})
        context.store.write(replicas.check_in, beat, None, drift, broker_error)
        monitor = AlertMonitor(context)
        monitor.check()
        monitor.check()

    watch("/not-serving", broker_error="It is down.")
    watch("/drifting", drift=60)
    watch("/well")
    wait_for(lambda: web.requests("/well"), "a ping")
    watch("/last")
    wait_for(lambda: web.requests("/last"), "a later ping")
    assert [(ping.method, ping.path) for ping in web.received] == [("GET", "/well"), ("GET", "/last")]
