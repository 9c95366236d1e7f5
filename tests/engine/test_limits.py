"""Limits in the store: who may start, in which order, and what is left behind."""

import random
from collections import Counter
from datetime import timedelta

import pytest
from sqlalchemy import NullPool, create_engine, event, func, select

from celery_tempus import Limit, Retry, SingletonTask
from celery_tempus.engine.access import projects
from celery_tempus.engine.jobs import due
from celery_tempus.engine.limits import upkeep
from celery_tempus.engine.runs import resending
from celery_tempus.errors import InvalidInput, NotFound
from celery_tempus.model.limit_keys import TaskLimits
from celery_tempus.model.project import Project
from celery_tempus.queries import health
from celery_tempus.sources.task_limits import declare_task_limits
from tests.support.driver import at, race

ONE = Limit("one", concurrency=1)
EACH = Limit("each", per="partner", concurrency=1)


def submit(driver, *limits, queue=None, **kwargs):
    return driver.submit(driver.app.signature("work", kwargs=kwargs).set(limits=limits, queue=queue)).id


def start_all(driver):
    """Claim all that is sent, and return the claims by run. No message may be sent in vain."""
    started = {ticket.run_id: driver.claim(ticket) for ticket in driver.dispatch()}
    assert all(started.values())
    return started


def next_look(driver):
    return driver.store.read(due.next_times, ())[1]


def left_behind(driver):
    tables = [table for name, table in driver.store.tables.metadata.tables.items() if "limit" in name]
    tables.remove(driver.store.tables.limit_locks)  # there are only so many
    counts = {
        t.name: driver.store.read(lambda tx, t=t: tx.scalar(select(func.count()).select_from(t)))
        for t in tables
    }
    return {name: number for name, number in counts.items() if number}


def test_runs_wait_as_rows_and_start_from_the_oldest(driver):
    ids = [submit(driver, Limit("two", concurrency=2)) for _ in range(5)]
    running = start_all(driver)
    assert list(running) == ids[:2]
    waiting = [driver.runs.get(run_id) for run_id in ids[2:]]
    assert [(run.waiting_for, run.limit, run.place) for run in waiting] == [
        ("limit", "two", n) for n in (1, 2, 3)
    ]
    assert waiting[1].reason == "It waits for the limit 'two', at place 2 in the line."
    assert driver.tempus.limits.list() == [("two", (), 2, None, 2, 3, 2, None, False)]
    driver.move_to(3600)
    assert driver.dispatch() == []
    assert next_look(driver) is None
    assert driver.store.read(health.longest_due) is None

    driver.runs.cancel(ids[2])
    driver.finish(running[ids[0]])
    assert list(start_all(driver)) == [ids[3]]


def test_a_rate_holds_in_every_window_also_when_workers_come_back_to_a_backlog(driver):
    ids = [submit(driver, Limit("api", rate="2/m")) for _ in range(5)]
    first = driver.dispatch()
    for seconds in (2, 600):
        driver.move_to(seconds)
        assert driver.dispatch() == []
    assert next_look(driver) is None
    driver.finish(driver.claim(first[0]))
    driver.move_to(630)
    driver.finish(driver.claim(first[1]))
    for seconds, expected in ((659.9, []), (660, ids[2:3]), (689.9, []), (690, ids[3:4]), (720, ids[4:])):
        driver.move_to(seconds)
        assert [run.id for run in driver.work()] == expected


def test_a_queue_without_a_worker_holds_no_slot_and_the_claim_still_keeps_the_limit(driver):
    deserted = [submit(driver, ONE, queue="deserted") for _ in range(3)]
    served = submit(driver, ONE)
    [stuck] = driver.dispatch()
    driver.move_to(1)
    [body] = start_all(driver).values()
    assert body.header.run_id == served
    assert driver.claim(stuck) is None
    driver.finish(body)
    assert [run.id for run in driver.work()] == deserted


def test_no_slot_is_held_between_attempts_or_by_a_dead_worker(driver):
    driver.save("flaky", limits=[ONE], retry=Retry(2, delay=600))
    flaky, second, third = driver.jobs.run("flaky").id, submit(driver, ONE), submit(driver, ONE)
    driver.finish(driver.start(), ValueError())
    assert driver.runs.get(flaky).waiting_for == "retry"
    assert list(start_all(driver)) == [second]
    driver.move_to(60)
    assert driver.rescue() == [second]
    assert list(start_all(driver)) == [third]


def test_a_slot_that_a_release_without_limits_has_left_is_swept(driver):
    first, second, third = (submit(driver, ONE) for _ in range(3))
    driver.start()
    runs = driver.store.tables.runs
    driver.sql(
        runs.update().where(runs.c.id.in_([first, second])).values(state="cancelled", finished_at=at(0))
    )
    driver.store.autocommit(upkeep.sweep)
    assert [*start_all(driver), *start_all(driver)] == [third]


def test_a_timer_survives_the_clock_going_back(driver):
    driver.move_to(86400)
    ids = [submit(driver, Limit("api", rate="1/m")) for _ in range(2)]
    driver.work()
    driver.move_to(0)
    driver.store.autocommit(upkeep.sweep)
    assert [run.id for run in driver.work()] == ids[1:]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_the_limits_the_oldest_runs_that_fit_start_and_nothing_is_left(driver, seed):
    chance = random.Random(seed)
    limits = [
        EACH,
        Limit("a", concurrency=3),
        Limit("b", concurrency=2),
        Limit("user", per="user", concurrency=2),
    ]
    most = {limit.name: limit.concurrency for limit in limits}
    waiting, running, keys = [], {}, {}
    for step in range(1000):
        for _ in range(chance.randrange(6) if step < 25 else 0):
            own = chance.sample(limits, chance.randint(1, 3))
            kwargs = {"partner": chance.randrange(6), "user": [chance.randrange(3)]}
            waiting.append(submit(driver, *own, **kwargs))
            keys[waiting[-1]] = [(limit.name, str([kwargs[name] for name in limit.per])) for limit in own]
        if waiting and chance.random() < 0.15:
            driver.runs.cancel(waiting.pop(chance.randrange(len(waiting))))
        used, expected = Counter(key for run_id in running for key in keys[run_id]), []
        for run_id in waiting:
            if all(used[key] < most[key[0]] for key in keys[run_id]):
                used.update(keys[run_id])
                expected.append(run_id)
        started = start_all(driver)
        assert set(started) == set(expected)
        waiting = [run_id for run_id in waiting if run_id not in started]
        running.update(started)
        if not running and step > 25:
            break
        for run_id in chance.sample(
            sorted(running, key=list(keys).index), min(len(running), chance.randrange(3))
        ):
            driver.finish(running.pop(run_id))
    assert not waiting
    for hours in (2, 4):
        driver.move_to(hours * 3600)
        driver.store.write(upkeep.prune)
        driver.dispatch()
    assert left_behind(driver) == {}


@pytest.mark.parametrize("shared", [[], [Limit("wide", concurrency=2), ONE]])
def test_the_work_for_one_start_does_not_grow_with_those_that_wait(driver, shared):
    def statements_for_one_start(body):
        count = Counter()
        with driver.store.connections.connect() as connection:
            engine = connection.engine

        def note(connection, cursor, statement, parameters, context, many):
            count["rows"] += len(parameters) if many else 1

        event.listen(engine, "before_cursor_execute", note)
        driver.finish(body)
        body = driver.start()
        event.remove(engine, "before_cursor_execute", note)
        return body, count["rows"]

    def fill(numbers):
        for number in numbers:
            submit(driver, EACH, *shared, partner=number if shared else 0)

    fill(range(10))
    body, few = statements_for_one_start(driver.start())
    fill(range(10, 150))
    assert driver.dispatch() == []
    for _ in range(12):
        body, many = statements_for_one_start(body)
    assert many <= few + 3  # the clock may be read again


def test_claims_at_once_keep_limits_named_in_any_order(driver, make_driver):
    a, b = Limit("a", concurrency=8), Limit("b", concurrency=8)
    for number in range(8):
        submit(driver, *([a, b] if number % 2 else [b, a]))
    tickets = driver.dispatch()
    driver.tempus.limits.set("b", concurrency=3)
    workers = [make_driver() for _ in tickets]
    won = race([lambda w=w, t=t: w.claim(t) for w, t in zip(workers, tickets, strict=True)])
    assert len([claim for claim in won if claim]) == 3


@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)
def test_an_uncommitted_change_of_a_limit_delays_only_its_own_runs(driver, database_url):
    submit(driver, Limit("api", concurrency=2))
    driver.work()
    limited, free = (
        submit(driver, Limit("api", concurrency=2)),
        driver.submit(driver.app.signature("work")).id,
    )
    with create_engine(database_url, poolclass=NullPool).begin() as connection:
        driver.tempus.limits.set("api", concurrency=3, session=connection)
        assert [run.id for run in driver.work()] == [free]
    driver.move_to(1)
    assert [run.id for run in driver.work()] == [limited]


def test_an_operators_value_wins_until_it_is_reset(driver):
    limits = driver.tempus.limits
    driver.save(limits=[Limit("reports", concurrency=1, rate="9/m")], overlap="allow", every=10)
    limits.set("reports", concurrency=0)
    driver.save(limits=[Limit("reports", concurrency=2, rate="9/m")], overlap="allow", every=10)
    for seconds in (10, 20, 30):
        driver.move_to(seconds)
        assert not driver.plan_and_take(serving_since=0).runs
    assert driver.dispatch(serving_since=0) == []
    assert limits.get("reports") == ("reports", (), 0, "9/m", 0, 3, 2, "9/m", True)
    limits.reset("reports")
    assert len(start_all(driver)) == 2
    with pytest.raises(NotFound, match="did you mean 'reports'"):
        limits.set("report", rate="1/s")
    with pytest.raises(InvalidInput, match="not a rate"):
        limits.set("reports", rate="fast")


def test_a_tasks_limits_hold_where_its_code_is_lacking(driver, make_driver):
    worker = make_driver()

    @worker.app.task(name="work", limits=[EACH], shared=False)
    def work(partner="acme"): ...

    def claim(ticket):
        return worker.claim(ticket, task_limits=TaskLimits.of(work))

    driver.submit(driver.app.signature("work", ["acme"]))
    driver.submit(driver.app.signature("work"))
    body, bounced = map(claim, driver.dispatch())  # the store does not know of the limit yet
    assert (bool(body), bounced) == (True, None)

    declare_task_limits(worker.app, worker.store)
    driver.save(kwargs={"partner": "acme"}, every=10)
    other = driver.submit(driver.app.signature("work", [{"id": 7}]))
    driver.move_to(10)
    driver.plan_and_take(serving_since=0)
    [run] = driver.take().runs
    assert (run.id, run.always_sealed) == (other.id, True)
    assert driver.tempus.limits.get("each").waiting == 2


def test_a_limited_run_never_goes_out_plain(driver):
    submit(driver, ONE)
    for step in range(1, 5):
        batch = driver.take()
        assert [(run.always_sealed, run.plain_attempt) for run in batch.runs] == [(True, None)]
        driver.record_batch(batch)
        driver.move_to(step * 600)
        [backlog] = driver.store.read(resending.backlogs, driver.clock.now())
        assert driver.store.write(resending.resend, backlog, driver.clock.now(), (), True) == (1, 0, 0)


def test_a_projects_quota_holds_its_jobs_and_no_others(driver):
    driver.store.write(projects.save, Project(name="shop", concurrency=1), False)
    for name in ("shop/a", "shop/b", "shop/c", "other"):
        driver.save(name, every=10)
    driver.move_to(10)
    assert [run.job for run in driver.plan_and_take(serving_since=0).runs] == ["other"]
    assert len(start_all(driver)) == 1
    assert driver.tempus.limits.get("project:shop").waiting == 2
    driver.store.write(projects.save, Project(name="shop"), False)
    assert len(start_all(driver)) == 2
    assert driver.tempus.limits.list() == []


def test_a_new_quota_holds_the_runs_that_already_fill_the_queue(driver):
    for name in ("shop/a", "other"):
        driver.save(name, overlap="allow")
    ids = [driver.jobs.run(name).id for name in ("shop/a", "shop/a", "other", "other")]
    tickets = driver.dispatch()
    ids.append(driver.jobs.run("shop/a").id)
    tickets += driver.tickets(driver.take())  # its publishing is not recorded yet
    driver.store.write(projects.save, Project(name="shop", concurrency=1), False)
    claims = [*map(driver.claim, tickets)]
    assert [*map(bool, claims)] == [True, False, True, True, False]
    assert driver.dispatch() == []
    driver.finish(claims[0])
    assert [run.id for run in driver.work()] == [ids[1], ids[4]]


def test_submits_of_a_singleton_wait_as_rows_behind_its_running_body(driver):
    @driver.app.task(base=SingletonTask, shared=False)
    def solo(): ...

    def deliver():
        tickets = driver.dispatch()
        return len(tickets), [*filter(None, (driver.claim(each, task_lock="task:solo") for each in tickets))]

    ids = [driver.submit(solo.s()).id for _ in range(6)]
    _, [body] = deliver()
    for seconds in (0, 2, 60):
        driver.move_to(seconds)
        assert deliver() == (0, [])
    assert driver.runs.get(ids[1]).waiting_for == "overlap"
    for run_id in ids[1:]:
        driver.finish(body)
        sent, [body] = deliver()
        assert (sent, body.header.run_id) == (1, run_id)
    assert driver.tempus.limits.list() == []


def test_declarations_that_disagree_are_refused_unless_they_change_together(driver):
    def jobs(**most):
        return [
            {"name": job, "task": "work", "limits": {"name": "x", "concurrency": n}}
            for job, n in most.items()
        ]

    driver.jobs.sync(jobs(a=1, b=1))
    for disagreeing in (jobs(c=2), jobs(a=2), jobs(a=2, b=3)):
        with pytest.raises(InvalidInput, match="the limit 'x' is declared differently by job"):
            driver.jobs.save_many(disagreeing)
    assert [change.action for change in driver.jobs.sync(jobs(c=2), source="other").changes] == ["refused"]
    driver.jobs.sync(jobs(a=5, b=5))
    assert driver.tempus.limits.get("x").concurrency == 5
    driver.jobs.sync(jobs(a=7), prune=True)
    assert driver.tempus.limits.get("x").concurrency == 7
    driver.jobs.delete("a")
    driver.jobs.save_many(jobs(c=9))
    assert driver.tempus.limits.get("x").concurrency == 9


def test_a_renamed_task_stops_dictating_its_limit(make_driver, caplog):
    def body(): ...

    old, new = make_driver(), make_driver()
    for driver, name, most in ((old, "before", 1), (new, "after", 5)):
        driver.app.task(name=name, limits=[Limit("x", concurrency=most)], shared=False)(body)
        declare_task_limits(driver.app, driver.store)
    assert "'x' is declared differently by task before (concurrency=1) and task after" in caplog.text
    assert new.tempus.limits.get("x").concurrency == 1
    new.clock.moment += timedelta(hours=1)
    declare_task_limits(new.app, new.store)
    assert new.tempus.limits.get("x").concurrency == 5
