import os
from datetime import datetime, timedelta, timezone

import pytest
from celery import Celery
from celery.beat import PersistentScheduler
from celery.schedules import crontab

from tests.sources.importers.checks import start_beat
from tests.support.driver import at, offsets

ENTRIES = {
    "hourly": {"task": "work", "schedule": 3600},
    "overdue": {"task": "work", "schedule": timedelta(seconds=900)},
    "cron": {"task": "work", "schedule": crontab(minute=55)},
}


def write_stock_file(file, last_run_at):
    with Celery(broker="memory://", set_as_current=False) as app:
        app.conf.update(beat_schedule=ENTRIES, timezone="Asia/Tokyo")
        stock = PersistentScheduler(app, schedule_filename=str(file))
        for entry in stock.schedule.values():
            entry.last_run_at = last_run_at.astimezone(app.timezone)
        stock.close()


def contents(file):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in file.parent.glob(f"{file.name}*")}


def test_only_new_intervals_take_their_phase(driver, tmp_path):
    file = tmp_path / "stock"
    write_stock_file(file, at(-1000))
    before = contents(file)
    start_beat(driver, {**ENTRIES, "new": {"task": "work", "schedule": 3600}}, str(file))
    clocks = {"hourly": at(2600), "overdue": at(-100), "cron": at(3300), "new": at(3600)}
    assert {job.name: job.next_run_at for job in driver.jobs} == clocks
    assert contents(file) == before

    write_stock_file(file, at(-5))
    start_beat(driver, ENTRIES, str(file))
    assert driver.jobs.get("hourly").next_run_at == at(2600)
    assert offsets(driver.tick(1)) == [-100]
    assert driver.jobs.get("overdue").next_run_at == at(800)


def test_a_missing_file_is_not_created(driver, tmp_path, caplog):
    start_beat(driver, ENTRIES, str(tmp_path / "stock"))
    assert (contents(tmp_path / "stock"), caplog.text) == ({}, "")


def test_a_damaged_file_is_logged_and_left(driver, tmp_path, caplog):
    file = tmp_path / "stock"
    write_stock_file(file, at(-1000))
    for path in contents(file):
        path.write_bytes(b"damaged")
    before = contents(file)
    start_beat(driver, ENTRIES, str(file))
    assert "cannot be read" in caplog.text
    assert (contents(file), driver.jobs.get("hourly").next_run_at) == (before, at(3600))


def test_beat_finds_the_file_by_its_option_or_setting(make_cluster):
    last = datetime.now(timezone.utc) - timedelta(minutes=20)
    started = []
    for setting, options in (("stock", ()), ("other", ("-s", "stock"))):
        cluster = make_cluster()
        cluster.write_app(beat_schedule={"hourly": ENTRIES["hourly"]}, beat_schedule_filename=setting)
        write_stock_file(cluster.folder / "stock", last)
        started.append((cluster, cluster.beat(*options)))
    for cluster, beat in started:
        beat.wait_for_log("Declared jobs")
        assert cluster.tempus.jobs.get("hourly").next_run_at == last + timedelta(hours=1)


@pytest.mark.parametrize(("written", "made_up"), [(-400, [-300]), (-200, []), (-4000, [])])
def test_a_crontab_makes_up_for_the_switch_and_for_nothing_older(driver, tmp_path, written, made_up):
    file = tmp_path / "stock"
    write_stock_file(file, at(-10_000))
    for path in contents(file):
        os.utime(path, (0, at(written).timestamp()))
    start_beat(driver, {"cron": ENTRIES["cron"]}, str(file))
    assert offsets(driver.tick(1)) == made_up
