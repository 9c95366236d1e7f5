import signal

from celery_tempus import Job, Link, Retry
from tests.support.messages import publish_again
from tests.support.waiting import wait_for


def test_a_killed_worker_leaves_no_lock_and_no_waiting_result(make_shop):
    shop = make_shop(tempus_worker_lease=3)
    shop.cluster.beat()
    doomed = shop.cluster.worker(concurrency=3)
    single = shop.tasks.single.apply_async(["hold"], link_error=shop.tasks.errback.s())
    chained = (shop.tasks.durable.si("hold", "ok") | shop.tasks.echo.s()).delay()
    late = shop.run_job("late", "late", "hold", "ok")
    for handle in (single, chained.parent, late):
        shop.started(handle)

    doomed.kill()
    shop.cluster.worker()

    assert shop.story(single) == ("lost", 1)
    assert shop.result(single)[0] == "FAILURE"
    assert len(wait_for(lambda: shop.notes("errback", single))) == 1
    shop.finish(shop.tasks.single.delay("hold"))
    assert shop.result(chained) == ("SUCCESS", "done")
    assert shop.story(late) == ("succeeded", 2)


def test_a_cold_shutdown_reports_what_it_stopped(make_shop):
    shop = make_shop(tempus_worker_lease=600)
    shop.cluster.beat()
    worker = shop.cluster.worker(concurrency=3)
    single, durable = shop.tasks.single.delay("hold"), shop.tasks.durable.delay("hold", "ok")
    late = shop.run_job("late", "late", "hold", "ok")
    for handle in (single, durable, late):
        shop.started(handle)

    worker.stop(sig=signal.SIGQUIT)

    assert shop.story(single) == ("lost", 1)
    assert shop.result(single)[0] == "FAILURE"
    assert not durable.ready()
    shop.cluster.worker(pool="solo")
    assert [shop.story(handle) for handle in (durable, late)] == [("succeeded", 2)] * 2
    assert shop.result(durable) == ("SUCCESS", "done")


def test_gevent_stops_a_body_at_its_hard_limit_and_on_cancel(make_shop):
    shop = make_shop()
    shop.cluster.beat()
    shop.cluster.worker(pool="gevent")
    slow = shop.tasks.durable.apply_async(["stubborn"], time_limit=1)
    unwanted = shop.tasks.durable.delay("hold")
    shop.started(unwanted)
    assert shop.runs.cancel(unwanted.id)

    assert shop.story(slow) == ("timeout", 1)
    assert shop.story(unwanted) == ("cancelled", 1)
    assert [shop.result(call)[0] for call in (slow, unwanted)] == ["FAILURE", "REVOKED"]
    assert shop.story(shop.tasks.durable.delay("ok")) == ("succeeded", 1)


def test_a_long_wait_is_a_row_and_not_a_message(make_shop):
    shop = make_shop(broker_transport_options={"visibility_timeout": 2})
    shop.cluster.beat()
    shop.cluster.worker()
    shop.jobs.save(Job(name="later", task="plain", args=["ok"]))
    shop.ended(shop.run_job("first", "plain", "ok", then=[Link("later", delay=600)]))
    once = [shop.tempus.submit(shop.tasks.plain.s("ok"), after=600), *shop.runs.list(job="later")]
    twice = [
        shop.run_job("policy", "plain", "raise", "ok", retry=Retry(delays=[600])),
        shop.run_job("own", "plain", "retry later", "ok"),
    ]
    wait_for(lambda: all(shop.runs.get(handle.id).attempt == 2 for handle in twice), "the first attempts")

    assert [shop.runs.get(handle.id).state for handle in once + twice] == ["pending"] * 4
    assert shop.cluster.depth() == 0
    assert shop.app.backend.client.hlen("unacked") == 0
    shop.cluster.move_clock(700)
    assert [shop.story(handle) for handle in once + twice] == [("succeeded", 1)] * 2 + [("succeeded", 2)] * 2


def test_a_run_starts_again_after_its_only_other_copy_was_dropped(make_shop):
    shop = make_shop(tempus_worker_lease=3)
    cluster = shop.cluster
    cluster.beat()
    call = shop.tasks.durable_late.delay("hold", "ok")
    [message] = cluster.messages()
    publish_again(cluster, message)
    doomed = cluster.worker(pool="solo")
    shop.started(call)
    other = cluster.worker(pool="solo")
    publish_again(cluster, message)
    other.wait_for_log("Dropped a message")
    assert len(shop.notes("start", call)) == 1

    doomed.kill()
    assert shop.story(call) == ("succeeded", 2)
