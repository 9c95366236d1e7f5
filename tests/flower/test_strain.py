"""Flower under a database that does not answer, and under a page that is reloaded all day."""

from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.flower.site import client, ok, open_site
from tests.support.waiting import wait_for


def test_a_frozen_or_stopped_database_does_not_block_flowers_own_pages(
    private_server, tmp_path, cleanup, show_logs
):
    database = private_server("postgresql")
    site = cleanup.enter_context(open_site(tmp_path, database.new_database()))
    show_logs(site.cluster.processes)
    flower = cleanup.enter_context(client(site.flower.url))
    site.driver.save("pay")

    def flower_answers():
        for path in ("", "tasks", "healthcheck", "api/tasks", "tempus/static/tempus.css"):
            ok(flower.get(path))

    flower_answers()
    with ThreadPoolExecutor(12) as readers:
        database.freeze()
        try:
            stuck = [readers.submit(site.pages.get, "jobs") for _ in range(12)]
            flower_answers()
            assert not any(reply.done() for reply in stuck)
        finally:
            database.thaw()

    database.stop()
    flower_answers()
    assert "The database is not answering" in ok(site.pages.get("jobs"), 503)
    assert ok(site.api.post("jobs/pay/run"), 503)["error"]
    database.start()
    wait_for(lambda: site.pages.get("jobs/pay").status_code == 200, "the tab to recover")
    assert "Traceback" not in site.flower.process.log


def test_answers_are_paged_and_memory_levels_off(site):
    """The fault of https://github.com/mher/flower/issues/770."""
    site.driver.save("pay", every=60)
    site.run("pay", "x" * 1000)
    table = site.driver.store.tables.runs
    row = dict(site.driver.store.read(lambda tx: tx.first(table.select()))._mapping)
    del row["seq"]
    copies = [{**row, "id": f"{number:08}"} for number in range(10_000)]
    site.driver.store.write(lambda tx: tx.insert(table, copies))

    def memory_after_reloads():
        for _ in range(20):
            assert all(len(site.page(path)) < 100_000 for path in ("", "/runs", "/jobs/pay"))
        return psutil.Process(site.flower.process.pid).memory_info().rss

    warm = memory_after_reloads()
    assert memory_after_reloads() - warm < 5 * 2**20
    assert len(site.get("runs")["items"]) == 50
