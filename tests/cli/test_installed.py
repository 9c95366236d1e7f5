"""The commands as they are installed, each in a process of its own."""

import json

from tests.cli.terminal import shell

DJANGO_APP = """\
import os
from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "site_settings")
app = Celery("site")
app.config_from_object("django.conf:settings", namespace="CELERY")

@app.task(name="report")
def report(day): ...
"""
DJANGO_SETTINGS = """\
SECRET_KEY = "x"
CELERY_BROKER_URL = "memory://"
CELERY_TIMEZONE = "Asia/Tokyo"
CELERY_TEMPUS_DATABASE_URL = "sqlite:///site.sqlite3"
"""


def test_under_djangos_namespace(tmp_path):
    (tmp_path / "site_app.py").write_text(DJANGO_APP)
    (tmp_path / "site_settings.py").write_text(DJANGO_SETTINGS)
    (tmp_path / "jobs.yaml").write_text("- {name: a, task: report}\n- {name: b, task: report, args: [1, 2]}")
    assert "do not fit" in shell("celery -A site_app tempus sync jobs.yaml", tmp_path, 3).stderr
    typo = shell("tempus -A site_app --database sqlite:// jobs add c --task reprot", tmp_path)
    assert "'reprot' is not known here. Did you mean 'report'?" in typo.stderr
    (job,) = json.loads(shell("tempus --database sqlite:///site.sqlite3 jobs list --json", tmp_path).stdout)
    assert (job["name"], job["timezone"]) == ("a", "Asia/Tokyo")
    elsewhere = shell("tempus -A site_app --database sqlite:///other.sqlite3 jobs show a", tmp_path, 1)
    assert "no store at" in elsewhere.stderr


def test_broken_settings_and_task_modules_get_a_sentence(tmp_path):
    start = "from celery import Celery\napp = Celery(broker='memory://')\n"
    (tmp_path / "one.py").write_text(start + "app.config_from_object('absent_settings')")
    (tmp_path / "two.py").write_text(start + "app.conf.imports = ['absent_tasks']")
    assert "absent_settings" in shell("tempus -A one status", tmp_path, 1).stderr
    assert "absent_tasks" in shell("tempus -A two jobs add a --task t", tmp_path, 1).stderr
