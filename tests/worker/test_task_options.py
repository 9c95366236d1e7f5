import pytest

from celery_tempus import Retry, SingletonTask, TempusTask
from tests.support.driver import Driver


@pytest.fixture
def driver(tmp_path):
    with Driver(f"sqlite:///{tmp_path / 'store.sqlite3'}") as driver:
        yield driver


def define(driver, **options):
    def work(number=0): ...

    return driver.app.task(name="work", shared=False, lazy=False, **options)(work)


def test_max_retries_bounds_the_default_policy(driver):
    assert define(driver, base=TempusTask, max_retries=0).retry_policy.attempts == 1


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
