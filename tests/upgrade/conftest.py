import pytest

from tests.support.history import FIRST_RELEASE, unpack


@pytest.fixture(scope="session")
def old_code(tmp_path_factory):
    return unpack(FIRST_RELEASE, tmp_path_factory.mktemp("first_release"))
