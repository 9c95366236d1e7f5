from sqlalchemy import make_url

from celery_tempus import Every
from tests.scheduler.stepping import move_to, save


def test_importing_and_wiring_open_nothing_and_read_no_setting(cluster):
    printed = cluster.python("""
        import sys
        from celery import Celery

        opened = []
        watched = ("socket.connect", "sqlite3.connect")
        sys.addaudithook(lambda event, _: event in watched and opened.append(event))
        from celery_tempus import *

        app = Celery("shop")
        Tempus(app)

        @scheduled("@daily")
        @app.task
        def work(): ...

        print(opened, app.configured, app.finalized)
    """)
    assert printed.strip() == "[] False False"


def test_settings_under_a_namespace_apply_although_they_are_loaded_later(cluster):
    (cluster.folder / "config.py").write_text(f"CELERY_TEMPUS_DATABASE_URL = {cluster.database_url!r}")
    (cluster.folder / "shop.py").write_text(
        "from celery import Celery\n"
        "from celery_tempus import Every, Tempus, scheduled\n"
        f"app = Celery('shop', broker={cluster.broker_url!r})\n"
        "Tempus(app)\n"
        "app.config_from_object('config', namespace='CELERY')\n"
        "@scheduled(Every(seconds=1))\n@app.task\ndef work(): ...\n"
    )
    cluster.beat()
    cluster.worker(pool="solo")
    cluster.wait_for_runs("shop.work", "succeeded")
    assert not list(cluster.folder.glob("tempus.sqlite3*"))


def test_urls_are_logged_without_their_passwords(make_cluster):
    cluster = make_cluster(database="postgresql")
    url = make_url(cluster.database_url)
    url = url.set(password=url.password or "database-secret")
    instant = save(cluster, "job", Every(hours=1))
    cluster.broker_url = cluster.broker_url.replace("://", "://nobody:broker-secret@")
    cluster.write_app(tempus_database_url=url.render_as_string(hide_password=False))
    beat = cluster.beat()
    beat.wait_for_log("Declared jobs")
    move_to(cluster, instant)
    beat.wait_for_log("is not available")
    assert url.database in beat.log
    assert f":{url.password}@" not in beat.log
    assert "broker-secret" not in beat.log
