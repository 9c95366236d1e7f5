"""Follows every command of the on-call page, in order, against a real beat and worker."""

import re
from pathlib import Path

from tests.cli.terminal import Terminal, shell
from tests.support.waiting import wait_for

PAGE = Path(__file__).parents[2] / "docs" / "on-call.md"
PREFIX = "celery -A shop tempus "
APP = """
    @app.task(name="report")
    def report():
        if not os.path.exists("mended"):
            raise ConnectionError("the bank is down")
        return "12 pages"
"""


def test_the_page_from_top_to_bottom(cluster):
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).splitlines()

    def follow(command, code=0):
        line = lines.pop(0)
        assert line.startswith(PREFIX + command)
        return shell(line.replace("3f9b11b9", failed.id[:8]), cluster.folder, code).stdout

    cluster.write_app(APP, tempus_jobs="jobs.yaml")
    (cluster.folder / "jobs.yaml").write_text("- {name: nightly, task: report, schedule: 0 3 * * *}")
    beat, worker, cli = cluster.beat(), cluster.worker(pool="solo"), Terminal(cluster.database_url)
    job = wait_for(lambda: cluster.tempus.jobs.get("nightly"), "the job")
    cluster.move_clock((job.next_run_at - cluster.tempus.store.now()).total_seconds())
    (failed,) = cluster.wait_for_runs("nightly", "failed")

    assert "failed" in follow("jobs list")
    assert "failed: ConnectionError: the bank is down" in follow("jobs show")
    assert failed.id[:8] in follow("runs list")
    assert failed.id[:8] in follow("dlq list")
    assert 'raise ConnectionError("the bank is down")' in follow("runs show")
    assert "the bank is down" in cli("jobs run nightly --wait", 4).stdout

    (cluster.folder / "mended").touch()
    assert "Replayed 1 dead letter" in follow("dlq replay")
    (replay,) = cluster.wait_for_runs("nightly", "succeeded")
    assert (replay.parent_id, replay.planned_at) == (failed.id, failed.planned_at)
    assert "Discarded 1 dead letter" in follow("dlq discard")
    assert 'succeeded "12 pages"' in follow("jobs run")

    follow("jobs pause")
    assert cluster.tempus.jobs.get("nightly").pause_reason == "the bank is down"
    follow("jobs resume")
    assert not cluster.tempus.jobs.get("nightly").paused
    assert "Made 2 runs" in follow("jobs backfill")
    cluster.wait_for_runs("nightly", "succeeded", count=4)

    healthy = follow("status")
    assert healthy.startswith("Healthy")
    assert f"{worker.name}@localhost on celery" in healthy
    assert lines == []
    beat.stop()
    assert "No beat is running" in cli("status", 1).stdout
