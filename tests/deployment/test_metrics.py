import re
from datetime import timedelta

import pytest

from celery_tempus.engine.cluster import alerts, leader
from celery_tempus.model.alert import Alert
from celery_tempus.monitoring import metrics
from celery_tempus.worker.histogram_counts import HistogramCounts
from tests.deployment.asking import ROOT, program, run, samples
from tests.support.driver import at

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setattr(metrics, "_FRESH_FOR", 0)


def scraper(driver, replica="me"):
    page = metrics.Metrics(driver.store, replica).page
    return lambda: samples(page()[1])


def successes(seen):
    return {key[1]: n for key, n in seen.items() if key[0] == "tempus_runs_total" and key[2] == "succeeded"}


def test_the_numbers_tell_what_happened(make_driver):
    driver = make_driver()
    odd = 'the "café" \\ report'
    for name in (odd, "broken", "stuck"):
        driver.save(name)
    driver.jobs.run(odd)
    claimant = driver.start()
    driver.move_to(7)
    driver.finish(claimant)
    driver.jobs.run("broken")
    driver.work(ValueError("no"))
    driver.jobs.run("stuck")
    driver.dispatch()
    driver.save("late", every=13)
    driver.move_to(50)
    driver.store.write(leader.take, "me")
    driver.store.write(alerts.raise_new, [Alert("no_worker", "celery", "None.", at(50))])
    expected = {
        "tempus_up": 1,
        "tempus_leader": 1,
        "tempus_jobs": 4,
        "tempus_lateness_seconds": 30,
        "tempus_dead_letters": 1,
        ("tempus_runs_total", odd, "succeeded"): 1,
        ("tempus_runs_total", "broken", "failed"): 1,
        ("tempus_runs_total", "broken", "succeeded"): 0,
        ("tempus_run_seconds_total", odd): 7,
        ("tempus_last_success_timestamp_seconds", odd): at(7).timestamp(),
        ("tempus_last_success_timestamp_seconds", "broken"): None,
        ("tempus_failures_in_row", "broken"): 1,
        ("tempus_unfinished_runs", "queued"): 1,
        ("tempus_oldest_waiting_run_seconds", "queued"): 43,
        ("tempus_open_alerts", "no_worker"): 1,
        ("tempus_open_alerts", "runs_late"): 0,
    }
    seen = scraper(driver)()
    assert {key: seen.get(key) for key in expected} == expected

    driver.sql("DELETE FROM tempus_runs")
    other = scraper(driver, "another")()
    assert (other["tempus_leader"], other["tempus_has_leader"]) == (0, 1)
    assert successes(other) == successes(seen)


def test_no_counter_falls_when_jobs_come_and_go(make_driver):
    driver = make_driver(metrics_jobs=2)
    scrape = scraper(driver)
    for second, name in enumerate(["z", "y", "c", "b", "(other)"]):
        driver.move_to(second)
        driver.save(name)

    def run_all():
        for job in driver.jobs.list():
            driver.jobs.run(job.name)
        driver.work()
        return successes(scrape())

    assert run_all() == {"z": 1, "y": 1, "(other)": 0}
    assert run_all() == {"z": 2, "y": 2, "(other)": 3}
    driver.jobs.delete("b")
    driver.jobs.delete("z")
    assert successes(scrape()) == {"y": 2, "c": 2, "(other)": 3}
    driver.save("a")
    assert run_all() == {"y": 3, "c": 3, "(other)": 5}
    assert successes(scraper(driver)()) == {"y": 3, "c": 3, "(other)": 0}


@on_sqlite
def test_a_late_outcome_does_not_lower_the_lost_count(make_driver):
    driver = make_driver()
    scrape = scraper(driver)
    driver.save()
    driver.jobs.run("job")
    claimant = driver.start()
    driver.move_to(600)
    assert driver.rescue()
    assert scrape()["tempus_runs_total", "job", "lost"] == 1
    driver.finish(claimant)
    seen = scrape()
    assert [seen["tempus_runs_total", "job", state] for state in ("lost", "succeeded")] == [1, 1]


@on_sqlite
def test_more_jobs_make_no_more_series_and_scrapes_share_a_reading(make_driver, monkeypatch):
    driver = make_driver(metrics_jobs=20)
    scrape = scraper(driver)
    driver.jobs.save_many([{"name": f"m{number}", "task": "work"} for number in range(21)])
    before = scrape()
    driver.move_to(1)
    driver.jobs.save_many([{"name": f"a{number}", "task": "work"} for number in range(1000)])
    monkeypatch.setattr(metrics, "_FRESH_FOR", 600)
    after = scrape()
    assert (after.keys(), after["tempus_jobs"]) == (before.keys(), 1021)
    driver.save("one more")
    assert scrape() == after


@on_sqlite
def test_the_page_the_rules_and_the_manual_agree(make_driver):
    driver, promtool, rules = make_driver(), program("promtool"), ROOT / "beat/alerts.yml"
    driver.save(every=1)
    driver.tick(1)
    _, text = metrics.Metrics(driver.store, "me").page()
    run(promtool, "check", "metrics", input=text)
    run(promtool, "check", "rules", rules)
    run(promtool, "test", "rules", ROOT / "tests/deployment/alert_cases.yml")
    served = set(re.findall(r"^# TYPE (tempus_\w+)", text, re.MULTILINE))
    assert set(re.findall(r"tempus_\w+", rules.read_text())) <= served
    assert set(re.findall(r"^\| `(tempus_\w+)", (ROOT / "docs/metrics.md").read_text(), re.M)) == served


def test_the_histograms_add_up_what_all_workers_have_counted(make_driver):
    driver = make_driver(metrics_jobs=1)
    for second, (task, seconds) in enumerate([("old", 1), ("old", 1), ("old", 10**6), ("b", 2), ("c", -1)]):
        driver.move_to(second)
        worker = HistogramCounts(driver.store)
        worker.count("duration", task, timedelta(seconds=seconds))
        worker.write()
        worker.write(at_once=True)
    seen, name = scraper(driver)(), "tempus_run_duration_seconds"
    assert [seen[f"{name}_bucket", bound, "old"] for bound in ("0.5", "1.0", "14400.0", "+Inf")] == [
        0,
        2,
        2,
        3,
    ]
    assert (seen[f"{name}_sum", "old"], seen[f"{name}_count", "old"]) == (10**6 + 2, 3)
    assert (seen[f"{name}_sum", "(other)"], seen[f"{name}_count", "(other)"]) == (2, 2)


@on_sqlite
def test_each_limit_has_its_values_and_its_runs(driver):
    driver.save(overlap="allow", limits={"name": "api", "concurrency": 1, "rate": "30/m"})
    for _ in range(3):
        driver.jobs.run("job")
    driver.start()
    driver.move_to(600)
    seen = scraper(driver)()
    names = ("running_runs", "waiting_runs", "concurrency", "starts_per_second")
    assert [seen[f"tempus_limit_{name}", "api"] for name in names] == [1, 2, 1, 0.5]
    assert seen["tempus_problems", "runs_late"] == 0
