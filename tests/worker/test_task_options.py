from unittest import mock

import pytest
from celery import Task

from celery_tempus import Retry, SingletonTask, TempusTask
from tests.support.driver import Driver


@pytest.fixture
def driver(tmp_path):
    with Driver(f"sqlite:///{tmp_path / 'store.sqlite3'}") as driver:
        yield driver


def define(driver, **options):
    def work(number=0): ...

    return driver.app.task(name="work", shared=False, lazy=False, **options)(work)


@pytest.mark.parametrize(("max_retries", "attempts"), [(0, 1), (3, 4), (None, 5)])
def test_max_retries_bounds_the_default_policy(driver, max_retries, attempts):
    assert define(driver, base=TempusTask, max_retries=max_retries).retry_policy.attempts == attempts


def test_a_base_whose_apply_async_would_be_passed_over_is_refused(driver):
    class Tenant(Task):
        def apply_async(self, *args, **options): ...

    with pytest.raises(TypeError, match="list Tenant before TempusTask"):
        define(driver, base=type("Base", (TempusTask, Tenant), {}))


def test_a_task_id_is_not_given_to_a_second_call(driver):
    task = define(driver, base=TempusTask)
    task.apply_async([1], task_id="key")
    with pytest.raises(ValueError, match="has had its run"):
        task.apply_async([2], task_id="key")
    driver.runs.cancel("key")
    with pytest.raises(ValueError, match="has had its run"):
        task.apply_async([1], task_id="key")


def test_a_call_can_wait_for_djangos_commit(driver):
    task = define(driver, base=TempusTask)
    with mock.patch("django.db.transaction.on_commit") as on_commit:
        task.delay_on_commit(number=7)
    assert driver.history() == []
    on_commit.call_args.args[0]()
    assert [run.kwargs for run in driver.history()] == [{"number": 7}]


def test_a_policy_under_the_wrong_name_is_refused(driver):
    with pytest.raises(TypeError, match="retry_policy"):
        define(driver, base=TempusTask, retry=Retry())


def test_a_reused_task_id_never_gets_a_singleton_past_its_lock(driver):
    task = define(driver, base=SingletonTask)
    assert [task.apply_async(task_id="key").id for _ in range(2)] == ["key", "key"]
    assert len(driver.history()) == 1
    driver.runs.cancel("key")
    with pytest.raises(ValueError, match="has had its run"):
        task.apply_async(task_id="key")


def test_a_singleton_that_calls_itself_runs_again(driver):
    task = define(driver, base=SingletonTask)
    first = task.delay()
    assert task.apply_async(parent_id=first.id, countdown=60).id != first.id
