"""One app under stock beat and under ours. The manual lists each way in which its tasks can tell."""

import json
import re
from collections import Counter
from datetime import datetime
from pathlib import Path

from celery_tempus.engine.cluster import queues
from tests.parity.shop import APP
from tests.support.waiting import wait_for

PAGE = Path(__file__).parents[2] / "docs" / "beat-schedule.md"
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
LAST_TO_ARRIVE = {"entry retried#1", "call retried#1", "call pickle retried#1", "call countdown#0"}
LAST_TO_ARRIVE |= {"entry countdown#0", "entry callback#0", "call callback#0", "relative#0", "month end#0"}
LAST_TO_ARRIVE |= {"entry queue#0", "call queue#0", "routed#0"}
# The cases to which the manual confines a difference.
ONLY_IN = {
    "argsrepr": "types",
    "kwargsrepr": "types",
    "compression": "compression",
    "expires": "expire_seconds",
    "properties.expire_seconds": "expire_seconds",
    "properties.expiration": "expire|routed#",
}


def run(cluster, scheduler, has_tempus):
    """Return how often each case ran, and what it received."""
    cluster.write_app(APP, tempus=False)
    env = {"WITH_TEMPUS": "1"} if has_tempus else {}
    worker = cluster.worker(pool="solo", env=env)
    if has_tempus:
        wait_for(
            lambda: cluster.tempus.store.read(queues.tracking).covers("reports"), "the worker to register"
        )
    beat = cluster.beat(scheduler=scheduler, env=env)
    beat.wait_until(
        lambda: {each["case"] for each in cluster.ledger("received")} >= LAST_TO_ARRIVE, "every case"
    )
    ticks = len(cluster.ledger("tick"))
    wait_for(lambda: len(cluster.ledger("tick")) > ticks + 6, "time for a case to repeat")
    entries = cluster.ledger("received")
    fields = {entry["case"]: comparable(entry) for entry in entries}
    for process in (beat, worker):
        process.kill()
    return Counter(entry["case"] for entry in entries), fields


def comparable(entry):
    """Flatten a request. Ids, processes and clock readings are replaced by what they stand for."""
    request = entry["request"]
    text = json.dumps(request).replace(
        entry["task_id"], "<chosen>" if "chosen" in entry["task_id"] else "<own>"
    )
    text = re.sub(r"gen\d+@", "beat@", text.replace(f"gen{entry['pid']}@", "worker@"))
    request = json.loads(UUID.sub("<another>", text))
    for name in ("eta", "expires"):
        if request[name]:
            moment = datetime.fromisoformat(request[name]).timestamp()
            is_near = abs(moment - entry["time"]) < 86_400
            request[name] = f"in {round((moment - entry['time']) / 300) * 5} minutes" if is_near else moment
    if "expiration" in request["properties"]:
        request["properties"]["expiration"] = "some"
    flat = {"arguments": entry["call"]}
    for name, value in request.items():
        if name in ("headers", "properties", "delivery_info"):
            flat.update({f"{name}.{key}": item for key, item in (value or {}).items()})
        else:
            flat[name] = value
    return flat


def differences(stock, ours):
    """Return the cases in which each field differs, with both values."""
    found = {}
    for case, fields in stock.items():
        for name in fields.keys() | ours[case].keys():
            if fields.get(name) != ours[case].get(name):
                found.setdefault(name, {})[case] = (fields.get(name), ours[case].get(name))
    return found


def listed_in_the_manual(worker):
    """Return the request's fields that the page's table names for this kind of worker."""
    section = (
        PAGE.read_text(encoding="utf-8").partition("## What a task sees differently")[2].partition("\n## ")[0]
    )
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `")]
    return {
        name
        for fields, where in rows
        if where.strip() in (worker, "any")
        for name in re.findall("`(.+?)`", fields)
    }


def test_tasks_run_as_often_and_receive_the_same_but_for_what_the_manual_lists(make_cluster):
    counts, stock = run(make_cluster(), None, has_tempus=False)
    assert [case for case, count in counts.items() if count != 1] == []
    assert {"month end#0", "tenant c#0", "call pickle#0"} <= counts.keys()
    assert not {"never#0", "not yet#0", "declined#0"} & counts.keys()

    for worker in ("without Tempus", "with Tempus"):
        our_counts, ours = run(make_cluster(), "celery_tempus.Scheduler", worker == "with Tempus")
        assert our_counts == counts
        found = differences(stock, ours)
        listed = listed_in_the_manual(worker)
        if "celery_beat_task" in stock["entry plain#0"]:  # Celery has sent it since 5.7
            listed -= {"celery_beat_task", "headers.celery_beat_task"}
        assert {name: cases for name, cases in found.items() if name not in listed} == {}
        assert found.keys() == listed
        for name in found.keys() & ONLY_IN.keys():
            assert [case for case in found[name] if not re.search(ONLY_IN[name], case)] == [], name
