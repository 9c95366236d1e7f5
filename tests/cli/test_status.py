from datetime import timedelta

from celery_tempus.admin import Admin
from celery_tempus.context import Context
from celery_tempus.engine.cluster import replicas
from celery_tempus.model.access import Access, Grant

BEAT = replicas.Identity("id", "host:1", "driven")


def check_in(driver, is_serving):
    driver.store.write(replicas.join, BEAT, {})
    driver.store.shift_clock(timedelta(seconds=2))
    driver.store.autocommit(lambda tx: replicas.check_in(tx, BEAT, tx.now if is_serving else None, 0))


def test_a_beat_that_cannot_send_is_not_healthy(cli, driver):
    check_in(driver, is_serving=True)
    assert cli("status").stdout.startswith("Healthy")
    check_in(driver, is_serving=False)
    assert "broker is probably down" in cli("status", 1).stdout


def test_dead_letters_are_counted_in_the_verdict(cli, driver):
    driver.submit(driver.app.signature("work"))
    driver.work(RuntimeError("no"))
    check_in(driver, is_serving=True)
    assert cli("status").stdout.startswith("Healthy, but nobody has handled 1 dead letter")


def test_a_project_hears_of_its_own_waiting_runs_only(driver):
    driver.save("bank/job")
    driver.jobs.run("bank/job")
    driver.dispatch()
    driver.store.shift_clock(timedelta(minutes=2))
    check_in(driver, is_serving=True)

    def problems(project):
        admin = Admin(Context.of(driver.app), Access(projects={project: Grant("reader")}))
        return [problem.kind for problem in admin.overview.status().problems]

    assert (problems("bank"), problems("shop")) == (["runs_unclaimed"], [])
