"""Keys and bulk submits together with limits, as an application's own tests see them."""

from datetime import timedelta

from celery_tempus import Limit, TempusTask


def test_a_list_is_limited_by_each_items_own_arguments(app, tempus, sandbox):
    @app.task(base=TempusTask, shared=False, limits=[Limit("api", per="partner", rate="1/m")])
    def sync(partner): ...

    began = sandbox.now
    tempus.submit_many(sync.s(partner) for partner in "aab")
    started = [
        (run.args[0], (run.started_at - began) // timedelta(minutes=1)) for run in sandbox.advance("2m")
    ]
    assert sorted(started) == [("a", 0), ("a", 1), ("b", 0)]


def test_a_busy_key_keeps_its_place_in_a_limits_line(app, tempus, sandbox):
    @app.task(base=TempusTask, shared=False, limits=[Limit("api", rate="1/m")])
    def sync(name): ...

    ran = []
    for _ in range(30):
        tempus.submit(sync.s("keyed"), after="5s", max_wait="15s", key="k")
        tempus.submit(sync.s("other"))
        ran += [run.args[0] for run in sandbox.advance("10s") if run.state == "succeeded"]
    assert ran.index("keyed") == 2
