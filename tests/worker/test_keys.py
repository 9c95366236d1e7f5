from tests.support.waiting import wait_for


def test_a_keys_next_run_starts_only_after_the_running_one(shop):
    tempus = shop.cluster.tempus

    def submit(step):
        return tempus.submit(shop.tasks.plain.s(step), key="one at a time", max_wait="1m")

    first = submit("hold")
    shop.started(first)
    replaced, last = submit("ok"), submit("ok")
    wait_for(lambda: tempus.runs.get(last.id).waiting_for == "overlap", "beat to find it in line")
    shop.finish(first)

    assert last.wait(30) == "done"
    assert shop.notes("start", replaced) == []
    assert shop.notes("released", first)[0]["time"] <= shop.notes("start", last)[0]["time"]
