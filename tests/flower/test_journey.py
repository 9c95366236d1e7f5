"""An operator's day, in Chromium against real Flower, beat and worker."""

import re

import pytest
from playwright.sync_api import expect

from tests.flower.shop import TASKS, dialog, expect_soon, follow, press, press_and_confirm, watched_page
from tests.flower.site import WITH_LOGIN, client
from tests.support.cluster import Cluster
from tests.support.flower import start_flower
from tests.support.servers import MissingBinary, Redis
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def shop(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    try:
        redis = Redis().start()
    except MissingBinary as error:
        pytest.skip(str(error))
    with redis, Cluster(folder, redis.new_broker(), f"sqlite:///{folder / 'store.sqlite3'}") as cluster:
        cluster.write_app(TASKS)
        cluster.beat()
        cluster.worker("--task-events", concurrency=1)
        yield cluster


@pytest.mark.parametrize("prefix", ["", "ops/flower"])
def test_a_job_is_made_fails_is_replayed_and_succeeds(shop, browser, prefix, cleanup, show_logs):
    show_logs(shop.processes)
    flower = start_flower(shop, WITH_LOGIN, *([f"--url_prefix={prefix}"] if prefix else []))
    cleanup.callback(flower.process.kill)
    page = cleanup.enter_context(watched_page(browser, flower.url))
    name, card = f"charge {prefix}#1", f"visa{len(prefix)}"
    with client(flower.url, login=None) as stranger:
        assert stranger.get("tempus").status_code == stranger.get("tempus/api/v1/jobs").status_code == 401

    page.goto(f"{flower.url}/")
    follow(page, "Tempus")
    expect_soon(page, "#tiles", "Alive")
    create_job(page, name, card)
    expect(page.locator("#history")).to_contain_text(f"{card} was declined")  # by the page's own timer
    pause(page)
    wait_for(lambda: not shop.tempus.runs.list(job=name, state=("pending", "queued", "running")))

    follow(page, "Overview")
    follow(page, "Replay or discard")
    page.locator("#letters tbody tr", has_text=name).first.locator("a.id").click()
    expect(page.locator("#traceback-1")).to_contain_text("raise ValueError")
    failed = page.url
    visit_flowers_page_and_return(page, flower)

    shop.release(card)
    press(page, "Replay")
    expect(page).not_to_have_url(failed)
    expect_soon(page, "#run-heading", "succeeded")
    expect(page.locator("#about")).to_contain_text(f"{card} was charged")
    page.locator("#about li", has_text="Parent").get_by_role("link").click()
    expect(page).to_have_url(failed)
    expect(page.locator("#about")).to_contain_text("ana replayed")

    follow(page, name)
    press_and_confirm(page, "Delete")
    expect(page).to_have_url(f"{flower.url}/tempus/jobs")
    assert shop.tempus.jobs.get(name) is None
    follow(page, "Overview")
    for action in ("created", "paused", "replayed", "deleted"):
        expect(page.locator("#actions")).to_contain_text(f"ana {action} {name}")


def create_job(page, name, card):
    follow(page, "Jobs")
    follow(page, "New job")
    schedule = page.locator("[name=schedule]")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Task", exact=True).fill("charge")
    page.get_by_label("Keyword arguments").fill(f'{{"card": "{card}"}}')
    schedule.fill("30 9 * * mon-fri")
    expect(page.locator("#preview")).to_contain_text("At 09:30, Monday through Friday")

    schedule.fill("61 * * * *")
    expect(page.locator("#preview .bad")).to_contain_text("61")
    press(page, "Save")
    expect(page.locator("[name=schedule] + .field-error")).to_contain_text("61")
    expect(schedule).to_be_focused()

    schedule.fill("* * * * * *")
    press(page, "Save")
    expect(page.locator("#job-heading")).to_contain_text(re.compile(f"{name}\\s+Every second"))


def pause(page):
    press(page, "Pause")
    dialog(page).get_by_label("Reason").fill("the bank is down")
    press(dialog(page), "Pause")
    expect(page.locator("#why")).to_contain_text("It is paused: the bank is down")


def visit_flowers_page_and_return(page, flower):
    here = page.url
    run_id = here.rpartition("/")[2]
    with client(flower.url) as http:
        wait_for(lambda: http.get(f"task/{run_id}").status_code == 200, "Flower to hear of the task")
    follow(page, "Task in Flower")
    expect(page).to_have_url(f"{flower.url}/task/{run_id}")
    follow(page, "Run in Tempus")
    expect(page).to_have_url(here)
    page.wait_for_load_state()
