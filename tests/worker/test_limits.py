"""Limits on real beats and workers, judged by what the bodies wrote down."""

import pytest

from tests.support.waiting import wait_for

CLAIM_TO_BODY = 0.5  # seconds, on a busy machine
APP = """
limits = [Limit("partner", per="partner", concurrency=2), Limit("api", rate="12/2s")]

@app.task(base=TempusTask, limits=limits)
def sync(partner, waits_for=None):
    note("start", partner=partner)
    wait_until_released(waits_for) if waits_for else time.sleep(0.2)
    note("end", partner=partner)
"""


def most_at_once(entries, killed_at, killed):
    changes = [(entry["time"], 1 if entry["event"] == "start" else -1) for entry in entries]
    now = most = 0
    for _, change in sorted([*changes, *[(killed_at, -1)] * killed]):
        now += change
        most = max(most, now)
    return most


@pytest.mark.parametrize(
    ("broker", "database"), [("redis", "sqlite"), ("redis", "postgresql"), ("rabbitmq", "mariadb")]
)
def test_limits_hold_across_workers_a_backlog_and_a_kill(make_cluster, broker, database):
    cluster = make_cluster(broker, database)
    cluster.write_app(APP, tempus_worker_lease=4)
    cluster.beat(), cluster.beat()
    doomed = cluster.worker(pool="threads", concurrency=4)
    tempus = cluster.tempus

    def submit(*args):  # this process lacks the task's code
        return tempus.submit(cluster.app.signature("shop.sync", args))

    for _ in range(3):
        submit("a", "kill")
    wait_for(lambda: len(cluster.ledger("start")) == 2, "both slots to be taken")
    doomed.kill()
    killed_at = cluster.ledger()[-1]["time"] + 0.001
    cluster.release("kill")
    cluster.python("import shop\nfor partner in 'abcd' * 4: shop.sync.delay(partner)")
    for partner in "abcd" * 4:
        submit(partner)
    wait_for(lambda: tempus.limits.get("api").waiting >= 15, "a backlog of rows")
    assert cluster.depth() <= 12

    for pool in ("prefork", "threads"):
        cluster.worker(pool=pool, concurrency=4, wait=False)
    cluster.wait_for_runs(state="succeeded", count=35, timeout=90)

    starts = sorted(entry["time"] for entry in cluster.ledger("start"))
    assert len(starts) == 37
    assert min(later - first for first, later in zip(starts, starts[12:], strict=False)) > 2 - CLAIM_TO_BODY
    for partner in "abcd":
        entries = [entry for entry in cluster.ledger() if entry["partner"] == partner]
        assert most_at_once(entries, killed_at, killed=2 if partner == "a" else 0) <= 2
    assert [(limit.running, limit.waiting) for limit in tempus.limits.list()] == [(0, 0), (0, 0)]
