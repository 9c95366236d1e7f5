import json
import shutil

from tests.deployment.asking import ROOT, fetch
from tests.support.ports import HOST, Port
from tests.support.waiting import wait_for


def test_an_order_and_its_run_are_committed_together(cluster, cleanup):
    shutil.copy(ROOT / "examples/fastapi_service/orders.py", cluster.folder)
    env = {"BROKER_URL": cluster.broker_url, "DATABASE_URL": cluster.database_url}
    port = Port()
    cleanup.callback(port.release)
    api = cluster.spawn("api", "-m", "uvicorn", "orders:api", "--host", HOST, "--port", port.number, env=env)
    api.wait_for_log("Uvicorn running")

    def order(amount, query=""):
        body = json.dumps({"amount": amount})
        status, text = fetch(
            port.number, f"/orders{query}", "POST", body, {"Content-Type": "application/json"}
        )
        return status, json.loads(text)

    assert order(5000)[0] == 402
    assert cluster.tempus.runs.list() == []
    assert fetch(port.number, "/orders/1")[0] == 404

    status, placed = order(20)
    assert status == 201
    cluster.beat(app="orders", scheduler=None, env=env)
    cluster.worker(app="orders", concurrency=1, env=env)
    wait_for(lambda: "confirmed" in fetch(port.number, f"/orders/{placed['id']}")[1], "the confirmation")
    assert [run.id for run in cluster.wait_for_runs(state="succeeded") if not run.job] == [placed["run"]]
    assert (placed["status"], order(30, "?wait=60")[1]["status"]) == ("placed", "confirmed")
