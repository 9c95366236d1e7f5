"""Each page of the console in a real Flower, with 100,000 jobs and two million runs.

A page is asked for once to compile its template, and then timed five times. Its figure is their median.
"""

import time
from base64 import b64encode
from contextlib import closing
from datetime import timedelta
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlencode

from benchmarks.filling import PROJECTS, RARE_QUEUE, RARE_STATE, fill, job_name
from benchmarks.subjects import python_with_extras
from celery_tempus.engine.access import projects
from celery_tempus.model.access import Grant
from celery_tempus.model.project import Project
from tests.support.ports import HOST, Port

ADMIN, MEMBER = "admin", "member"
TRIES = 5


def run(bench):
    for name in bench.subjects("tempus-postgresql", "tempus-sqlite"):
        with bench.cell(name, timeout=300) as record, bench.cluster(name.removeprefix("tempus-")) as cluster:
            cluster.write_app()
            runs = bench.size(2_000_000, least=2000)
            fill(cluster.tempus, cluster.database_url, runs // 20, runs)
            cluster.tempus.store.write(_add_people)
            measure(bench, cluster, runs, record)
            record(runs=runs, jobs=runs // 20)


def measure(bench, cluster, runs, record):
    port = Port()
    bench.callback(port.release)
    options = (f"--address={HOST}", f"--port={port.number}", f"--basic_auth={ADMIN}:x,{MEMBER}:x")
    python = python_with_extras()
    flower = cluster.spawn("flower", "-m", "celery", "-A", "shop", "flower", *options, python=python)
    flower.wait_until(port.is_listening, "Flower to listen")
    for page, paths in _pages(cluster.tempus, runs).items():
        times = {
            (person, path): median([_time(port, person, path) for _ in range(TRIES + 1)][1:])
            for person in (ADMIN, MEMBER)
            for path in paths
        }
        for (person, path), ms in times.items():
            print(f"      {ms:7.1f} ms  {person:6}  /tempus/{path}")
        record(**{f"{page}_ms": max(times.values())})


def _add_people(tx):
    for number in range(PROJECTS):
        projects.save(tx, Project(name=f"p{number}"), only_new=True)
    projects.set_member(tx, projects.EVERYWHERE, ADMIN, Grant("admin"))
    projects.set_member(tx, "p1", MEMBER, Grant("writer"))


def _pages(tempus, runs):
    frequent, rare = job_name(1), job_name(1 + PROJECTS)
    [letter] = tempus.runs.list(job=frequent, state="failed", limit=1) or tempus.runs.list(job=rare, limit=1)
    long_ago = tempus.store.now() - tempus.store.settings.keep_runs
    old = {"since": long_ago.isoformat(), "until": (long_ago + timedelta(hours=1)).isoformat()}

    def filtered(page, *queries):
        return [page, *(f"{page}?{urlencode(query, doseq=True)}" for query in queries)]

    standings = ({"state": state} for state in ("active", "paused", "failing", "broken"))
    return {
        "jobs": filtered(
            "jobs", {"search": "nothing"}, {"search": "job99"}, {"after": "p1/job9"}, *standings
        ),
        "job": [f"jobs/{frequent}", f"jobs/{rare}"],
        "form": ["new", f"edit/{rare}"],
        "runs": filtered(
            "runs",
            *({"queue": RARE_QUEUE}, {"state": RARE_STATE}, {"state": ["failed", "lost", "timeout"]}),
            *(old, {"after": runs // 100}, {"job": frequent}, {"job": rare}, {"job": frequent, **old}),
            {"job": frequent, "state": "lost"},
            *({"job": "no.such.task"}, {"trigger": "backfill"}, {"by": "planned", **old}),
            {"job": frequent, "queue": RARE_QUEUE},
            {"job": rare, "state": "succeeded"},
            {"state": "succeeded", "queue": RARE_QUEUE},
            {"state": "succeeded", **old},
        ),
        "run": [f"runs/{letter.id}"],
        "dead_letters": filtered(
            "dlq", {"job": frequent}, {"like": letter.id}, {"search": "error: 2"}, {"after": runs // 100}
        ),
        "projects": ["projects"],
        "docs": ["docs"],
        "overview": [""],
    }


def _time(port, person, path):
    login = {"Authorization": f"Basic {b64encode(f'{person}:x'.encode()).decode()}"}
    with closing(HTTPConnection(HOST, port.number, timeout=60)) as connection:
        started = time.perf_counter()
        connection.request("GET", f"/tempus/{path}", headers=login)
        response = connection.getresponse()
        response.read()
        if response.status != 200:
            raise RuntimeError(f"/tempus/{path} answered {person} with {response.status}.")
        return (time.perf_counter() - started) * 1000
