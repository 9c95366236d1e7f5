"""Every write of the client can be a part of the caller's transaction."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from tests.support.driver import at


def contents(driver):
    tables = driver.store.tables
    wanted = (tables.jobs, tables.job_tags, tables.runs, tables.submit_keys, tables.state)
    return driver.store.read(lambda tx: [sorted(map(repr, tx.all(select(table)))) for table in wanted])


def test_each_write_takes_effect_exactly_if_the_session_commits(driver, engine):
    tempus, work = driver.tempus, driver.app.signature("work")
    driver.save("job", every=60)
    driver.tempus.submit_many([work, work])
    letters = [run.id for run in driver.work(ValueError())]
    waiting = driver.submit(work)
    driver.move_to(600)
    writes = [
        lambda s: tempus.submit(work, key="k", session=s),
        lambda s: tempus.submit_many([{"signature": work, "key": "k"}], session=s),
        lambda s: tempus.runs.cancel(key="k", session=s),
        lambda s: waiting.cancel(session=s),
        lambda s: tempus.jobs.save_many([{"name": "new", "task": "work", "tags": "t"}], session=s),
        lambda s: tempus.jobs.sync([{"name": "a", "task": "work"}], session=s),
        lambda s: tempus.jobs.sync([{"name": "b", "task": "work"}], prune=True, session=s),
        lambda s: tempus.jobs.pause("job", session=s),
        lambda s: tempus.jobs.resume("job", session=s),
        lambda s: tempus.jobs.run("job", args=[1], session=s),
        lambda s: tempus.jobs.backfill("job", at(100), at(200), session=s),
        lambda s: tempus.jobs.reload(session=s),
        lambda s: tempus.jobs.delete("new", session=s),
        lambda s: tempus.dlq.replay(letters[:1], args=[1], session=s),
        lambda s: tempus.dlq.discard(all=True, session=s),
    ]
    for write in writes:
        before = contents(driver)
        with Session(engine) as session:
            write(session)
            session.rollback()
            assert contents(driver) == before
            write(session)
            session.commit()
        assert contents(driver) != before


def test_a_write_sees_what_its_session_has_not_committed(driver, engine):
    with Session(engine) as session, session.begin():
        driver.jobs.save({"name": "new", "task": "work", "schedule": "@hourly"}, session=session)
        driver.jobs.backfill("new", at(-3600), at(-1), session=session)
        assert driver.jobs.run("new", kwargs={"n": 1}, session=session).cancel(session=session)
    assert [(run.trigger, run.state) for run in driver.history()] == [
        ("backfill", "pending"),
        ("manual", "cancelled"),
    ]
