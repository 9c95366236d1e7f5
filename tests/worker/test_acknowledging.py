def test_a_run_whose_acknowledgement_fails_still_runs_once(cluster):
    cluster.write_app("""
        from celery.worker.request import Request

        def acknowledge(request):
            raise RuntimeError("the socket is in use")

        Request.acknowledge = acknowledge

        @scheduled(name="once")
        @app.task
        def once():
            note("ran")
    """)
    cluster.worker(pool="gevent")
    cluster.beat().wait_for_log("Declared jobs")
    cluster.tempus.jobs.run("once").wait(timeout=30)
    assert len(cluster.ledger("ran")) == 1
