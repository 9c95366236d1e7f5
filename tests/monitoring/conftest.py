import pytest

from celery_tempus import signals
from tests.monitoring.receivers import MailServer, WebServer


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
