"""Progress and logs in the store."""

from datetime import timedelta

from celery_tempus.engine.runs import outputs, pruning
from celery_tempus.model.log_lines import LogTail
from celery_tempus.model.progress import Progress
from tests.support.outputs import report


def test_a_slow_write_undoes_no_later_one_and_a_lost_run_keeps_it(driver):
    run_id = driver.submit(driver.app.signature("work")).id
    driver.start()
    report(driver, run_id, ["", "çok 🐍"], Progress(2.5, 10, "🐍"), version=2)
    report(driver, run_id, ["old"], Progress(1), version=1)
    driver.move_to(600)
    assert driver.rescue()
    [run] = driver.history()
    assert (run.state, run.progress) == ("lost", Progress(2.5, 10, "🐍"))
    assert driver.runs.logs(run_id) == ["", "çok 🐍"]

    driver.sql("UPDATE tempus_outputs SET progress_json = '[null, 1, 2]'")
    assert driver.runs.get(run_id).progress is None


def test_they_are_pruned_with_their_run(driver):
    old = driver.submit(driver.app.signature("work")).id
    driver.work()
    driver.move_to(1000)
    young = driver.submit(driver.app.signature("work")).id
    driver.store.write(
        outputs.save, [outputs.Output(id, 1, 1, None, LogTail(("a",), 1)) for id in (old, young)]
    )
    driver.store.write(pruning.prune_runs, timedelta(seconds=500), 0)
    assert driver.store.read(lambda tx: tx.column(tx.tables.outputs.select())) == [young]
