import runpy
from pathlib import Path

from celery import current_app

from celery_tempus.celery_hooks.sandboxing import make_current
from celery_tempus.testing import Sandbox

EXAMPLE = Path(__file__).parents[2] / "examples" / "pipeline" / "pipeline.py"


def test_a_night_that_failed_is_resumed_without_billing_anyone_twice(cleanup, monkeypatch, caplog):
    make_current(cleanup, current_app._get_current_object())  # the example's app would stay current
    pipeline = runpy.run_path(str(EXAMPLE), run_name="pipeline")
    tempus, billed, declined = pipeline["tempus"], [], {"ben"}
    sandbox = cleanup.enter_context(Sandbox(pipeline["app"], start="2030-03-01"))

    def bill(customer, cents):
        if customer in declined:
            raise ConnectionError("the bank hung up")
        billed.append(customer)
        return cents

    monkeypatch.setattr(pipeline["app"].tasks["pipeline.bill"], "run", bill)
    sandbox.advance("3h")
    [letter] = tempus.dlq.list()
    assert letter.error == "Step pipeline.bill failed: ConnectionError: the bank hung up"
    assert "pipeline.bill_everyone failed: ConnectionError('the bank hung up')" in caplog.text

    declined.clear()
    [resume] = tempus.dlq.replay([letter.id])
    assert resume.wait() == "2030-03-01: 3 customers were billed 67.00 EUR"
    assert billed == ["ana", "cem", "ben"]
