"""What an idle beat asks of the store, and that it wakes up."""

from unittest import mock

import pytest
from celery import chain

from celery_tempus.context import Context
from celery_tempus.engine.cluster import duties, notifications
from celery_tempus.scheduler import maintenance
from tests.scheduler.stepping import HOUR


def test_one_statement_finds_the_work_of_each_duty(driver):
    def look(is_leader=True):
        return driver.store.read(duties.look, is_leader, HOUR)[1:]

    work = driver.app.signature("work")
    assert look() == (False, False, False)
    driver.submit(chain(work, work))
    driver.dispatch()
    assert look() == (False, True, False)
    driver.submit(work.clone().set(expires=5))
    driver.move_to(10)
    assert (look(), look(is_leader=False)) == ((False, True, True), (False, False, False))
    driver.store.write(notifications.add, "mail", ["subject"])
    driver.move_to(20)
    assert look() == (True, True, True)


@pytest.mark.parametrize("has_deadline", [False, True])
def test_the_leader_slows_down_until_a_run_is_new(cluster, start_beat, monkeypatch, has_deadline):
    monkeypatch.setattr(maintenance, "_SETTLED_AFTER", 0)
    monkeypatch.setattr(maintenance, "_IDLE_AFTER", 600)
    monkeypatch.setattr(maintenance, "_NO_ALERTS_AFTER_OUTAGE", HOUR * 0)
    beat = start_beat()
    beat.work()
    if has_deadline:
        cluster.tempus.jobs.save({"name": "job", "task": "work", "schedule": {"every": 10}, "deadline": 5})
    leader = maintenance.Maintenance(Context.of(beat.app), mock.Mock(me=mock.Mock(id="me")))

    def pauses():
        return [leader._loops[name]() for name in ("rescue", "checking for alerts", "pruning")]

    assert pauses() == [2, 5 if has_deadline else 15, 15]
    cluster.tempus.submit(cluster.app.signature("work"), after="1h")
    assert pauses() == [1, 5, 5]
    assert leader._wakes["checking for alerts"].is_set() == (not has_deadline)  # its rest is cut short
