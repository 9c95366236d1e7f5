import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from celery_tempus.errors import InvalidInput, NotFound
from tests.support.driver import at, offsets, race


def test_a_one_shot_runs_now_after_a_delay_or_at_an_instant(driver):
    work = driver.app.signature("work")
    handle = driver.submit(work)
    for when in ({"after": "90s"}, {"at": at(100)}, {"at": "0 3 * * *"}):
        driver.submit(work, **when)
    with pytest.raises(TimeoutError, match="pending"):
        handle.wait(0)
    for second in (0, 90, 100, 3 * 3600):
        assert driver.tick(second - 1) == []
        assert offsets(driver.tick(second, "done")) == [second]
    assert handle.wait(0) == "done"
    assert not handle.cancel()


def test_a_key_replaces_only_a_run_that_has_not_started(driver):
    work = driver.app.signature("work")
    driver.submit(work, key="k")
    driver.submit(work, key="k")
    driver.start()
    driver.submit(work, key="k")
    states = [(run.state, run.cancel_requested) for run in driver.history()]
    assert states == [("cancelled", False), ("running", False), ("pending", False)]


@pytest.mark.parametrize("in_session", [False, True])
def test_racing_submits_of_one_key_all_work_and_leave_one_run(driver, make_driver, engine, in_session):
    def submit(client):
        for _ in range(5):
            with Session(engine) as session, session.begin():
                client.submit(client.app.signature("work"), key="k", session=session if in_session else None)

    driver.submit(driver.app.signature("work"), key="k")
    clients = [make_driver() for _ in range(6)]
    race([lambda client=client: submit(client) for client in clients])
    assert sorted(run.state for run in driver.history()) == ["cancelled"] * 30 + ["pending"]


def test_a_submit_joins_the_callers_transaction(driver, engine):
    work = driver.app.signature("work")
    for open_one in (lambda: Session(engine), engine.connect):
        with open_one() as session:
            undone = driver.submit(work, session=session)
            assert driver.runs.get(undone.id) is None
            session.rollback()
            kept = driver.submit(work, session=session)
            session.commit()
        assert [run.id for run in driver.work()] == [kept.id]
        with pytest.raises(NotFound):
            undone.wait(0)


def test_a_session_on_another_database_or_no_session_at_all_is_refused(driver, cleanup):
    foreign = create_engine("sqlite://")
    cleanup.callback(foreign.dispose)
    work = driver.app.signature("work")
    with Session(foreign) as session:
        with pytest.raises(InvalidInput, match="another database"):
            driver.submit(work, session=session)
        assert session.scalar(text("SELECT 1")) == 1
    for wrong in (foreign, "session"):
        with pytest.raises(InvalidInput, match="Session or Connection"):
            driver.submit(work, session=wrong)
    assert driver.history() == []
