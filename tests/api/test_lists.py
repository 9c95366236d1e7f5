from tests.cli.terminal import fail


def test_a_list_reads_on_past_one_page(driver, monkeypatch):
    monkeypatch.setattr("celery_tempus.api.runs._PAGE", 2)
    driver.save("job")
    newest_first = [fail(driver, "job") for _ in range(4)][::-1]
    for limit in (None, 0, 1, 2, 3, 4, 9):
        for listed in (driver.runs.list(job="job", limit=limit), driver.dlq.list(limit=limit)):
            assert [run.id for run in listed] == newest_first[:limit]
