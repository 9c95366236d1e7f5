from tests.scheduler.conftest import start_beat
from tests.store.conftest import driver, make_driver

__all__ = ["driver", "make_driver", "start_beat"]
