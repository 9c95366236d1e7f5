"""What a real worker logs and tells Flower about a run that has secrets."""

import json

TASKS = """
@app.task(name="login", base=TempusTask, retry_policy=Retry(attempts=2, delay=0.05))
def login(api_token, fails):
    if fails:
        raise ValueError(f"refused Authorization: Bearer {api_token}")
    return {"access_token": api_token, "length": len(api_token)}
"""
CALLS = "from shop import login; [login.delay(api_token='hunter2', fails=fails) for fails in (False, True)]"


def test_no_event_and_no_log_line_shows_a_secret(make_cluster):
    cluster = make_cluster(database="postgresql")
    cluster.write_app(TASKS, worker_send_task_events=True, task_send_sent_event=True)
    worker = cluster.worker()
    cluster.beat()
    events = []
    with cluster.app.connection() as connection:
        receiver = cluster.app.events.Receiver(connection, handlers={"*": events.append})
        heard = receiver.itercapture(limit=30, timeout=30)
        next(event for event in heard if events)  # a heartbeat shows that the subscription is in place
        cluster.python(CALLS)
        for _ in heard:
            if {"task-succeeded", "task-retried", "task-failed"} <= {event["type"] for event in events}:
                break
        heard.close()
    worker.wait_for_log("raised unexpected")
    for told in (json.dumps(events), worker.log):
        assert "hunter2" not in told
        assert "'length': 7" in told
        assert "Bearer ***" in told
    assert {event["type"] for event in events if "api_token" in event.get("kwargs", "")} == {
        "task-sent",
        "task-received",
    }
