"""The admin, the fields and the commands. tests/examples drives the admin in a browser."""

import pytest

from tests.django.conftest import OLDEST


@pytest.mark.parametrize("packages", [(), (OLDEST,)], ids=["newest", "django42"])
def test_the_admin_the_fields_and_the_commands(make_site, packages):
    assert "Ran 17 tests" in make_site("sqlite", packages).manage("test", "cases_admin")
