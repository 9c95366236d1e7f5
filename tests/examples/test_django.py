"""The example site, in a browser, with a real beat and a real worker."""

import re
import shutil
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect
from sqlalchemy import make_url

from tests.deployment.asking import ROOT
from tests.scheduler.stepping import move_to, move_to_start_of_hour
from tests.support.browser import open_browser, open_page
from tests.support.ports import HOST, Port
from tests.support.waiting import wait_for

PEOPLE = """
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
User.objects.create_superuser("root", password="root")
User.objects.create_user("ada", password="ada")
Session.objects.create(session_key="old", expire_date="2001-01-01 00:00Z")
"""


class Example:
    def __init__(self, cluster):
        self.cluster = cluster
        ignored = shutil.ignore_patterns("*.sqlite3*")
        shutil.copytree(ROOT / "examples/django_site", cluster.folder, ignore=ignored, dirs_exist_ok=True)
        self.env, url = {"BROKER_URL": cluster.broker_url}, make_url(cluster.database_url)
        if url.host:
            self.env.update(
                PGHOST=url.host, PGPORT=str(url.port), PGUSER=url.username, PGDATABASE=url.database
            )
        else:
            cluster.database_url = f"sqlite:///{cluster.folder / 'tempus.sqlite3'}"

    def manage(self, *args):
        process = self.cluster.spawn("manage", "manage.py", *args, env=self.env)
        assert process.wait(120) == 0
        return process.log

    def start(self):
        self.manage("migrate")
        self.manage("shell", "-c", PEOPLE)
        move_to_start_of_hour(self.cluster)
        self.cluster.beat(app="mysite", scheduler=None, env=self.env)
        self.port = Port()
        address = f"{HOST}:{self.port.number}"
        web = self.cluster.spawn("web", "manage.py", "runserver", "--noreload", address, env=self.env)
        self.cluster.worker(app="mysite", concurrency=1, env=self.env)
        web.wait_until(self.port.is_listening, "the site")
        return f"http://{address}"


def log_in(page, path, name):
    page.goto(path)
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(name)
    page.get_by_role("button", name="Log in").click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


@pytest.mark.timeout(400)
def test_a_customers_report_from_its_schedule_to_its_replay(make_cluster, cleanup):
    cluster = make_cluster(database="postgresql")
    site = Example(cluster)
    address = site.start()
    cleanup.callback(site.port.release)
    browser = cleanup.enter_context(open_browser())
    customer, admin = (cleanup.enter_context(open_page(browser, base_url=address)) for _ in range(2))

    log_in(customer, "/", "ada")
    for schedule, answer in (
        ("* * * * *", "at least 1h apart"),
        ("30 * * * *", "At minute 30 of the hour"),
    ):
        customer.get_by_label("Schedule").fill(schedule)
        press(customer, "Save")
        expect(customer.locator("body")).to_contain_text(answer)
    move_to(cluster, cluster.tempus.jobs.get("report-2").next_run_at)
    (letter,) = cluster.wait_for_runs("report-2", "failed")

    log_in(admin, "/admin/", "root")
    admin.get_by_role("link", name="Dead letters").click()
    admin.get_by_role("link", name=letter.id[:8]).click()
    expect(admin.locator("#attempts tbody tr")).to_contain_text(["ada has no e-mail address"] * 2)
    with admin.context.new_page() as user:
        user.goto("/admin/auth/user/2/change/")
        user.get_by_label("Email address").fill("ada@example.com")
        press(user, "Save")
        expect(user.locator(".messagelist")).to_contain_text("changed successfully")
    press(admin, "Replay")
    cluster.wait_for_runs("report-2", "succeeded")
    customer.reload()
    expect(customer.locator("#reports li")).to_have_count(1)

    admin.goto("/admin/tempus/job/")
    admin.get_by_role("link", name="Add job").click()
    admin.get_by_label("Name:").fill("tidy up")
    admin.get_by_label("Task:").fill("housekeeping.tasks.clear_sessions")
    for schedule, answer in (("61 * * * *", "minute"), ("0 9 * * mon", "At 09:00, only on Monday")):
        admin.get_by_label("Schedule:").fill(schedule)
        expect(admin.locator("#preview")).to_contain_text(answer)
    expect(admin.locator("#preview div").filter(has_text="09:00:00 CE")).to_have_count(5)
    admin.get_by_label("Other fields:").fill('{"calendar": {"weekend": ["mon"], "roll": "next"}}')
    expect(admin.locator("#preview strong")).to_contain_text("only on Monday, ")
    press(admin, "Save")
    press(admin, "Run now")
    assert cluster.wait_for_runs("tidy up", "succeeded")[0].result == 1

    admin.goto("/admin/tempus/job/")
    admin.get_by_label("Name or task").fill("sessions")
    press(admin, "Search")
    expect(admin.locator("#result_list tbody th")).to_have_text(["clear_sessions", "tidy up"])
    admin.get_by_label("Select all").check()
    press(admin, "Pause")
    expect(admin.locator("#result_list tbody tr")).to_contain_text(["Paused. By root"] * 2)
    assert not cluster.tempus.jobs.get("report-2").paused


def test_the_site_runs_on_sqlite_and_passes_its_own_tests(cluster):
    site = Example(cluster)
    assert "Ran 2 tests" in site.manage("test")
    assert not (cluster.folder / "tempus.sqlite3").exists()
    site.manage("migrate")
    assert site.manage("makemigrations", "--check").strip() == "No changes detected"
    cluster.beat(app="mysite", scheduler=None, env=site.env)
    job = wait_for(lambda: cluster.tempus.jobs.get("clear_sessions"), timeout=60)
    assert job.next_run_at.astimezone(ZoneInfo("Europe/Paris")).hour == 3


def test_the_files_on_the_django_page_work(cluster):
    site = Example(cluster)
    files = re.findall(r"^```py\n# (\S+\.py)\n(.*?)^```", (ROOT / "docs/django.md").read_text(), re.M | re.S)
    (cluster.folder / "billing").mkdir()
    for name, text in [("billing/__init__.py", ""), *files]:
        (cluster.folder / name).write_text(text)
    with (cluster.folder / "mysite/settings.py").open("a") as settings:
        settings.write("INSTALLED_APPS += ['billing']\n")
    assert "Ran 1 test" in site.manage("test", "billing")
