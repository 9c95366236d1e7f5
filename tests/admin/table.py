"""Every route, requests for it, and each caller's status. `$name` is one of the world's things."""

from typing import Any, NamedTuple

from celery_tempus.model.counted import encode_counted
from tests.admin.site import API

CALLERS = (
    *("reader", "reader with data", "writer", "project admin", "global admin"),
    *("project key", "operator key", "revoked key", "stranger", "nobody"),
)
# In the order of CALLERS.
OPEN = (200, 200, 200, 200, 200, 200, 200, 200, 200, 200)
MISSING = (404, 404, 404, 404, 404, 404, 404, 404, 404, 404)
PAGE = (200, 200, 200, 200, 200, 401, 401, 401, 200, 401)
OWN_PAGE = (200, 200, 200, 200, 200, 401, 401, 401, 404, 401)
NO_PAGE = (404, 404, 404, 404, 404, 401, 401, 401, 404, 401)
NEW_FORM = (403, 403, 200, 200, 200, 401, 401, 401, 403, 401)
OWN_FORM = (403, 403, 200, 200, 200, 401, 401, 401, 404, 401)
LIST = (200, 200, 200, 200, 200, 200, 200, 401, 200, 401)
READ = (200, 200, 200, 200, 200, 200, 200, 401, 404, 401)
READ_DATA = (403, 200, 200, 200, 200, 200, 200, 401, 404, 401)
CHANGE = (403, 403, 200, 200, 200, 200, 200, 401, 404, 401)
WRITE = (403, 403, 200, 200, 200, 200, 200, 401, 403, 401)
OPERATE = (403, 403, 403, 403, 200, 403, 200, 401, 403, 401)
MANAGE = (403, 403, 403, 200, 200, 403, 403, 401, 404, 401)
GOVERN = (403, 403, 403, 403, 200, 403, 403, 401, 403, 401)
DELETE_IN_USE = (403, 403, 403, 403, 409, 403, 403, 401, 404, 401)
SYNC_UNPLACED = (403, 403, 422, 422, 207, 200, 207, 401, 403, 401)
HOME = (302, 302, 302, 302, 200, 401, 401, 401, 302, 401)


class Ask(NamedTuple):
    method: str
    path: str
    statuses: tuple
    body: Any = None


def page(path, statuses=PAGE):
    return Ask("GET", f"/tempus{path}", statuses)


def get(path, statuses=LIST):
    return Ask("GET", API + path, statuses)


def post(path, statuses, body=None):
    return Ask("POST", API + path, statuses, body)


def flower(path, for_admin=200, method="GET"):
    return [Ask(method, path, (403, 403, 403, 403, for_admin, 401, 401, 401, 403, 401))]


def _letters(verb):
    return [
        post(f"/dlq/{verb}", WRITE, choice)
        for choice in (
            {"ids": ["$letter"]},
            {"job": "$job"},
            {"like": "$letter"},
            {"all": True},
            {"counted": ALL_RUNS},
        )
    ]


ALL_RUNS = encode_counted(range(1, 1000))  # as if an operator had counted them
JOB = {"name": "$job", "http": "/changed"}
PAST = {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}

PAGES = {
    "": [page("/")],
    "jobs": [page("/jobs"), page("/jobs?search=invoices&state=failing")],
    "jobs/(.+)": [
        page("/jobs/$job", OWN_PAGE),
        page("/jobs/${job}x", NO_PAGE),
        page("/jobs/$linked_job", OWN_PAGE),
    ],
    "new": [page("/new", NEW_FORM)],
    "edit/(.+)": [page("/edit/$job", OWN_FORM), page("/edit/$linked_job", OWN_FORM)],
    "preview": [page("/preview?schedule=0 3 1 1 *")],
    "backfill/(.+)": [page("/backfill/$job?start=2020-01-01&end=2020-01-02", OWN_FORM)],
    "runs": [page("/runs"), page("/runs?job=$job")],
    "runs/(.+)": [page("/runs/$letter", OWN_PAGE), page("/runs/$linked_run", OWN_PAGE)],
    "dlq": [page("/dlq"), page("/dlq?job=$job"), page("/dlq?like=$letter", OWN_PAGE)],
    "dlq/(replay|discard)": [page("/dlq/discard", NEW_FORM), page("/dlq/replay?like=$letter", NEW_FORM)],
    "cancel": [page("/cancel", NEW_FORM), page("/cancel?job=$job", NEW_FORM)],
    "actions": [page("/actions"), page("/actions?job=$job")],
    "limits": [page("/limits")],
    "projects": [page("/projects")],
    "docs": [page("/docs")],
}

ROUTES = {
    "GET /status": [get("/status")],
    "GET /preview": [get("/preview?schedule=0 3 1 1 *")],
    "GET /jobs": [get("/jobs"), get("/jobs?search=invoices&limit=1"), get("/jobs?after=$job")],
    "POST /jobs": [
        post("/jobs", WRITE, JOB),
        post("/jobs?only_new=true", tuple(409 if status == 200 else status for status in WRITE), JOB),
    ],
    "GET /jobs/{name}": [
        get("/jobs/$job", READ),
        get("/jobs/$linked_job", READ),
        get("/jobs/${job}x", tuple(404 if status == 200 else status for status in READ)),
    ],
    "POST /jobs/{name}/edit": [post("/jobs/$linked_job/edit", CHANGE, {"changes": {"description": "New"}})],
    "POST /jobs/{name}/run": [
        post("/jobs/$job/run", CHANGE),
        post("/jobs/$job/run", CHANGE, {"kwargs": {"url": "/other"}}),
    ],
    "POST /jobs/{name}/pause": [post("/jobs/$job/pause", CHANGE)],
    "POST /jobs/{name}/resume": [post("/jobs/$job/resume", CHANGE)],
    "POST /jobs/{name}/backfill": [post("/jobs/$job/backfill", CHANGE, PAST)],
    "POST /jobs/{name}/delete": [post("/jobs/$job/delete", CHANGE)],
    "POST /sync": [
        post("/sync?project=$project&prune=true", WRITE, [{"name": "middle", "http": "/new", "then": []}]),
        post("/sync", SYNC_UNPLACED, [{"name": "new", "http": "/new"}]),
    ],
    "POST /reload": [post("/reload", OPERATE)],
    "GET /runs": [
        get("/runs"),
        get("/runs?job=$job"),
        get("/runs?key=cart:5"),
        get("/runs?state=failed&queue=celery"),
    ],
    "POST /runs": [post("/runs", OPERATE, {"runs": [{"task": "any", "key": "cart:5"}]})],
    "GET /run-keys/{key}": [get("/run-keys/cart:5", (404, 404, 404, 404, 200, 404, 200, 401, 404, 401))],
    "POST /run-keys/{key}/cancel": [post("/run-keys/cart:5/cancel", OPERATE)],
    "GET /runs/unfinished": [get("/runs/unfinished", WRITE), get("/runs/unfinished?job=$job", WRITE)],
    "POST /runs/cancel": [
        post("/runs/cancel", WRITE, choice)
        for choice in ({"job": "$job"}, {"all": True}, {"counted": ALL_RUNS})
    ],
    "GET /runs/{id}/logs": [
        get("/runs/$letter/logs", READ_DATA),
        get("/runs/$short/logs?attempt=1", READ_DATA),
    ],
    "GET /runs/{id}": [get("/runs/$letter", READ), get("/runs/$short", READ), get("/runs/$linked_run", READ)],
    "POST /runs/{id}/cancel": [post("/runs/$waiting/cancel", CHANGE)],
    "GET /dlq": [get("/dlq"), get("/dlq?job=$job"), get("/dlq?like=$letter", READ)],
    "GET /dlq/groups": [get("/dlq/groups"), get("/dlq/groups?job=$job")],
    "GET /dlq/count": [get("/dlq/count", WRITE), get("/dlq/count?like=$letter", WRITE)],
    "GET /actions": [get("/actions"), get("/actions?job=$job&actor=root")],
    "POST /dlq/replay": _letters("replay"),
    "POST /dlq/discard": _letters("discard"),
    "GET /limits": [get("/limits")],
    "POST /limits/{name}/set": [post("/limits/project:$project/set", GOVERN, {"concurrency": 5})],
    "POST /limits/{name}/reset": [post("/limits/project:$project/reset", GOVERN)],
    "GET /projects": [get("/projects")],
    "POST /projects": [post("/projects", GOVERN, {"name": "$project", "networks": ["10.0.0.0/8"]})],
    "POST /projects/{name}/delete": [post("/projects/$project/delete", DELETE_IN_USE)],
    "POST /projects/{name}/members": [
        post("/projects/$project/members", MANAGE, {"person": "sam", "role": "admin"})
    ],
    "POST /projects/{name}/members/remove": [
        post("/projects/$project/members/remove", MANAGE, {"person": "rita"})
    ],
    "POST /keys": [post("/keys", MANAGE, {"project": "$project"}), post("/keys", GOVERN, {"project": None})],
    "POST /keys/{id}/rotate": [post("/keys/$key/rotate", MANAGE)],
    "POST /keys/{id}/revoke": [post("/keys/$key/revoke", MANAGE)],
}

# The rest of what the server routes. Flower knows no worker or task here, hence its 404s.
HANDLERS = {
    "/tempus": [page("")],
    "/tempus/static/(.*)": [page("/static/tempus.css", OPEN)],
    "/tempus/api/v1(/.*)": [get("/openapi.json")],
    "/tempus/.*": [page("/nowhere", NO_PAGE)],
    "/": [Ask("GET", "/", HOME)],
    "/workers": flower("/workers"),
    "/worker/(.+)": flower("/worker/none", 404),
    "/task/(.+)": flower("/task/none", 404),
    "/tasks": flower("/tasks"),
    "/tasks/datatable": [*flower("/tasks/datatable", 400), *flower("/tasks/datatable", 400, "POST")],
    "/broker": flower("/broker"),
    "/api/workers": flower("/api/workers"),
    **{
        f"/api/{action}/(.+)": flower(f"/api/{action}/none", 404, "POST")
        for action in (
            *("worker/shutdown", "worker/pool/restart", "worker/pool/grow", "worker/pool/shrink"),
            *("worker/pool/autoscale", "worker/queue/add-consumer", "worker/queue/cancel-consumer"),
            *("task/apply", "task/async-apply"),
        )
    },
    "/api/tasks": flower("/api/tasks"),
    "/api/task/types": flower("/api/task/types"),
    "/api/queues/length": flower("/api/queues/length"),
    "/api/task/info/(.*)": flower("/api/task/info/none", 404),
    "/api/task/send-task/(.+)": flower("/api/task/send-task/none", 200, "POST"),
    "/api/task/result/(.+)": flower("/api/task/result/none", 503),
    "/api/task/abort/(.+)": flower("/api/task/abort/none", 503, "POST"),
    "/api/task/timeout/(.+)": flower("/api/task/timeout/none?workername=none", 404, "POST"),
    "/api/task/rate-limit/(.+)": flower("/api/task/rate-limit/none?workername=none&ratelimit=1", 404, "POST"),
    "/api/task/revoke/(.+)": flower("/api/task/revoke/none", 200, "POST"),
    "/metrics": flower("/metrics"),
    "/healthcheck": [Ask("GET", "/healthcheck", OPEN)],
    "/static/(.*)": [Ask("GET", "/static/js/flower.js", OPEN)],
    "/login/?": [Ask("GET", "/login", MISSING)],
    "/logout": [Ask("GET", "/logout", OPEN)],
    ".*": [Ask("GET", "/nowhere", MISSING)],
}

TABLE = {**{f"/tempus/{pattern}": asks for pattern, asks in PAGES.items()}, **ROUTES, **HANDLERS}
