"""What beat and callers record of a publish, and how often users' code runs for it."""

from unittest import mock

import pytest
from celery import Task

from celery_tempus import Retry, TempusTask
from celery_tempus.broker.publishing.publisher import MOST_UNRECORDED
from celery_tempus.broker.publishing.redis_batch import RedisBatch
from celery_tempus.engine.cluster import queues
from celery_tempus.engine.runs import claims, outbox, runs, transitions
from celery_tempus.errors import StoreUnavailable
from celery_tempus.worker.unsealing import envelope_of, opened
from tests.scheduler.stepping import save
from tests.support.waiting import wait_for


def work(tenant=None):
    pass


def received(cluster):
    messages = [opened(message) for message in cluster.messages()]
    return [(envelope_of(message).run_header, message.decode()[1]) for message in messages]


def send_again(beat, run_id):
    beat.store.write(lambda tx: transitions.send_again(tx, [runs.find(tx, run_id)], resends=1))
    beat.work()


def claim(beat, ticket):
    claimant = claims.ClaimRequest(ticket, f"{ticket.is_sealed}", "worker", "worker")
    return beat.store.autocommit(claims.claim_ready, claimant) or beat.store.write(claims.claim, claimant)


@pytest.fixture
def beat(start_beat):
    beat = start_beat()
    beat.store.autocommit(queues.note_consumers, ["celery"])
    return beat


def test_a_run_goes_out_plain_only_once_its_sealed_copies_cannot_claim(cluster, beat):
    save(cluster, "job", None)
    run_id = cluster.tempus.jobs.run("job").id
    beat.work()
    beat.store.autocommit(queues.note_consumers, ["celery"], foreign=True)
    send_again(beat, run_id)

    [(sealed, _), (plain, _)] = received(cluster)
    assert (sealed.is_sealed, plain.is_sealed) == (True, False)
    assert claim(beat, sealed) is None
    assert claim(beat, plain).id == run_id


@pytest.mark.parametrize("passes_options_on", [True, False])
def test_each_message_of_a_tasks_own_apply_async_is_a_run_and_is_made_once(cluster, beat, passes_options_on):
    calls = []

    class ForEachTenant(Task):
        def apply_async(self, args=None, kwargs=None, **options):
            calls.append(options["task_id"])
            for tenant in "abc":
                super().apply_async(args, {"tenant": tenant}, **(options if passes_options_on else {}))

    beat.app.task(name="shop.work", base=ForEachTenant, shared=False)(work)
    save(cluster, "job", None, overlap="allow")
    run_id = cluster.tempus.jobs.run("job").id
    beat.work()
    first = received(cluster)
    for run in cluster.tempus.runs.list():
        send_again(beat, run.id)

    assert calls == [run_id]
    assert sorted(kwargs["tenant"] for _, kwargs in first) == ["a", "b", "c"]
    assert sorted(received(cluster), key=repr) == sorted(first, key=repr)
    assert {run.id: (run.job, run.state, run.kwargs) for run in cluster.tempus.runs.list()} == {
        ticket.run_id: ("job", "queued", kwargs) for ticket, kwargs in first
    }


def test_a_run_that_its_task_declines_to_send_is_skipped(cluster, beat):
    class Once(Task):
        def apply_async(self, *args, **options):
            return self.AsyncResult("the one that is running")

    beat.app.task(name="shop.work", base=Once, shared=False)(work)
    save(cluster, "job", None)
    run_id = cluster.tempus.jobs.run("job").id
    beat.work()
    run = cluster.tempus.runs.get(run_id)
    assert (run.state, "declined" in run.reason, cluster.depth()) == ("skipped", True, 0)


def test_a_worker_that_lacks_a_task_follows_its_retry_policy(cluster, beat, redis_server):
    cluster.write_app("", result_backend=redis_server.url)
    task = beat.app.task(name="new", base=TempusTask, retry_policy=Retry(2, delay=600), shared=False)(work)
    cluster.worker(pool="solo")
    run_id = task.delay().id

    run = wait_for(lambda: (run := cluster.tempus.runs.get(run_id)).state == "pending" and run)

    assert (run.attempt, "NotRegistered" in run.error) == (2, True)
    assert cluster.app.AsyncResult(run_id).state == "PENDING"


def test_a_replica_that_wakes_after_its_batch_was_taken_over_sends_nothing(cluster, start_beat):
    frozen, other, execute = start_beat(), start_beat(), RedisBatch._execute
    save(cluster, "job", None)
    cluster.tempus.jobs.run("job")

    def freeze_at_the_last_moment(buffer, commands, atomically, guard=None):
        def take_over():
            with mock.patch.object(RedisBatch, "_execute", execute):
                other.work_at(cluster.tempus.store.now() + outbox.PUBLISH_LEASE * 2)
            return True

        return execute(buffer, commands, atomically, guard and guard._replace(lease_holds=take_over))

    with mock.patch.object(RedisBatch, "_execute", freeze_at_the_last_moment):
        frozen.work()
    frozen.work()

    assert (cluster.depth(), [run.state for run in cluster.tempus.runs.list()]) == (1, ["sent"])


def test_a_beat_that_dies_repeats_only_a_few_plain_messages_where_there_are_no_notes(
    make_cluster, start_beat
):
    cluster = make_cluster("rabbitmq")
    doomed, survivor = start_beat(on=cluster), start_beat(on=cluster)
    count = 4 * MOST_UNRECORDED + 2
    for _ in range(count):
        cluster.tempus.submit(cluster.app.signature("work"))
    with mock.patch.object(outbox, "record_batch", side_effect=StoreUnavailable("It died here.")):
        doomed.work()
    survivor.work_at(cluster.tempus.store.now() + outbox.PUBLISH_LEASE)
    assert count <= cluster.depth() < count + MOST_UNRECORDED
