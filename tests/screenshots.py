"""`make screenshots`: runs the demo, and takes the manual's pictures of its console."""

import re
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from celery import Celery
from playwright.sync_api import expect

from celery_tempus import Tempus
from tests.support.browser import open_browser, open_page
from tests.support.process import Process, clean_environment
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[1]


def start_demo(stack):
    """Return a client of the demo's store, and the console's login and address."""
    folder = Path(stack.enter_context(TemporaryDirectory()))
    command = [sys.executable, str(ROOT / "examples/demo/run.py")]
    env = clean_environment({"TMPDIR": str(folder)})
    demo = stack.enter_context(Process(command, folder / "demo.log", cwd=ROOT, env=env))
    stack.callback(demo.stop)
    demo.wait_for_log("The console is at")
    *login, address = re.search(r"http://(\w+):(\w+)@(\S+)", demo.log).groups()
    app = Celery("shop")
    app.conf.tempus_database_url = f"sqlite:///{wait_for(lambda: next(folder.glob('*/store.sqlite3'), None))}"
    return Tempus(app), login, f"http://{address}"


def main():
    with ExitStack() as stack:
        tempus, login, address = start_demo(stack)
        wait_for(lambda: len(tempus.runs.list("charge-cards")) >= 20, "some history", 180)
        [workflow] = wait_for(lambda: tempus.runs.list("settle-up", "failed", 1), "a failed workflow", 180)
        browser = stack.enter_context(open_browser())
        page = stack.enter_context(open_page(browser, login))
        for name, path, height in [
            ("overview", "", 900),
            ("job", "/jobs/charge-cards", 822),
            ("workflow", f"/runs/{workflow.id}", 572),  # above the traceback, which has the clone's path
        ]:
            page.set_viewport_size({"width": 1280, "height": height})
            assert page.goto(address + path, wait_until="networkidle").ok
            expect(page.get_by_text("Counting")).to_have_count(0)
            page.screenshot(path=ROOT / f"docs/img/{name}.png")


if __name__ == "__main__":
    main()
