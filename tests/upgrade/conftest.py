import pytest

from tests.store.conftest import make_driver
from tests.support.history import FIRST_RELEASE, unpack

__all__ = ["make_driver"]


@pytest.fixture(scope="session")
def old_code(tmp_path_factory):
    return unpack(FIRST_RELEASE, tmp_path_factory.mktemp("first_release"))
