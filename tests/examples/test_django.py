import shutil
import sqlite3
from contextlib import closing
from zoneinfo import ZoneInfo

from tests.deployment.asking import ROOT
from tests.scheduler.stepping import move_to_start_of_hour
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for


def test_the_site_clears_expired_sessions(tmp_path, redis_server, cleanup, show_logs):
    site = shutil.copytree(
        ROOT / "examples/django_site", tmp_path / "site", ignore=shutil.ignore_patterns("*.sqlite3*")
    )
    cluster = cleanup.enter_context(Cluster(site, redis_server.url, f"sqlite:///{site / 'site.sqlite3'}"))
    show_logs(cluster.processes)
    env = {"BROKER_URL": redis_server.url}
    assert cluster.spawn("migrate", "manage.py", "migrate", env=env).wait() == 0
    with closing(sqlite3.connect(site / "site.sqlite3")) as database, database:
        sessions = [("old", "2001-01-01 00:00:00"), ("new", "2999-01-01 00:00:00")]
        database.executemany("INSERT INTO django_session VALUES (?, '', ?)", sessions)

    move_to_start_of_hour(cluster)
    cluster.beat(app="mysite", scheduler=None, env=env)
    cluster.worker(app="mysite", concurrency=1, env=env)
    (job,) = wait_for(lambda: [job for job in cluster.tempus.jobs.list() if job.name == "clear_sessions"])
    assert job.next_run_at.astimezone(ZoneInfo("Europe/Paris")).hour == 3

    command = ["-m", "celery", "-A", "mysite", "tempus", "jobs", "run", "clear_sessions", "--wait"]
    assert cluster.spawn("command", *command, env=env).wait() == 0
    assert cluster.wait_for_runs("clear_sessions", "succeeded")[0].result == 1
