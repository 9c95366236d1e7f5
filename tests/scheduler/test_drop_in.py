"""One app that knows nothing of Tempus, under Celery's own scheduler and under ours."""

import pickle
from datetime import datetime

import pytest
from celery.schedules import crontab

from tests.scheduler.stepping import HOUR, history, move_to_start_of_hour, next_run_at, runs_of
from tests.support.waiting import wait_for

APP = """
    from datetime import timedelta
    from decimal import Decimal
    from fractions import Fraction
    from celery import Task, signals
    from celery.beat import BeatLazyFunc
    from celery.schedules import BaseSchedule, schedstate
    from kombu import Exchange, Queue
    from kombu.common import Broadcast

    app.conf.accept_content = ["json", "pickle"]
    app.conf.task_queues = [
        Queue("celery"),
        Queue("reports", Exchange("reports"), routing_key="reports"),
        Queue("topical", Exchange("topics", type="topic"), routing_key="news.#"),
        Broadcast("everyone"),
    ]
    app.conf.task_routes = {"shop.routed": {"queue": "reports"}}

    @app.task
    def work(case, *args, **kwargs):
        note("worked", case=case)

    @app.task(priority=3, time_limit=50, ignore_result=True)
    def routed(case):
        note("worked", case=case)

    class Signing(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            return super().apply_async(args, {**(kwargs or {}), "signed": True}, **options)

    @app.task(base=Signing)
    def signed(case, signed):
        note("worked", case=case)

    class Custom(BaseSchedule):
        def is_due(self, last_run_at):
            return schedstate(self.now() - last_run_at > timedelta(seconds=1), 0.5)

    def entry(case, *args, task="shop.work", schedule=1, kwargs=None, **options):
        fields = {"args": (case, *args), "kwargs": kwargs or {}, "options": options}
        return case, {"task": task, "schedule": schedule, **fields}

    app.conf.beat_schedule = dict([
        entry("plain", 1, "\\u017e", kwargs={"price": Decimal("1.5"), "nothing": None}),
        entry("options", queue="reports", priority=6, headers={"tenant": "acme"}, soft_time_limit=40),
        entry("topic", exchange="topics", routing_key="news.today"),
        entry("expires", expires=600),
        entry("countdown", countdown=1),
        entry("compressed", compression="gzip", shadow="alias"),
        entry("linked", link=work.si("callback")),
        entry("routed", task="shop.routed"),
        entry("signed", task="shop.signed"),
        entry("unknown", task="elsewhere.work", queue="elsewhere"),
        entry("lazy", BeatLazyFunc(str.upper, "a"), kwargs={"b": BeatLazyFunc(len, "four")}),
        entry("pickled", Fraction(1, 3), {1: (2, 3)}, serializer="pickle"),
        entry("custom", schedule=Custom()),
        entry("broadcast", queue="everyone"),
    ])

    @app.on_after_finalize.connect
    def add_more(sender, **_):
        sender.add_periodic_task(1, work.s("added"), name="added", expires=600)
        sender.add_periodic_task(timedelta(seconds=1), work.s("long", "x" * 300).set(queue="reports"))
"""
CASES = {
    *("plain", "options", "topic", "expires", "countdown", "compressed", "linked", "routed", "signed"),
    *("unknown", "lazy", "pickled", "custom", "broadcast", "added", "long"),
}


def comparable(message):
    """The whole message, with ids and clock readings reduced to whether they are there."""
    headers = {**message.headers}
    properties = {**message.properties}
    properties.pop("application_headers", None)
    for name in ("id", "root_id", "origin", "eta", "expires"):
        headers[name] = bool(headers[name])
    for name in ("correlation_id", "reply_to", "expiration"):
        properties[name] = bool(properties.get(name))
    # Arguments that were stored are shown as a list, and not as a tuple.
    headers["argsrepr"] = headers["argsrepr"][1:-1].rstrip(",")
    for ours in ("tempus", "tempus_origin"):
        headers.pop(ours, None)
    args, kwargs, canvas = (
        pickle.loads(message.body) if "python" in message.content_type else message.decode()
    )
    route = message.delivery_info["exchange"], message.delivery_info["routing_key"]
    return {"call": (list(args), kwargs, canvas), "route": route, **headers, **properties}


def first_messages(cluster, beat):
    found = {}

    def has_every_case():
        for queue in ("celery", "reports", "topical", "elsewhere", "listener"):
            for message in cluster.messages(queue):
                found.setdefault(comparable(message)["call"][0][0], message)
        return found.keys() == CASES

    beat.wait_until(has_every_case, "a message of every entry")
    assert beat.stop() == 0
    for queue in ("celery", "reports", "topical", "elsewhere", "listener"):
        cluster.messages(queue)
    return found


def test_the_messages_are_those_of_stock_beat(make_cluster):
    cluster = make_cluster("rabbitmq")
    cluster.write_app(APP, tempus=False)
    cluster.python("""
        from shop import Exchange, Queue, app
        with app.connection() as connection:
            for queue in (app.amqp.queues["topical"], Queue("listener", Exchange("everyone", "fanout"))):
                queue(connection.default_channel).declare()
    """)
    stock = first_messages(cluster, cluster.beat(scheduler=None))
    ours = first_messages(cluster, cluster.beat())

    for case in sorted(CASES):
        stock[case].headers.setdefault("celery_beat_task", True)  # which an older stock beat lacks
        assert comparable(ours[case]) == comparable(stock[case]), case
    expiring = ours["expires"].headers
    lifetime = (
        datetime.fromisoformat(expiring["expires"]) - cluster.tempus.runs.get(expiring["id"]).planned_at
    )
    assert lifetime.total_seconds() == pytest.approx(600, abs=30)
    assert {case for case in CASES if "tempus" not in ours[case].headers} == {"broadcast"}
    queues = {case: cluster.tempus.runs.get(ours[case].headers["id"]).queue for case in CASES}
    assert [queues[case] for case in ("plain", "routed", "unknown", "topic")] == [
        "celery",
        "reports",
        "elsewhere",
        None,
    ]


def test_a_worker_without_tempus_runs_every_entry_and_the_rows_end_sent(make_cluster):
    cluster = make_cluster("rabbitmq")
    cluster.write_app(APP, tempus=False, result_backend="cache+memory://")
    cluster.worker(pool="solo")
    beat = cluster.beat()
    expected = CASES - {"unknown"} | {"callback"}
    wait_for(lambda: {entry["case"] for entry in cluster.ledger()} == expected, "every entry to run", 60)
    beat.stop()

    # Beat may have stopped between planning a run and sending it.
    runs = {run.id: run for run in cluster.tempus.runs.list(limit=None) if run.state != "pending"}
    assert {run.state for run in runs.values()} == {"sent"}
    assert {entry["task_id"] for entry in cluster.ledger() if entry["case"] != "callback"} <= runs.keys()
    assert max(len(job.name) for job in cluster.tempus.jobs) == 200


def test_the_backend_cleanup_entry_is_added_where_the_backend_needs_it(cluster):
    backend = f"db+sqlite:///{cluster.folder / 'results.sqlite3'}"
    cluster.write_app(tempus=False, result_backend=backend, result_expires=HOUR)
    move_to_start_of_hour(cluster)
    cluster.beat().wait_for_log("Declared jobs")
    instant = next_run_at(cluster, "celery.backend_cleanup")
    assert (instant.hour, instant.minute) == (4, 0)
    cluster.move_clock((instant - cluster.tempus.store.now()).total_seconds())
    cluster.wait_for_runs("celery.backend_cleanup", "sent")
    assert [message.headers["task"] for message in cluster.messages()] == ["celery.backend_cleanup"]


@pytest.mark.parametrize(
    ("deadline", "state"), [(None, "sent"), (1800, "sent"), (300, "missed"), (0, "missed")]
)
def test_the_cron_starting_deadline_decides_on_a_late_instant(cluster, start_beat, deadline, state):
    move_to_start_of_hour(cluster)
    entries = {"hourly": {"task": "shop.work", "schedule": crontab(minute=0)}}
    beat = start_beat(entries, beat_cron_starting_deadline=deadline)
    instant = next_run_at(cluster, "hourly")
    beat.work_at(instant + HOUR / 4)
    assert history(cluster, "hourly") == [(instant, state)]


@pytest.mark.parametrize("enable_utc", [True, False])
@pytest.mark.parametrize("zone", [None, "Asia/Shanghai", "America/New_York"])
def test_a_crontab_fires_once_a_minute_in_any_zone(cluster, start_beat, zone, enable_utc):
    move_to_start_of_hour(cluster)
    entries = {"minutely": {"task": "shop.work", "schedule": crontab()}}
    beat = start_beat(entries, timezone=zone, enable_utc=enable_utc)
    first = next_run_at(cluster, "minutely")
    for half_minutes in range(5):
        beat.work_at(first + half_minutes * HOUR / 120)
    assert first.second == 0
    assert [run.planned_at for run in runs_of(cluster, "minutely")] == [
        first + n * HOUR / 60 for n in range(3)
    ]
    assert cluster.depth() == 3
