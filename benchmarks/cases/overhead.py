"""What Tempus adds to a task in a worker, and to a `.delay()` that it does not track.

A prefork worker with one child is held until its queue is full, so that no sender runs while it is timed.
`.delay()` is timed in short rounds, in processes with and without Tempus in turn, and the best round counts.
"""

from tests.support.waiting import wait_for

TASKS = """
@app.task
def gate(name):
    wait_until_released(name)
    note("opened")

def noop(is_last):
    if is_last:
        note("drained")

plain = app.task(name="plain")(noop)
"""
TRACKED = "tracked = app.task(name='tracked', base=TempusTask)(noop)\n"
FILL = """
import shop
shop.gate.delay({gate!r})
for left in reversed(range({count})):
    shop.{task}.delay(not left)
"""
DELAY = """
import timeit
from {app} import plain
print(min(timeit.repeat(lambda: plain.delay(False), number=50, repeat={rounds})) / 50 * 1e6)
"""


def run(bench):
    for name in bench.subjects("tempus-postgresql"):
        with bench.cell(name) as record, bench.cluster("postgresql") as cluster:
            cluster.write_app(TASKS + TRACKED)
            cluster.write_app(TASKS, name="bare", tempus=False)
            worker = cluster.worker("-l", "warning", concurrency=1, wait=False)
            _drain(cluster, "tracked", 10)  # opens the connections
            for _ in range(bench.repeats):
                for task in ("plain", "tracked"):
                    record(**{f"{task}_task_ms": _drain(cluster, task, bench.size(500, least=20))})
            worker.kill()
            for _ in range(bench.repeats + 1):
                for app, measure in (("bare", "celery_delay_us"), ("shop", "tempus_delay_us")):
                    script = DELAY.format(app=app, rounds=bench.size(40, least=5))
                    record(**{measure: float(cluster.python(script))})


def _drain(cluster, task, count):
    number = len(cluster.ledger("drained"))
    cluster.python(FILL.format(gate=f"gate{number}", count=count, task=task))
    cluster.release(f"gate{number}")
    drained = wait_for(lambda: cluster.ledger("drained")[number:], "the queue to drain", timeout=120)
    return (drained[0]["time"] - cluster.ledger("opened")[number]["time"]) / count * 1000
