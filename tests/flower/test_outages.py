"""What an open overview says while each part is down, with real beat, worker, broker and database."""

from playwright.sync_api import expect

from celery_tempus.queries import health
from tests.flower.shop import refresh
from tests.flower.site import LOGIN, WITH_LOGIN
from tests.support.browser import open_page
from tests.support.driver import Driver
from tests.support.flower import start_flower
from tests.support.waiting import wait_for

WELL = "All is well"


def test_the_overview_names_each_outage_and_recovers(make_cluster, browser, cleanup):
    cluster = make_cluster("redis", "postgresql", private=True)
    cluster.write_app(tempus_alert_after=2)
    beat, worker = cluster.beat(), cluster.worker(concurrency=1)
    flower = start_flower(cluster, WITH_LOGIN)
    page = cleanup.enter_context(open_page(browser, LOGIN))
    page.goto(f"{flower.url}/tempus")

    def says(*texts, but_not=()):
        def is_so():
            refresh(page)
            seen = page.locator("#tempus").inner_text()
            return all(text in seen for text in texts) and not any(text in seen for text in but_not)

        wait_for(is_so, f"the overview to say {texts} and not {but_not}")

    says("Alive", WELL)

    cluster.database_server.stop()
    says("The database is not answering", "Not known", but_not=("Alive", WELL))
    opened_meanwhile = page.context.new_page()
    opened_meanwhile.goto(page.url)
    expect(opened_meanwhile.locator("h1")).to_have_text("The database is not answering")
    cluster.database_server.start()
    says("Alive", WELL, but_not=("not answering", "Not known"))
    expect(opened_meanwhile.locator("#tiles")).to_be_visible()  # by its own timer
    opened_meanwhile.close()

    with cluster.database_server.read_only(cluster.database_url):
        says("The database is read-only", "Cannot write", but_not=("No beat", "Not running", WELL))
    says("Alive", WELL)

    cluster.broker_server.stop()
    says("Sends nothing", "broker", but_not=("Alive", WELL))
    cluster.broker_server.start()
    says("Alive", WELL)

    worker.stop()
    says("Alive", "No worker with Tempus is running", but_not=(WELL,))

    beat.stop()
    says("Not running", "No beat is running", but_not=("Alive", "read-only", WELL))

    flower.process.kill()
    says("Flower is not answering", "Not known", but_not=("Not running",))


def test_a_read_only_mariadb_is_named_until_it_takes_writes_again(private_server, cleanup):
    server = private_server("mariadb")
    url = server.new_database()
    store = cleanup.enter_context(Driver(url)).store

    def kinds():
        return [problem.kind for problem in store.read(health.problems, store.settings)]

    assert kinds() == ["no_scheduler"]
    with server.read_only(url):
        assert kinds() == ["database_read_only"]
    assert kinds() == ["no_scheduler"]
