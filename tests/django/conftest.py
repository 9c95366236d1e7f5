"""A Django project in processes of its own, since Django can be set up only once in each.

A file `project/cases_*.py` holds tests that run inside the project.
"""

import os
import shutil
from pathlib import Path

import pytest
from sqlalchemy import make_url

from tests.support.packages import PEERS, ROOT, folder_with

HERE = Path(__file__).parent
OLDEST = HERE / "oldest.txt"
ENGINES = {"sqlite": "sqlite3", "postgresql": "postgresql", "mysql": "mysql"}


def database_entry(url, **more):
    url = make_url(url)
    place = {"HOST": url.host or "", "PORT": url.port or "", "USER": url.username or ""}
    return {
        "ENGINE": f"django.db.backends.{ENGINES[url.get_backend_name()]}",
        "NAME": url.database,
        **place,
        **more,
    }


class Site:
    """The project, in the folder of a cluster whose database is Django's."""

    def __init__(self, cluster, packages=(), **settings):
        self.cluster = cluster
        shutil.copytree(HERE / "project", cluster.folder, dirs_exist_ok=True)
        self.database = database_entry(cluster.database_url)
        if cluster.database_url.startswith("sqlite"):
            cluster.database_url = f"sqlite:///{cluster.folder / 'tempus.sqlite3'}"
        folders = [ROOT, *map(folder_with, packages)]
        self.env = {
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "DJANGO_SETTINGS_MODULE": "shop.settings",
        }
        self._settings = {"DATABASES": {"default": self.database}, "CELERY_BROKER_URL": cluster.broker_url}
        self.configure(WITH_PERIODIC_TASKS=PEERS in packages, WITH_PSYCOPG2=OLDEST in packages, **settings)

    def configure(self, **settings):
        self._settings.update(settings)
        (self.cluster.folder / "settings.txt").write_text(repr(self._settings))

    def run(self, *args, code=0):
        process = self.cluster.spawn("python", *args, env=self.env)
        assert process.wait(150) == code, process.tail(150)
        return process.log

    def manage(self, *args, code=0):
        return self.run("manage.py", *args, code=code)

    def python(self, code):
        return self.cluster.python(f"from shop.ready import *\n{code}", env=self.env).strip()

    def cases(self, *names):
        """Run cases on the real databases, as a script would, and not under Django's test runner."""
        log = self.run("-m", "unittest", *names)
        assert "Ran 0 tests" not in log

    def beat(self, *args, scheduler=None):
        return self.cluster.beat(*args, scheduler=scheduler, env=self.env)

    def worker(self):
        return self.cluster.worker(concurrency=1, env=self.env)


@pytest.fixture
def make_site(make_cluster):
    return lambda database="sqlite", packages=(), **settings: Site(
        make_cluster(database=database), packages, **settings
    )
