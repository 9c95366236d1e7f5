from celery_tempus.engine.cluster import replicas

BEAT = replicas.Identity("beat", "beat@host", "shop")


def test_the_overview_and_a_jobs_page_name_what_stops_jobs(site, cleanup):
    site.driver.save("bad", every=60)
    site.driver.sql("UPDATE tempus_jobs SET timing_json = '{'")
    site.driver.tick(60)
    store = site.cluster.tempus.store
    store.write(replicas.join, BEAT, {}, {"": "jobs.yaml cannot be read."})
    cleanup.callback(store.write, replicas.leave, BEAT)
    store.write(replicas.check_in, BEAT, store.now(), 0, "The broker is not available.")

    overview = site.page()

    for text in ("✕ Sends nothing", "The broker is not available.", "A job is set aside", "jobs.yaml cannot"):
        assert text in overview
    assert "All is well" not in overview
    assert "Beat is running but sends nothing" in site.page("/jobs/bad")
