import logging

import pytest

from tests.cli.terminal import Terminal
from tests.scheduler.stepping import SteppedBeat
from tests.support.waiting import wait_for


def listing(*names, queue="slow"):
    return "".join(f"- {{name: {name}, task: t, queue: {queue}}}\n" for name in names)


@pytest.fixture
def start_beat(cluster, cleanup):
    def start(*job_sources, entries=None):
        beat = SteppedBeat(cluster, entries or {}, {"tempus_jobs": job_sources})
        cleanup.callback(beat.stop)
        beat.work()
        return beat

    return start


@pytest.fixture
def reload(cluster, caplog):
    caplog.set_level(logging.INFO, "celery_tempus")

    def reload(*beats):
        Terminal(cluster.database_url)("jobs reload")
        for beat in beats:
            caplog.clear()
            wait_for(lambda beat=beat: beat.work() or "Declared jobs" in caplog.text, "the reload")

    return reload


def active(cluster):
    return {job.name: job.queue for job in cluster.tempus.jobs if not job.paused}


def test_files_and_functions_are_read_again_on_reload(cluster, start_beat, reload, tmp_path):
    file, tenants = tmp_path / "jobs.yaml", ["x", "y"]
    file.write_text(listing("a", "b"))
    job_sources = (file, lambda: ({"name": name, "task": "t"} for name in tenants))
    beats = [start_beat(*job_sources, entries={"entry": {"task": "t", "schedule": 3600}}) for _ in range(2)]
    assert active(cluster) == {"a": "slow", "b": "slow", "x": None, "y": None, "entry": None}
    assert cluster.tempus.jobs.get("a").origin == str(file)

    file.write_text(listing("a", "c", queue="fast"))
    tenants.remove("y")
    reload(*beats)
    assert active(cluster) == {"a": "fast", "c": "fast", "x": None, "entry": None}
    assert "No running beat declares it" in cluster.tempus.jobs.get("b").pause_reason


def test_an_unreadable_or_empty_file_keeps_its_jobs(cluster, start_beat, reload, tmp_path, caplog):
    file = tmp_path / "jobs.yaml"
    file.write_text(listing("a"))
    beat, without_the_file = start_beat(file), start_beat()
    for damage in ("", "- {nmae: a}", "- {name: a"):
        file.write_text(damage)
        reload(beat, without_the_file)
        assert active(cluster) == {"a": "slow"}
    file.unlink()
    caplog.clear()
    start_beat(file, "absent_module:jobs")
    assert "No such file" in caplog.text
    assert "No module named 'absent_module'" in caplog.text
    assert active(cluster) == {"a": "slow"}


def test_a_mask_is_not_stored_as_a_password(cluster, start_beat, tmp_path, caplog):
    file = tmp_path / "jobs.yaml"
    file.write_text(listing("a") + "- {name: b, task: t, kwargs: {password: '********'}}")
    start_beat(str(file))
    assert active(cluster) == {"a": "slow"}
    assert "Job 'b' is refused: kwargs: a value is masked" in caplog.text


def test_a_broken_file_keeps_its_jobs_although_its_folder_is_new(cluster, start_beat, tmp_path):
    old, new = tmp_path / "v1-jobs.yaml", tmp_path / "v2-jobs.yaml"
    old.write_text(listing("a"))
    new.write_text("- {name: a")
    start_beat(old, entries={"entry": {"task": "t", "schedule": 3600}}).stop()
    start_beat(new)
    assert active(cluster) == {"a": "slow"}


def test_jobs_in_place_of_their_sources_are_refused(start_beat):
    with pytest.raises(ValueError, match="takes files and functions"):
        start_beat({"name": "a", "task": "t"})
