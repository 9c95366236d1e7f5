from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest

from celery_tempus.errors import InvalidInput
from celery_tempus.model.text import MAX_MESSAGE, MAX_TRACEBACK
from tests.support.driver import Driver, at, offsets

MIB = 1024 * 1024


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def damage(driver, name, **columns):
    jobs = driver.store.tables.jobs
    assert driver.sql(jobs.update().where(jobs.c.name == name).values(columns)) == 1


def test_arguments_and_results_come_back_with_their_types(driver):
    values = [at(0.25), date(2030, 1, 2), Decimal("1.10"), UUID(int=7), b"\xff\0", b"text", "é🎉\0\ud800"]
    values += [2**80, 1.0, True, None, nested(50)]
    driver.save(every=60, args=values, kwargs={"clé": values})
    [run] = driver.tick(60, values)
    for returned in (driver.jobs.get("job").args, run.args, run.kwargs["clé"], run.result):
        assert repr(returned) == repr(values)


def test_a_bad_job_is_refused_with_the_cause_and_changes_nothing(driver):
    @driver.app.task(name="known", shared=False)
    def known(a, b):
        pass

    loop = []
    loop.append(loop)
    before = driver.save(every=60)
    for fields, cause in [
        ({"name": ".."}, "cannot be part of a URL"),
        ({"shedule": "* * * * *"}, "unknown field 'shedule'; did you mean 'schedule'"),
        ({"timezone": "Mars/Olympus"}, "timezone: .*Mars/Olympus"),
        ({"args": [{1, 2}]}, "args: .*set"),
        ({"args": {1, 2}}, "args: must be a list"),
        ({"kwargs": {"a": object()}}, "kwargs: .*JSON"),
        ({"args": [loop]}, "args: .*JSON"),
        ({"args": [{"__type__": "nothing", "__value__": 1}]}, "args: .*JSON"),
        ({"args": nested(150)}, "args: .*nested"),
        ({"args": nested(100_000)}, "args: "),
        ({"args": ["x" * MIB]}, "1 MiB"),
        ({"description": "a\0b"}, "description: .*NUL"),
        ({"options": {"expires": "soon"}}, "options: .*expires"),
        ({"options": {"expires": [1]}}, "options: .*expires"),
        ({"options": {"countdown": "5"}}, "options: .*countdown"),
        ({"options": {"countdown": 1e30}}, "options: .*countdown"),
        ({"task": "known", "args": [1, 2, 3]}, "do not fit the task known"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            driver.save(every=30, **fields)
    assert driver.jobs.list() == [before]


def test_arguments_just_under_the_limit_run(driver):
    driver.save(every=60, args=["x" * (MIB - 100)])
    assert [len(run.args[0]) for run in driver.tick(60)] == [MIB - 100]


def test_names_are_exact_on_every_database(driver):
    names = ["job", "Job", "jöb", "🎉", "🎈", "🎉" * 200, "x" * 200, "x" * 199 + "y", "a'%_\\:b"]
    for name in names:
        driver.save(name, every=60)
    driver.move_to(60)
    driver.plan()
    assert len(driver.dispatch()) == len(names)  # no two share a lock
    assert [job.name for job in driver.jobs] == sorted(names)
    assert [[run.job for run in driver.history(name)] for name in names] == [[name] for name in names]
    for name in ("x" * 201, "", "job ", "a\0b", "a\nb", "\ud800"):
        with pytest.raises(InvalidInput, match="name: "):
            driver.save(name)


def test_results_errors_and_reasons_are_cut_and_never_refused(driver):
    driver.save(every=60)
    for number, result in enumerate(["x" * MIB, {1, 2}, object(), nested(100_000)], 1):
        [run] = driver.tick(60 * number, result)
        assert (run.state, run.result_is_cut) == ("succeeded", True)
        assert 0 < len(run.result) <= MAX_MESSAGE
    [run] = driver.tick(300, ValueError("start\0\ud800 redis://:hunter2@host " + "🎉" * MIB + "end"))
    for text, limit in ((run.error, MAX_MESSAGE), (run.traceback, MAX_TRACEBACK)):
        assert len(text) <= limit
        assert text.startswith("ValueError: start\ufffd\ufffd redis://:***@host")
        assert text.rstrip().endswith("end")
    driver.jobs.pause("job", "a\0b")
    assert driver.jobs.get("job").pause_reason == "a\ufffdb"


DAMAGE = {
    "not json": {"call_json": "{"},
    "no object": {"timing_json": "[]"},
    "no task": {"call_json": "{}"},
    "bad cron": {"timing_json": '{"schedule":"61 * * * *"}'},
    "bad zone": {"zone": "Mars/Olympus"},
    "newer field": {"call_json": '{"task":"work","colour":"red"}'},
    "newer schedule": {"timing_json": '{"schedule":{"lunar":"full"}}'},
}


def test_damaged_rows_are_set_aside_once_while_others_fire_and_saving_repairs_them(driver):
    for name in ("good", *DAMAGE):
        driver.save(name, every=60)
    for name, columns in DAMAGE.items():
        damage(driver, name, **columns)
    assert {job.name for job in driver.jobs if job.problem} == DAMAGE.keys()
    driver.move_to(60)
    assert driver.plan().keys() == DAMAGE.keys()
    assert [run.job for run in driver.work()] == ["good"]
    driver.move_to(100)
    assert driver.plan() == {}
    for name in DAMAGE:
        driver.jobs.pause(name)
        driver.jobs.resume(name)
        assert driver.jobs.get(name).problem
        assert driver.save(name, every=60).problem is None
    assert {run.job for run in driver.tick(165)} == {"good", *DAMAGE}


def test_a_row_that_becomes_readable_is_still_owed_its_instant(driver):
    driver.save(every=3600)
    damage(driver, "job", **DAMAGE["newer field"])
    assert driver.tick(3600) == []
    damage(driver, "job", call_json='{"task":"work"}')
    assert offsets(driver.tick(3700)) == [3600]
    assert driver.jobs.get("job").problem is None


def test_resuming_a_row_that_cannot_be_read_invents_no_instant(driver):
    driver.save(every=60)
    driver.jobs.pause("job")
    damage(driver, "job", **DAMAGE["bad zone"])
    driver.move_to(70)
    driver.jobs.resume("job")
    damage(driver, "job", zone="UTC")
    assert driver.tick(70) == []
    assert offsets(driver.tick(120)) == [120]


def test_saving_back_a_job_that_could_not_be_read_does_not_erase_it(driver):
    driver.save(every=60)
    damage(driver, "job", **DAMAGE["newer field"])
    with pytest.raises(InvalidInput, match="colour"):
        driver.jobs.save(driver.jobs.get("job").model_copy(update={"queue": "a"}))


def test_a_declaration_repairs_its_damaged_row(driver):
    declared = [{"name": "job", "task": "work", "schedule": "* * * * *"}]
    driver.jobs.sync(declared)
    damage(driver, "job", call_json="{")
    assert driver.tick(60) == []
    driver.jobs.sync(declared)
    assert offsets(driver.tick(61)) == [60]


@pytest.mark.parametrize("column", ["anchor", "next_run_at", "last_planned_at"])
def test_text_in_a_time_column_of_sqlite_stops_only_its_job(tmp_path, column):
    with Driver(f"sqlite:///{tmp_path / 'store'}") as driver:
        driver.save("bad", every=60)
        driver.save("good", every=60)
        driver.sql(f"UPDATE tempus_jobs SET {column} = '1 May' WHERE name = 'bad'")
        assert [column in (job.problem or "") for job in driver.jobs] == [True, False]
        driver.move_to(60)
        assert column in driver.plan()["bad"]
        assert [run.job for run in driver.work()] == ["good"]
        assert driver.save("bad", every=60).problem is None
        assert {run.job for run in driver.tick(120)} == {"bad", "good"}
