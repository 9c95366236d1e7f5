"""Claims and successes in batches, and the runs that a worker leases with an ending."""

from contextlib import contextmanager
from uuid import uuid4

import pytest
import sqlalchemy as sa

from celery_tempus.engine.runs import batches, claims, finishing, next_runs, outbox, runs
from celery_tempus.engine.runs.batches import Success
from celery_tempus.errors import StoreUnavailable
from celery_tempus.model.outcome import Outcome
from tests.db.test_lost_answers import lose_answer
from tests.support.driver import Driver

SUCCESS = Outcome("succeeded", "7")


@pytest.fixture
def server(shared_server):
    return shared_server("postgresql")


@pytest.fixture
def postgresql(server, cleanup):
    url = server.new_database()
    cleanup.callback(server.drop_database, url)
    return cleanup.enter_context(Driver(url))


def request_for(header):
    return claims.ClaimRequest(header, uuid4().hex, "worker", "worker", is_step=True)


def waiting(driver, number):
    driver.tempus.submit_many([driver.app.signature("work")] * number)
    return [request_for(header) for header in driver.dispatch()]


def claim_all(driver):
    return list(driver.write_batch([request_for(header) for header in driver.dispatch()]).claimed.values())


@contextmanager
def statements(driver):
    made = []

    def note(connection, cursor, statement, *_):
        if "clock_timestamp" not in statement:
            made.append(statement)

    sa.event.listen(driver.store.connections._engine, "before_cursor_execute", note)
    yield made
    sa.event.remove(driver.store.connections._engine, "before_cursor_execute", note)


@contextmanager
def locked(driver, table, **key):
    engine = sa.create_engine(driver.store.connections.url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        assert connection.execute(table.select().filter_by(**key).with_for_update()).all()
        yield


def test_one_of_two_copies_in_a_batch_wins_and_a_repeat_changes_nothing(driver):
    driver.save(overlap="allow")
    driver.jobs.run("job")
    driver.jobs.run("job")
    requests = [request_for(header) for header in driver.dispatch() * 2]

    claimed = driver.write_batch(requests).claimed
    assert {row.claim for row in claimed.values()} == claimed.keys()
    assert sorted(row.id for row in claimed.values()) == sorted(run.id for run in driver.history())
    assert not driver.write_batch(requests).claimed

    driver.move_to(3)
    successes = [Success(row, SUCCESS) for row in claimed.values()]
    assert driver.write_batch(requests, successes) == ({}, dict.fromkeys(claimed))
    assert driver.write_batch(requests, successes) == ({}, {})
    assert [(run.state, run.result) for run in driver.history()] == [("succeeded", 7)] * 2
    job = driver.store.read(lambda tx: tx.first(tx.tables.jobs.select()))
    assert (job.succeeded_count, job.busy_seconds) == (2, 6)


def test_a_claimed_row_reads_as_the_stored_one(postgresql):
    for seconds in (0, 1.5, 2.000001):
        postgresql.move_to(seconds)
        [row] = postgresql.write_batch(waiting(postgresql, 1)).claimed.values()
        stored = postgresql.store.read(runs.find, row.id)._asdict()
        assert {name: getattr(row, name) for name in stored} == stored


def test_claims_and_successes_are_one_statement(postgresql):
    requests = waiting(postgresql, 20)
    rows = postgresql.write_batch(requests[:10]).claimed.values()
    with statements(postgresql) as made:
        written = postgresql.write_batch(requests[10:], [Success(row, SUCCESS) for row in rows])
    assert (len(written.claimed), len(written.ended), len(made)) == (10, 10, 1)


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_batch_passes_over_locked_runs_and_jobs(shared_server, cleanup, kind):
    driver = cleanup.enter_context(Driver(shared_server(kind).new_database()))
    tables, held, free = driver.store.tables, *waiting(driver, 2)
    driver.save()
    driver.jobs.run("job")
    [of_job] = claim_all(driver)
    with locked(driver, tables.runs, id=held.header.run_id), locked(driver, tables.jobs, name="job"):
        written = driver.write_batch([held, free], [Success(of_job, SUCCESS)])
    assert (list(written.claimed), written.ended) == ([free.token], {})
    assert [run.state for run in driver.history()] == ["queued", "running", "running"]


def test_a_write_that_waits_too_long_leaves_nothing_waiting_on_the_server(postgresql, monkeypatch):
    monkeypatch.setattr("celery_tempus.engine.runs.batches.LOCK_TIMEOUT", 0.05)
    driver = postgresql
    driver.save()
    driver.jobs.run("job")
    [row], [request] = claim_all(driver), waiting(driver, 1)
    tables = driver.store.tables
    with locked(driver, tables.jobs, name="job"), locked(driver, tables.runs, id=request.header.run_id):
        for write in (([], [Success(row, SUCCESS)]), ([request], [])):
            with pytest.raises(StoreUnavailable, match="lock timeout"):
                driver.store.autocommit(batches.write, *write, waits=True)
    assert [run.state for run in driver.history()] == ["running", "queued"]
    assert driver.store.read(lambda tx: tx.scalar(sa.text("SHOW lock_timeout"))) == "0"


@pytest.mark.parametrize("arrives", [True, False])
def test_a_batch_whose_answer_is_lost_is_written_once(postgresql, server, arrives):
    driver = postgresql
    driver.submit({"chain": [{"group": [{"task": "part"}] * 4}, {"task": "total"}]})
    opener, first, second, last = driver.dispatch()
    driver.finish(driver.claim(opener), 7)
    ending, request = request_for(first), request_for(second)
    success = Success(driver.write_batch([ending]).claimed[ending.token], SUCCESS)

    lose_answer(driver, server, to="WITH", arrives=arrives)
    written = driver.write_batch([request], [success])

    assert bool(written.claimed) == bool(written.ended) == (not arrives)
    assert driver.store.write(claims.claim, request).claim == request.token
    assert driver.store.write(finishing.finish, ending.header, ending.token, SUCCESS)
    assert driver.claim(second) is None
    for claimant in (request, driver.claim(last)):
        assert driver.dispatch() == []
        driver.finish(claimant, 7)
    assert [run.args for run in driver.work()] == [[[7] * 4]]


def test_steps_are_counted_in_one_statement_unless_that_completes_their_join(postgresql):
    driver = postgresql
    driver.submit({"chain": [{"group": [{"task": "part"}] * 6}, {"task": "total"}]})
    first, *rest = driver.dispatch()
    driver.finish(driver.claim(first), 7)
    with statements(driver) as made:
        rows = driver.write_batch(list(map(request_for, rest))).claimed.values()
        *most, last = (Success(row, SUCCESS) for row in rows)
        assert not driver.write_batch(successes=[*most, last]).ended
        with locked(driver, driver.store.tables.canvases, run_id=last.row.workflow_id):
            assert not driver.write_batch(successes=most).ended
        assert len(driver.write_batch(successes=most).ended) == 4
        assert not driver.write_batch(successes=[last]).ended
    assert len(made) == 5


def second_step(driver, *more, **third):
    """Start a chain, and return its run and the success of its second step."""
    workflow = driver.submit({"chain": [{"task": "a"}, {"task": "b"}, {"task": "c", **third}, *more]})
    driver.finish(driver.start())
    [row] = claim_all(driver)
    return workflow, Success(row, SUCCESS, next_runs.next_step(row, SUCCESS, driver.clock.now()))


def test_a_hop_is_two_statements_and_needs_no_beat(postgresql):
    driver, heard = postgresql, []
    workflow, success = second_step(driver, {"task": "d"}, args=[1])
    driver.store.listeners.append(heard.append)
    with statements(driver) as made:
        [batch] = driver.write_batch(successes=[success]).ended.values()
        [row] = driver.write_batch(list(map(request_for, driver.tickets(batch)))).claimed.values()
    assert (len(made), any(change.has_work for change in heard)) == (2, False)
    assert (driver.runs.get(row.id).args, row.call_json) == ([7, 1], batch.runs[0].call_json)
    driver.store.write(finishing.finish, driver.tickets(batch)[0], row.claim, SUCCESS)
    driver.work(8)
    assert driver.runs.get(workflow.id).result == 8


def test_beat_sends_the_next_step_if_its_worker_dies_before_publishing(postgresql):
    driver = postgresql
    workflow, success = second_step(driver)
    assert all(driver.write_batch(successes=[success]).ended.values())
    assert driver.dispatch() == []
    driver.move_to(outbox.PUBLISH_LEASE.total_seconds())
    assert [(run.task, run.args) for run in driver.work()] == [("c", [7])]
    assert driver.runs.get(workflow.id).state == "succeeded"


@pytest.mark.parametrize("cancelled", ["workflow", "next step"])
def test_a_step_that_is_cancelled_meanwhile_is_not_leased(postgresql, cancelled):
    workflow, success = second_step(postgresql)
    postgresql.runs.cancel(workflow.id if cancelled == "workflow" else success.next_step.id)
    assert not postgresql.write_batch(successes=[success]).ended
    assert postgresql.runs.get(success.next_step.id).state == "cancelled"


@pytest.mark.parametrize(
    "third",
    [{"options": {"countdown": 5}}, {"options": {"expires": 5}}, {"limits": [{"name": "x", "rate": "1/s"}]}],
)
def test_a_step_with_a_time_or_a_limit_is_left_to_beat(postgresql, third):
    assert second_step(postgresql, **third)[1].next_step is None


def test_a_link_is_leased_only_if_nothing_is_in_its_way(driver):
    for name in ("free", "busy", "late"):
        driver.save(name)
    driver.save("limited", limits=[{"name": "x", "rate": "1/s"}])
    driver.save(then=["free", "busy", "limited", {"job": "late", "delay": 5}])
    driver.jobs.run("job")
    [row] = claim_all(driver)
    driver.jobs.run("busy")

    batch = driver.store.write(next_runs.succeed_and_link, row, SUCCESS, lambda task: True)

    assert [run.job for run in batch.runs] == ["free"]
    assert driver.store.write(next_runs.succeed_and_link, row, SUCCESS, lambda task: True) is None
    assert sorted(run.job for run in driver.work()) == ["busy", "busy", "limited"]
    driver.move_to(5)
    assert sorted(run.job for run in driver.work()) == ["free", "late"]


def test_a_batch_finds_tables_in_another_schema(server, cleanup):
    url, options = server.new_database(), {"execution_options": {"schema_translate_map": {None: "Our side"}}}
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql('CREATE SCHEMA "Our side"')
    driver = cleanup.enter_context(Driver(url, engine_options=options))
    assert all(driver.write_batch(successes=[second_step(driver)[1]]).ended.values())
    assert [run.state for run in driver.runs.list(task="b")] == ["succeeded"]


def limited(driver, number, **terms):
    driver.save(overlap="allow", limits=[{"name": "x", **terms}])
    for _ in range(number):
        driver.jobs.run("job")
    return dict.fromkeys(map(request_for, driver.dispatch()))


@pytest.mark.parametrize(
    ("terms", "fewer"), [({"concurrency": 3}, {"concurrency": 2}), ({"rate": "3/s"}, {"rate": "2/s"})]
)
def test_limited_claims_are_counted_together_and_undone_together(driver, terms, fewer):
    requests = limited(driver, 4, **terms)
    assert not driver.write_batch(list(requests)).claimed
    driver.tempus.limits.set("x", **fewer)
    with pytest.raises(batches.NotAll):
        driver.store.write(batches.write_limited, requests, [])
    assert [run.state for run in driver.history()] == ["queued"] * 3 + ["pending"]

    driver.tempus.limits.reset("x")
    rows = driver.store.write(batches.write_limited, requests, []).claimed.values()
    assert (len(rows), driver.dispatch()) == (3, [])
    assert len(driver.write_batch(successes=[Success(row, SUCCESS) for row in rows]).ended) == 3
    assert len(driver.dispatch()) == ("concurrency" in terms)


def test_a_batch_of_limited_claims_costs_as_much_as_one_and_waits_for_no_lock(postgresql):
    driver = postgresql
    first, *others = limited(driver, 9, concurrency=9, rate="9/s")
    driver.store.write(batches.write_limited, {first: None}, [])
    with locked(driver, driver.store.tables.limit_locks), pytest.raises(batches.NotAll):
        driver.store.write(batches.write_limited, dict.fromkeys(others), [])
    with statements(driver) as made:
        assert len(driver.store.write(batches.write_limited, dict.fromkeys(others), []).claimed) == 8
    assert len(made) == 10


def test_a_plan_for_an_empty_table_is_not_kept_when_it_has_grown(postgresql):
    driver = postgresql

    def plan_of_batch(tx):
        query = "SELECT name, cardinality(parameter_types) FROM pg_prepared_statements WHERE statement ~ :it"
        name, number = tx.first(sa.text(query), {"it": "^WITH ready AS"})
        return "\n".join(tx.column(sa.text(f"EXPLAIN EXECUTE {name}({', '.join(['NULL'] * number)})")))

    [request] = waiting(driver, 1)
    driver.store.autocommit(lambda tx: tx.execute(sa.text("VACUUM ANALYZE tempus_runs")))
    driver.store.autocommit(lambda tx: tx.execute(sa.text("SET plan_cache_mode = force_generic_plan")))
    for _ in range(4):
        driver.write_batch([request])
    assert "Seq Scan on tempus_runs" in driver.store.read(plan_of_batch)

    driver.tempus.submit_many([driver.app.signature("work")] * 2000)
    driver.store.read(lambda tx: setattr(tx.connection.connection.dbapi_connection, "replan_at", 0))
    driver.write_batch([request])
    assert "Seq Scan on tempus_runs" not in driver.store.read(plan_of_batch)
