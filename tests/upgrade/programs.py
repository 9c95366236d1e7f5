"""Programs that follow the manual of 0.1.0. Both releases run them."""

APP = """
    import celery_tempus

    note("imported", code=celery_tempus.__file__)

    def start():
        note("start", attempt=current_task.request.retries + 1)

    @app.task
    def work(*args, **kwargs):
        start()
        return [args, kwargs]

    @app.task(base=TempusTask)
    def called():
        start()

    @app.task(base=TempusTask, retry_policy=Retry(delays=["1h"]))
    def hold():
        start()
        wait_until_released("hold")

    @app.task(base=TempusTask, retry_policy=Retry(delays=["1h"]))
    def flaky(order):
        start()
        if current_run().attempt == 1:
            raise ConnectionError("Ağ yok")
        return order

    @app.task(base=TempusTask, retry_policy=Retry(attempts=1))
    def broken(order):
        start()
        if current_run().trigger != "replay":
            raise ValueError(f"no order {order}")
        return order

    @scheduled(Every(days=30), name="declared", retry=Retry(attempts=3), timeout="10m")
    @app.task
    def declared():
        start()
"""

COMMAND = """
    import dataclasses, datetime, decimal, json, pathlib, time
    from click.testing import CliRunner
    from celery_tempus.cli.main import tempus as command
    from shop import *

    def cli(line):
        result = CliRunner().invoke(command, ["-A", "shop", *line.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout
"""

# Prints the ids of the runs that it leaves in flight, and a project's key.
FILL = (
    COMMAND
    + """
    from celery_tempus.store import queues  # this runs under the first release

    def reach(handle, state, attempt=1):
        while ((run := tempus.runs.get(handle.id)).state, run.attempt) != (state, attempt):
            time.sleep(0.05)
        return run.id

    cli("admins add ana")
    cli("projects add billing --base-url http://127.0.0.1:1 --env BILLING_TOKEN")
    cli("projects grant billing deniz reader")
    key = cli("keys add --project billing").strip()
    pathlib.Path("team.yaml").write_text("jobs: [{name: billing/invoices, http: /invoices, paused: true}]")
    cli("sync team.yaml")
    tempus.jobs.save_many([
        {"name": "paused", "task": "shop.work", "schedule": {"every": 60}, "then": ["linked"]},
        {"name": "linked", "task": "shop.work", "kwargs": {"şehir": "İzmir"}, "max_failures": 2},
        {"name": "yearly", "task": "shop.work", "schedule": "0 3 29 2 *", "timezone": "Europe/Istanbul"},
        {"name": "stalled", "task": "shop.work", "queue": "idle"},
    ])
    tempus.jobs.pause("paused", "Until the audit is over.")
    tempus.store.step(queues.note_consumers, ["idle"])  # as if its worker had just been stopped
    rich = [datetime.datetime(2030, 1, 2, tzinfo=datetime.timezone.utc), decimal.Decimal("1.10"), "ş"]
    runs = {
        "succeeded": reach(tempus.submit(work.s(*rich)), "succeeded"),
        "dead": reach(broken.delay(7), "failed"),
        "retrying": reach(flaky.delay(8), "pending", attempt=2),
        "running": reach(hold.delay(), "running"),
        "pending": tempus.submit(work.s(*rich), after="1h", key="reminder").id,
        "queued job": reach(tempus.jobs.run("stalled"), "queued"),
        "queued one-shot": reach(tempus.submit(work.s(*rich).set(queue="idle")), "queued"),
        "queued call": reach(flaky.apply_async([9], queue="idle"), "queued"),
        "sent": reach(tempus.submit(work.s().set(queue="unknown")), "sent"),
    }
    while tempus.jobs.get("declared") is None:
        time.sleep(0.05)
    cli("export jobs.yaml")
    cli("dlq export letters.jsonl")
    print(json.dumps({"runs": runs, "key": key}))
"""
)

# Prints all that is stored, as a user reads it.
READ = (
    COMMAND
    + """
    jobs = {job.name: {name: getattr(job, name) for name in type(job).model_fields} for job in tempus.jobs}
    stored = {
        "jobs": jobs,
        "runs": {run.id: dataclasses.asdict(tempus.runs.get(run.id)) for run in tempus.runs.list()},
        "dead letters": [run.id for run in tempus.dlq.list()],
        **{kind: json.loads(cli(f"{kind} list --json")) for kind in ("projects", "keys", "admins")},
    }
    print(json.dumps(stored, default=lambda value: getattr(value, "to_data", value.__repr__)()))
"""
)

# Several at each instant, so that every worker gets some.
TICKS = ("tick a", "tick b", "tick c")
START_TICKING = f"""
    from shop import tempus

    tick = dict(task="shop.work", schedule=dict(every=1), overlap="allow", catch_up="all")
    tempus.jobs.save_many([dict(tick, name=name) for name in {TICKS}])
"""

CALL = "from shop import called; print(*(called.delay().id for _ in range(4)))"
