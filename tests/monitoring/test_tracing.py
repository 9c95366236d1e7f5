"""A caller's trace continues in real workers, past a beat that has a trace of its own."""

import pytest

from tests.support.waiting import wait_for

OPENTELEMETRY = """
from opentelemetry import trace
from opentelemetry.instrumentation.celery import CeleryInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

class Exporter(SpanExporter):
    def export(self, spans):
        for span in spans:
            ids = dict(trace=span.context.trace_id, id=span.context.span_id)
            note("span", name=span.name, parent=span.parent and span.parent.span_id, **ids, **span.attributes)

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(Exporter()))
trace.set_tracer_provider(provider)
CeleryInstrumentor().instrument()
span = trace.get_tracer("shop").start_as_current_span
flush = provider.force_flush
"""
SENTRY = """
import sentry_sdk
from celery.signals import heartbeat_sent
from sentry_sdk.integrations.celery import CeleryIntegration

class Transport(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        for item in envelope.items:
            for one in json.loads(item.get_bytes())["items"] if item.type == "span" else ():
                attributes = {name: given["value"] for name, given in one["attributes"].items()}
                ids = dict(trace=one["trace_id"], id=one["span_id"], parent=one.get("parent_span_id"))
                note("span", name=one["name"], **ids, **attributes)

sentry_sdk.init(
    "http://key@localhost/1",
    transport=Transport,
    traces_sample_rate=1,
    integrations=[CeleryIntegration()],
    auto_enabling_integrations=False,
)
span = lambda name: sentry_sdk.start_span(name=name)
flush = sentry_sdk.flush
heartbeat_sent.connect(lambda **_: flush(), weak=False)
"""
TASKS = """
@app.task(name="work", bind=True)
def work(self, *passed):
    note("work", tenant=(self.request.headers or {}).get("tenant"))
    if current_run().job == "first" and current_run().attempt == 1:
        raise ValueError("once")
"""
CALLER = """
import asyncio
from shop import *
tempus.jobs.save(Job(name="second", task="work"))
tempus.jobs.save(Job(name="flow", workflow=work.s() | work.s()))
tempus.jobs.save(Job(name="first", task="work", retry=Retry(attempts=2, delay=0.05), then="second"))
with span("request"):
    tempus.submit(work.s().set(headers={"tenant": "acme"}), after=0.1)
    tempus.jobs.run("first")
    tempus.submit(work.s() | work.s())
    asyncio.run(tempus.aio.jobs.run("flow"))
tempus.jobs.save(Job(name="timed", task="work", schedule=Every(seconds=1), max_runs=1))
flush()
"""


@pytest.mark.parametrize("set_up", [OPENTELEMETRY, SENTRY], ids=["opentelemetry", "sentry"])
def test_it_continues_through_submit_run_retries_links_and_steps(cluster, set_up):
    cluster.write_app(set_up + TASKS)
    cluster.beat()
    cluster.worker("--heartbeat-interval=1", pool="threads")
    cluster.python(CALLER)

    def spans():
        named = (span for span in cluster.ledger("span") if "tempus.trigger" in span)
        return {
            (span["tempus.trigger"], span.get("tempus.job"), span["tempus.attempt"]): span for span in named
        }

    wait_for(lambda: len(spans()) == 7, "a span for each kind of attempt")
    [request] = [span for span in cluster.ledger("span") if span["name"] == "request"]
    found = spans()
    timed = found.pop(("schedule", "timed", 1))
    assert timed["tempus.instant"] == cluster.tempus.runs.list(job="timed")[0].planned_at.isoformat()
    assert timed["trace"] != request["trace"]

    def traces_of_steps():
        return [span["trace"] for span in cluster.ledger("span") if span.get("tempus.trigger") == "step"]

    wait_for(lambda: traces_of_steps() == [request["trace"]] * 4, "every step to continue the trace")
    assert {span["trace"] for span in found.values()} == {request["trace"]}
    assert {key: span["parent"] for key, span in found.items()} == {
        ("submit", None, 1): request["id"],
        ("manual", "first", 1): request["id"],
        ("manual", "first", 2): request["id"],
        ("step", None, 1): request["id"],
        ("step", "flow", 1): request["id"],
        ("link", "second", 1): found["manual", "first", 2]["id"],
    }
    assert [entry["tenant"] for entry in cluster.ledger("work") if entry["tenant"]] == ["acme"]
