"""The tools that teams have around beat, with their real packages. What they send stays in memory."""

import pytest
from celery import Celery, signals
from celery_once import QueueOnce
from celery_singleton import Singleton
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from celery_tempus import Cron, Every, Job, Retry, SingletonTask, Tempus
from celery_tempus.engine.cluster import queues
from celery_tempus.testing import Sandbox
from tests.scheduler.stepping import HOUR, move_to, move_to_start_of_hour
from tests.support.waiting import wait_for
from tests.testing.tasks import named_task

SENTRY = """
    import sentry_sdk
    from celery.schedules import crontab
    from sentry_sdk.integrations.celery import CeleryIntegration
    from sentry_sdk.transport import Transport

    class ToLedger(Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                if item.type == "check_in":
                    note("check_in", **{"sent": item.payload.json})

    sentry_sdk.init(
        "https://key@sentry.invalid/1",
        transport=ToLedger,
        auto_enabling_integrations=False,
        integrations=[CeleryIntegration(monitor_beat_tasks=True, exclude_beat_tasks=["excluded"])],
    )

    @scheduled("@hourly", name="declared", timezone="Asia/Tokyo")
    @app.task
    def work():
        pass

    @app.task(bind=True)
    def flaky(self):
        if not self.request.retries:
            raise ValueError

    app.conf.beat_schedule = {
        "entry": {"task": "shop.work", "schedule": crontab(minute=0)},
        "excluded": {"task": "shop.work", "schedule": crontab(minute=0)},
    }
"""


def tracked_worker(cluster):
    cluster.worker(pool="solo")
    wait_for(lambda: cluster.tempus.store.read(queues.tracking).covers("celery"), "the worker to register")


def test_sentry_crons_gets_each_attempts_check_ins_with_the_jobs_schedule_and_zone(cluster):
    cluster.write_app(SENTRY, timezone="Europe/Istanbul")
    move_to_start_of_hour(cluster)
    stored = {
        "stored": Cron("0 * * * *", timezone="America/New_York"),
        "interval": Every(minutes=45),
        "two-lines": ["0 * * * *", "0 3 * * *"],  # no monitor could say when it is expected
    }
    cluster.tempus.jobs.save_many(
        Job(name=name, task="shop.work", schedule=when) for name, when in stored.items()
    )
    retry = Retry(attempts=2, delay=0.1)
    cluster.tempus.jobs.save(Job(name="flaky", task="shop.flaky", schedule="0 * * * *", retry=retry))
    tracked_worker(cluster)
    cluster.beat().wait_for_log("Declared jobs")
    move_to(cluster, cluster.tempus.store.now().replace(minute=0, second=0) + HOUR)
    cluster.wait_for_runs(state="succeeded", count=7)

    statuses, configs = {}, {}
    for sent in (entry["sent"] for entry in cluster.ledger("check_in")):
        statuses.setdefault(sent["monitor_slug"], {}).setdefault(sent["check_in_id"], []).append(
            sent["status"]
        )
        configs[sent["monitor_slug"]] = (
            *sent["monitor_config"]["schedule"].values(),
            sent["monitor_config"]["timezone"],
        )
    assert {slug: list(by_id.values()) for slug, by_id in statuses.items()} == {
        **{slug: [["in_progress", "ok"]] for slug in ("entry", "declared", "stored", "interval")},
        "flaky": [["in_progress", "error"], ["in_progress", "ok"]],
    }
    assert configs == {
        "entry": ("crontab", "0 * * * *", "Europe/Istanbul"),
        "declared": ("crontab", "0 * * * *", "Asia/Tokyo"),
        "stored": ("crontab", "0 * * * *", "America/New_York"),
        "interval": ("interval", 45, "minute", "Europe/Istanbul"),
        "flaky": ("crontab", "0 * * * *", "Europe/Istanbul"),
    }


CRONITOR = """
    import io
    import requests

    def answer_in_memory(adapter, request, **_):
        note("request", url=request.url, body=request.body and json.loads(request.body))
        response = requests.Response()
        response.status_code, response.raw = 200, io.BytesIO(b'{"monitors": [{"key": "often"}]}')
        return response

    requests.adapters.HTTPAdapter.send = answer_in_memory
    import cronitor.celery
    cronitor.celery.initialize(app, celerybeat_only=True, api_key="key")

    @app.task
    def work(number):
        note("worked", number=number)

    app.conf.beat_schedule = {"often": {"task": "shop.work", "schedule": 1, "args": [7]}}
"""


def test_cronitor_registers_each_entry_and_is_told_of_its_runs(cluster):
    cluster.write_app(CRONITOR)
    tracked_worker(cluster)
    beat = cluster.beat()
    beat.wait_until(
        lambda: any("state=complete" in each["url"] for each in cluster.ledger("request")), "a ping"
    )

    registered, started, completed = cluster.ledger("request")[:3]
    assert registered["body"]["monitors"] == [{"type": "job", "key": "often", "schedule": "every 1 second"}]
    run = cluster.ledger("worked")[0]
    assert run["number"] == 7
    for ping, state in ((started, "run"), (completed, "complete")):
        assert all(part in ping["url"] for part in ("/often?", f"state={state}", f"series={run['task_id']}"))


RESULTS = """
    import django
    from django.conf import settings

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.sqlite3"}
    settings.configure(INSTALLED_APPS=["django_celery_results"], DATABASES={"default": database}, USE_TZ=True)
    django.setup()

    @app.task
    def work(number):
        return number * 2

    named = {"headers": {"periodic_task_name": "often"}}
    app.conf.beat_schedule = {"often": {"task": "shop.work", "schedule": 1, "args": [7], "options": named}}
"""


def test_django_celery_results_stores_each_run_under_its_id(cluster):
    cluster.write_app(RESULTS + '    app.conf.update(result_backend="django-db", result_extended=True)')
    cluster.python("import shop\nfrom django.core.management import call_command\ncall_command('migrate')")
    tracked_worker(cluster)
    cluster.beat()
    run = cluster.wait_for_runs("often", "succeeded")[-1]
    stored = cluster.python(f"""
        import shop
        from django_celery_results.models import TaskResult
        row = TaskResult.objects.get(task_id={run.id!r})
        print(row.status, row.result, row.task_name, row.task_args, row.periodic_task_name)
    """)
    assert stored.split() == ["SUCCESS", "14", "shop.work", '"[7]"', "often"]


@pytest.fixture
def app():
    with Celery("shop", broker="memory://", backend="cache+memory://", set_as_current=False) as app:
        yield app


def test_opentelemetry_has_one_trace_from_publishing_to_running(app, cleanup):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    CeleryInstrumentor().instrument(tracer_provider=provider)
    cleanup.callback(CeleryInstrumentor().uninstrument)
    named_task(app, name="work")(lambda: None)
    app.conf.beat_schedule = {name: {"task": "work", "schedule": 3600} for name in ("one", "two")}
    with Sandbox(app) as sandbox:
        runs = sandbox.advance("61m")

    found = {
        (span.attributes["messaging.message.id"], span.kind): span for span in spans.get_finished_spans()
    }
    assert len(found) == len(spans.get_finished_spans()) == 4
    for run in runs:
        assert (
            found[run.id, SpanKind.CONSUMER].parent.span_id
            == found[run.id, SpanKind.PRODUCER].context.span_id
        )
    assert len({span.context.trace_id for span in found.values()}) == 2


LOCKING = {
    "once": {"base": QueueOnce},
    "once, graceful": {"base": QueueOnce, "once": {"graceful": True}},
    "singleton": {"base": Singleton},
    "singleton, raising": {"base": Singleton, "raise_on_duplicate": True},
}


@pytest.mark.parametrize("tool", LOCKING)
def test_a_duplicate_that_a_locking_task_declines_is_skipped_and_a_retry_is_not(
    app, redis_server, tool, monkeypatch
):
    url = redis_server.url
    monkeypatch.setattr("celery_singleton.backends._backend", None)
    monkeypatch.setattr("celery_once.backends.redis.redis", None)
    app.conf.update(ONCE={"backend": "celery_once.backends.Redis", "settings": {"url": url}})
    app.conf.singleton_backend_url = url
    attempts = []

    @named_task(app, name="work", bind=True, **LOCKING[tool])
    def work(self):
        attempts.append(self.request.retries)
        if len(attempts) == 2:
            raise ValueError

    with Sandbox(app) as sandbox:
        Tempus(app).jobs.save(Job(name="job", task="work", schedule=Every(hours=1), retry=Retry(attempts=2)))
        work.apply_async(countdown=5400)  # which holds the lock at the first instant
        first, second = sandbox.advance("150m")
    assert (first.state, second.state, attempts) == ("skipped", "succeeded", [0, 0, 1])
    assert "The apply_async of work declined" in first.reason


def test_a_call_that_joins_a_singletons_run_sends_no_signal(app, cleanup):
    heard = []

    def listen(signal, headers, **_):
        heard.append((signal.name, headers["id"]))

    for signal in (signals.before_task_publish, signals.after_task_publish):
        signal.connect(listen)
        cleanup.callback(signal.disconnect, listen)
    work = named_task(app, name="work", base=SingletonTask)(lambda: None)
    with Sandbox(app):
        [run_id] = {work.delay().id, work.delay().id}
    assert heard == [("before_task_publish", run_id), ("after_task_publish", run_id)]
