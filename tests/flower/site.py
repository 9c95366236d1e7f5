"""A real Flower on a store whose beat and worker the test plays itself."""

from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

import httpx

from tests.support.cluster import Cluster
from tests.support.driver import Driver, at
from tests.support.flower import Flower, start_flower

LOGIN = ("ana", "a-long-password")
WITH_LOGIN = "--basic_auth={}:{}".format(*LOGIN)
NOW = 3600  # where Flower's clock starts, in the driver's seconds


def escaped(name):
    return quote(name, safe="")


def client(url, login=LOGIN, **options):
    return httpx.Client(base_url=url, auth=login, timeout=60, trust_env=False, **options)


def ok(response, status=200):
    __tracebackhide__ = True
    assert response.status_code == status, f"{response.request.url}: {response.text[-1500:]}"
    return response.json() if "json" in response.headers["Content-Type"] else response.text


@dataclass
class Site:
    cluster: Cluster
    flower: Flower
    driver: Driver
    pages: httpx.Client
    api: httpx.Client

    def get(self, path, **query):
        return ok(self.api.get(path, params=query))

    def post(self, path, body=None, **query):
        return ok(self.api.post(path, json=body, params=query))

    def page(self, path="", **query):
        return ok(self.pages.get(f"{self.flower.url}/tempus{path}", params=query))

    def walk(self, path, **query):
        """The items of every page."""
        page = self.get(path, **query)
        return page["items"] + (self.walk(path, **{**query, "after": page["next"]}) if page["next"] else [])

    def run(self, job, result=None):
        """Run a job to its end, which is a failure if `result` is an exception, and return the run's id."""
        handle = self.driver.jobs.run(job)
        self.driver.work(result)
        return handle.id

    def empty(self):
        tables = self.driver.store.tables
        for name in ("attempts", "outputs", "runs", "jobs", "actions", "api_keys", "members", "projects"):
            self.driver.sql(getattr(tables, name).delete())
        for table in (tables.canvases, tables.steps, tables.joins, tables.limits, tables.limit_declarations):
            self.driver.sql(table.delete())
        self.driver.move_to(0)
        self.pages.cookies.clear()


@contextmanager
def open_site(folder, database_url, *options):
    with Cluster(folder, "memory://", database_url) as cluster, Driver(database_url) as driver:
        cluster.write_app()
        store = cluster.tempus.store
        store.shift_clock(at(NOW) - store.now())
        flower = start_flower(cluster, WITH_LOGIN, *options)
        with client(f"{flower.url}/tempus") as pages, client(f"{flower.url}/tempus/api/v1") as api:
            token = pages.get("docs").cookies["_xsrf"]
            api.headers.update({"Cookie": f"_xsrf={token}", "X-XSRFToken": token})
            yield Site(cluster, flower, driver, pages, api)
