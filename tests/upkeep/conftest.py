import pytest

from celery_tempus import signals
from tests.scheduler.conftest import start_beat
from tests.store.conftest import driver, make_driver
from tests.upkeep.receivers import MailServer, WebServer

__all__ = ["driver", "make_driver", "start_beat"]


@pytest.fixture
def heard(cleanup):
    """The alerts that the signal has carried in this process."""
    alerts = []

    def hear(sender, alert, **_):
        alerts.append(alert)

    signals.alert.connect(hear, weak=False)
    cleanup.callback(signals.alert.disconnect, hear)
    return alerts


@pytest.fixture
def web(cleanup):
    return cleanup.enter_context(WebServer())


@pytest.fixture
def mail(cleanup):
    return cleanup.enter_context(MailServer())
