"""An error may quote the arguments, so it is for those who may see them."""

import pytest

from celery_tempus.admin import Admin
from celery_tempus.context import Context
from celery_tempus.errors import HttpError
from celery_tempus.model.access import Access, Grant
from celery_tempus.model.progress import Progress
from tests.support.driver import Driver
from tests.support.outputs import report


def shown_to_reader(error, sees_data):
    with Driver("sqlite://") as driver:
        driver.save("billing/job")
        run = driver.jobs.run("billing/job")
        driver.work(error)
        report(driver, run.id, [str(error)], Progress(1, 2, str(error)))
        admin = Admin(
            Context.of(driver.app), Access("rita", projects={"billing": Grant("reader", sees_data)})
        )
        views = [
            admin.runs.show(run.id),
            admin.runs.page(),
            admin.jobs.show("billing/job"),
            *admin.dlq.groups(),
        ]
        return [view.model_dump_json() for view in views]


@pytest.mark.parametrize("sees_data", [True, False])
def test_a_reader_without_the_grant_sees_only_its_class(sees_data):
    for text in shown_to_reader(KeyError("account-4711"), sees_data):
        assert "KeyError" in text
        assert ("account-4711" in text) == sees_data


def test_every_reader_sees_an_http_status():
    assert all("503 Service" in text for text in shown_to_reader(HttpError("503 Service Unavailable"), False))


@pytest.mark.parametrize("sees_data", [True, False])
def test_a_search_gives_away_no_hidden_message(sees_data):
    with Driver("sqlite://") as driver:
        driver.save("billing/job")
        driver.jobs.run("billing/job")
        driver.work(KeyError("account-4711"))
        access = Access("rita", projects={"billing": Grant("reader", sees_data)})
        dlq = Admin(Context.of(driver.app), access).dlq
        assert (dlq.total(search="keyerr"), dlq.total(search="4711")) == (1, int(sees_data))
