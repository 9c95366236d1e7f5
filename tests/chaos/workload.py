"""The storm's jobs, and the app that runs them."""

from tests.chaos import workflows
from tests.chaos.records import LIMITED_AT_ONCE, LIMITED_STARTS, LIMITED_WINDOW, Rule

GRACE = 2
LEASE = 10
SETTINGS = {"tempus_grace": GRACE, "tempus_worker_lease": LEASE, "worker_prefetch_multiplier": 2}
SIDE_QUEUE = "side"  # only one worker consumes it, so one fault is enough to build a backlog
RARE_QUEUE = "rare"  # it has one exclusive job, so it stays empty if that job's message vanishes
QUEUES = ("celery", SIDE_QUEUE, RARE_QUEUE)

# Each job's rule, and what its definition adds to that.
JOBS = {
    "every": (Rule(1, "allow", "all"), {}),
    "side": (Rule(1, "allow", "latest"), {"queue": SIDE_QUEUE}),
    "lonely": (Rule(2, "skip", "latest"), {"queue": RARE_QUEUE}),
    "punctual": (Rule(2, "skip", "none"), {}),
    "slow": (Rule(2, "skip", "latest"), {"kwargs": {"seconds": 3}}),
    "queued": (Rule(3, "queue", "all"), {"kwargs": {"seconds": 0.3}}),
    "crowded": (Rule(1, "queue", "none", limit=2), {"kwargs": {"seconds": 1.2}}),
    "replaced": (Rule(3, "replace", "latest"), {"kwargs": {"seconds": 3.5}}),
    "flaky": (Rule(4, "skip", "latest", attempts=3), {"kwargs": {"seconds": 0.3, "failures": 1}}),
    "doomed": (Rule(6, "allow", "none", attempts=2, on_failure="linked"), {"kwargs": {"failures": 2}}),
    "parent": (Rule(4, "allow", "all", on_success="linked"), {"kwargs": {"seconds": 0.5}}),
    "linked": (Rule(None, "queue"), {}),
    "limited": (Rule(1, "skip", "latest", is_limited=True), {"kwargs": {"seconds": 0.2}}),
    "limited_side": (
        Rule(2, "skip", "latest", attempts=2, is_limited=True),
        {"queue": SIDE_QUEUE, "kwargs": {"seconds": 0.4, "failures": 1}},
    ),
    "acked_late": (Rule(3, "skip", attempts=3), {"task": "work_acked_late", "kwargs": {"seconds": 2}}),
}
DECLARED = "declared"  # by a decorator, so that every restart of a beat reconciles it
RULES = {name: rule for name, (rule, _) in JOBS.items()} | {DECLARED: Rule(2, "allow", "all")}


def definition(name, version=0):
    rule, extra = JOBS[name]
    job = {"name": name, "task": "work", "overlap": rule.overlap, "catch_up": rule.catch_up, **extra}
    job.update(catch_up_limit=rule.limit, kwargs={**extra.get("kwargs", {}), "version": version})
    if rule.period and rule.period % 2:
        job.update(schedule={"every": rule.period}, starts_at="2020-01-01T00:00:00Z")
    elif rule.period:
        job.update(schedule=f"*/{rule.period} * * * * *")
    if rule.attempts > 1 and job["task"] == "work":
        job["retry"] = {"attempts": rule.attempts, "delay": 0.3}
    if rule.is_limited:
        rate = f"{LIMITED_STARTS}/{LIMITED_WINDOW}s"
        job["limits"] = {"name": "scarce", "concurrency": LIMITED_AT_ONCE, "rate": rate}
    links = {"success": rule.on_success, "failure": rule.on_failure}
    job["then"] = [{"job": target, "on": on} for on, target in links.items() if target]
    return job


APP = """
import base64, uuid
from kombu import Producer
from kombu.utils.encoding import ensure_bytes

def body(seconds, failures, version):
    request, run, token = current_task.request, current_run(), uuid.uuid4().hex
    attempt = run.attempt if run else request.retries + 1
    note(
        "start", token=token, attempt=attempt, version=version, worker=request.hostname,
        claim=run and dict(job=run.job, trigger=run.trigger, instant=run.planned_at.timestamp()),
        is_redelivered=bool(request.delivery_info.get("redelivered")),
    )
    outcome = "stopped"
    try:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
            note("alive", token=token)  # so that a body which is killed still shows how long it ran
        outcome = "raised" if attempt <= failures else "returned"
    finally:
        note("end", token=token, outcome=outcome)
    if outcome == "raised":
        raise RuntimeError("on purpose")

@app.task(name="work")
def work(seconds=0.05, failures=0, version=0):
    body(seconds, failures, version)

@app.task(name="work_acked_late", acks_late=True, reject_on_worker_lost=True)
def work_acked_late(seconds=0.05, failures=0, version=0):
    body(seconds, failures, version)
"""
APP += workflows.APP

WITH_TEMPUS = """
scheduled("*/2 * * * * *", name="declared", overlap="allow", catch_up="all")(work)

def keep_a_copy(producer, body, priority, content_type, encoding, headers, properties, key, *rest, **more):
    if "task" in headers:
        options = dict(content_type=content_type, content_encoding=encoding, headers=headers, routing_key=key)
        note("message", body=base64.b64encode(ensure_bytes(body)).decode(), options=options)
    return publish(producer, body, priority, content_type, encoding, headers, properties, key, *rest, **more)

publish, Producer._publish = Producer._publish, keep_a_copy  # the last step before the broker
"""

WITHOUT_TEMPUS = """
current_run = lambda: None
"""

WITHOUT_SEALING = """
from celery_tempus.broker import sealing

sealing.seal = lambda body, options: (body, options)
"""

WITHOUT_CLAIM = """
from celery_tempus.engine.runs import claims, runs

real_claim = claims.claim
claims.claim = lambda tx, it, lost: real_claim(tx, it, lost) or runs.find(tx, it.header.run_id)
"""


def write_apps(cluster, without):
    """The app, and the same tasks as the workers that cannot claim them have them."""
    sabotage = {"claim": WITHOUT_CLAIM, "sealing": WITHOUT_SEALING}.get(without, "")
    cluster.write_app(APP + WITH_TEMPUS + sabotage, **SETTINGS)
    for name, has_control in (("plain", True), ("silent", False)):
        control = {"worker_enable_remote_control": has_control}
        cluster.write_app(APP + WITHOUT_TEMPUS, name, tempus=False, **SETTINGS, **control)
    for name, file in (("other_store", "other.sqlite3"), ("no_store", "no-such-folder/store.sqlite3")):
        cluster.write_app(APP, name, **SETTINGS, tempus_database_url=f"sqlite:///{cluster.folder / file}")
