import json
from functools import wraps
from unittest import mock

import pytest
from celery import Task, signals
from celery.utils.saferepr import saferepr
from hypothesis import given
from hypothesis import strategies as st
from kombu import Producer

from celery_tempus.broker.publishing import redis_envelope
from celery_tempus.broker.publishing.argument_text import text_of
from celery_tempus.broker.publishing.message_template import MessageTemplate
from celery_tempus.broker.publishing.redis_envelope import RedisEnvelope
from celery_tempus.engine.cluster import queues
from celery_tempus.worker.unsealing import opened
from tests.scheduler.bursts import first_arguments, save_burst, take_sent
from tests.scheduler.stepping import save
from tests.support.driver import at

COUNT = 4


@pytest.fixture
def fills():
    with mock.patch.object(MessageTemplate, "fill", autospec=True, side_effect=MessageTemplate.fill) as spy:
        yield spy


def work(*args, **kwargs):
    pass


def without_ids(message):
    properties = {key: value for key, value in message.properties.items() if key != "delivery_tag"}
    message.headers.pop("tempus_origin", None)  # its times are those of the run
    parts = [message.decode(), message.content_type, message.headers, properties]
    return json.loads(json.dumps(parts, default=repr).replace(message.headers["id"], "ID"))


@pytest.mark.parametrize("is_registered", [False, True])
def test_a_stencilled_message_is_celerys_own_but_for_its_ids(cluster, start_beat, fills, is_registered):
    beat = start_beat(task_routes={"shop.work": {"priority": 3}})
    if is_registered:
        beat.app.task(name="shop.work", shared=False, time_limit=7)(work)
    calls = [
        {"args": ["first"], "kwargs": {"only": "here"}},
        {},
        {"args": [1, ["é" * 2000]], "kwargs": {"deep": {"a": {"b": {"c": {"d": 1}}}}}},
        {"timeout": 30},
        {"timeout": 30, "args": [2]},
    ]
    for number, call in enumerate(calls):
        save(cluster, f"job{number}", None, **call)

    def send(numbers):
        ids = [cluster.tempus.jobs.run(f"job{number}").id for number in numbers]
        beat.work()
        sent = {message.headers["id"]: without_ids(message) for message in take_sent(beat)}
        return [sent[run_id] for run_id in ids]

    alone = [send([number])[0] for number in range(len(calls))]
    assert not fills.called
    assert send(range(len(calls))) == alone
    assert fills.call_count == 3


@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize("options", [{}, {"global_keyprefix": "shop:"}])
def test_a_repeated_envelope_is_kombus_own(cluster, start_beat, is_sealed, options, monkeypatch):
    monkeypatch.setattr(redis_envelope, "_KEPT_FOR", 600)
    beat = start_beat(broker_transport_options=options)
    beat.store.autocommit(queues.note_consumers, ["celery"], foreign=not is_sealed)
    calls = [{}, {"args": ['é"']}, {"timeout": 9}, {"options": {"headers": {"due": at(0)}}}]
    calls += [
        {"priority": 6},
        {"priority": 6},
        {"options": {"compression": "gzip"}},
        {"options": {"mine": 1}},
    ]
    for number, call in enumerate(calls):
        save(cluster, f"job{number}", None, **call)

    def send():
        ids = [cluster.tempus.jobs.run(f"job{number}").id for number in range(len(calls))]
        beat.work()
        sent = {message.headers["id"]: opened(message) for message in take_sent(beat)}
        assert len({message.delivery_tag for message in sent.values()}) == len(calls)
        for run_id in ids:
            cluster.tempus.runs.cancel(run_id)
        return [without_ids(sent[run_id]) for run_id in ids]

    with mock.patch.object(Producer, "_publish", autospec=True, side_effect=Producer._publish) as patched:
        by_kombu = send()
    assert patched.call_count == len(calls)
    with mock.patch.object(
        RedisEnvelope, "_encoded", autospec=True, side_effect=RedisEnvelope._encoded
    ) as spy:
        assert send() == by_kombu
    assert spy.call_count >= 4


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.just([1])


@given(
    st.lists(scalars) | st.lists(scalars).map(tuple) | st.dictionaries(st.text(max_size=8), scalars),
    st.sampled_from([20, 1024]),
)
def test_the_text_of_arguments_is_celerys(value, size):
    assert text_of(value, size, 3) == saferepr(value, size, maxlevels=3)


def by_signal(signal):
    def hook(app, seen, cleanup):
        def hear(**_):
            seen.append(1)

        signal.connect(hear, weak=False)
        cleanup.callback(signal.disconnect, hear)

    return hook


def by_own_apply_async(app, seen, cleanup):
    class Traced(Task):
        def apply_async(self, *args, **options):
            seen.append(1)
            return super().apply_async(*args, **options)

    app.task(name="shop.work", base=Traced, shared=False)(work)


def by_patched_method(app, seen, cleanup):
    stock = type(app).send_task

    @wraps(stock)
    def traced(*args, **options):
        seen.append(1)
        return stock(*args, **options)

    cleanup.enter_context(mock.patch.object(type(app), "send_task", traced))


def by_router_function(app, seen, cleanup):
    app.conf.task_routes = [lambda *args, **options: seen.append(1)]
    app.amqp.flush_routes()
    app.amqp.router = app.amqp.Router()


HOOKS = {
    "before_task_publish": by_signal(signals.before_task_publish),
    "after_task_publish": by_signal(signals.after_task_publish),
    "apply_async": by_own_apply_async,
    "patch": by_patched_method,
    "router": by_router_function,
}


@pytest.mark.parametrize("hook", HOOKS)
def test_code_that_watches_publishing_sees_every_run(cluster, start_beat, cleanup, fills, hook):
    beat, seen = start_beat(), []
    HOOKS[hook](beat.app, seen, cleanup)
    beat.work_at(save_burst(cluster, COUNT))
    assert sorted(first_arguments(take_sent(beat))) == list(range(COUNT))
    assert (len(seen), fills.call_count) == (COUNT, 0)


def test_a_routes_argsrepr_hides_the_arguments_of_every_run(cluster, start_beat):
    beat = start_beat(task_routes={"shop.work": {"argsrepr": "hidden"}})
    beat.work_at(save_burst(cluster, COUNT))
    in_burst = [message.headers["argsrepr"] for message in take_sent(beat)]
    assert in_burst == ["hidden"] * COUNT
