"""How `.delay()` of a TempusTask uses a real broker."""

SOURCE = """
    @app.task(base=TempusTask, name="work")
    def work(): ...
"""


def test_a_group_needs_no_second_connection_from_celerys_pool(cluster):
    cluster.write_app(SOURCE, broker_pool_limit=1)
    cluster.python("import celery, shop; celery.group(shop.work.s(), shop.work.s()).delay()", timeout=30)
    assert cluster.depth() == 2


def test_a_call_returns_while_the_broker_is_frozen_and_beat_sends_it(cluster):
    cluster.write_app(SOURCE)
    cluster.broker_server.freeze()
    cluster.python("import shop; shop.work.delay(); shop.work.delay()", timeout=30)
    cluster.broker_server.thaw()
    cluster.worker(pool="solo")
    cluster.beat()
    assert len(cluster.wait_for_runs(state="succeeded", count=2)) == 2


def test_a_forked_caller_has_connections_of_its_own(make_cluster):
    cluster = make_cluster("rabbitmq")
    cluster.write_app(SOURCE)
    cluster.python("""
        import os, shop
        shop.work.delay()
        child = os.fork()
        for _ in range(20):
            shop.work.delay()
        os.waitpid(child, 0) if child else os._exit(0)
    """)
    assert cluster.depth() == 41


def test_a_connection_to_localhost_is_still_the_apps_once_it_is_open(make_cluster):
    cluster = make_cluster("rabbitmq")
    cluster.write_app(SOURCE, broker_url=cluster.broker_url.replace("127.0.0.1", "localhost"))
    cluster.python("""
        import shop
        with shop.app.connection_for_write() as connection:
            assert connection.hostname == "localhost"
            connection.connect()
            shop.work.apply_async(connection=connection)
    """)
    assert cluster.depth() == 1
