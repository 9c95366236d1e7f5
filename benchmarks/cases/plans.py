"""Every statement of the hot paths, with a million jobs, of which 30,000 are due, and two million runs.

A statement is bad if it reads or sorts more than 10,000 rows of the jobs or the runs.
"""

from contextlib import contextmanager
from datetime import timedelta
from uuid import uuid4

from benchmarks.explaining import recording
from benchmarks.filling import fill, job_name
from celery_tempus.engine.cluster import duties, queues
from celery_tempus.engine.jobs import due, planning
from celery_tempus.engine.runs import batches, claims, pruning, recovery, resending
from celery_tempus.model.outcome import Outcome
from celery_tempus.queries import health
from tests.support.driver import START, Driver, at

MINUTE = timedelta(minutes=1)


def run(bench):
    for name in bench.subjects("tempus-postgresql", "tempus-mariadb", "tempus-sqlite"):
        with (
            bench.cell(name, timeout=600) as record,
            bench.cluster(name.removeprefix("tempus-")) as cluster,
            Driver(cluster.database_url) as driver,
        ):
            jobs = bench.size(1_000_000, least=100_000)
            fill(driver.tempus, cluster.database_url, jobs, 2 * jobs)
            drive(driver, record)


def drive(driver, record):
    @contextmanager
    def path(name):
        with recording() as statements:
            yield
        bad = [statement for statement in statements if statement.faults]
        for each in statements:
            verdict = " and ".join(sorted(each.faults)).upper() or "ok"
            print(f"      {each.ms:7.1f} ms  {verdict}  {' '.join(each.text.split())[:70]}")
            if each.faults:
                print(f"{each.text}\n{each.plan}")
        record(**{f"{name}_ms": sum(each.ms for each in statements)}, bad_statements=len(bad))

    _make_a_burst(driver)
    _beat(driver, path)
    _chores(driver, path)


def _make_a_burst(driver):
    jobs = driver.store.tables.jobs
    for project in range(10):  # in parts, so that no statement outlasts the store's patience
        names = [job_name(100 + project + 20 * number) for number in range(3000)]
        instant = at(59 if project < 5 else 60)  # the second half may overtake the first
        driver.sql(jobs.update().where(jobs.c.name.in_(names)).values(next_run_at=instant))
    driver.move_to(60)


def _beat(driver, path):
    store = driver.store
    with path("poll"):
        store.read(due.next_times, ())
    with path("plan"):
        planned = store.write(planning.plan, START, {}, take=True)
    with path("settle"):
        tickets = driver.record_batch(planned.taken)
    store.write(planning.plan, START, {})
    driver.jobs.run(planned.taken.runs[0].job)  # it has to wait for its lock
    for _ in range(2):
        store.write(planning.plan, START, {})
    with path("take"):
        batch = driver.take(serving_since=0)
    with path("settle_untracked"):
        driver.record_batch(batch, tracked=False)
    driver.dispatch(serving_since=0)
    claimant, *usual = (claims.ClaimRequest(each, uuid4().hex, "worker", "worker") for each in tickets[:5])
    with path("claim"):
        rows = driver.write_batch(usual).claimed.values()
    with path("succeed"):
        written = driver.write_batch(successes=[batches.Success(row, Outcome("succeeded")) for row in rows])
    assert len(written.ended) == len(usual), "a batch has passed over some runs"
    with path("slow_claim"):
        store.write(claims.claim, claimant)
    with path("fail"):
        driver.finish(claimant, KeyError())
    for ticket in tickets[5:15]:
        driver.claim(ticket)


def _chores(driver, path):
    store = driver.store
    with path("rescue_check"):
        store.read(duties.look, True, store.settings.worker_lease)
    driver.move_to(300)
    before = store.now() - MINUTE
    with path("rescue"):
        store.write(recovery.expire)
        driver.rescue()
    with path("watchdog"):
        store.read(health.problems, store.settings)
        store.read(queues.lately_untracked)
    with path("resend_check"):
        [lane] = store.read(resending.backlogs, before)
        store.read(resending.any_unheld, lane, before, ())
    with path("resend"):
        store.write(resending.resend, lane, before, (), False)
    with path("prune"):
        store.write(pruning.prune_runs, store.settings.keep_runs, 0)
