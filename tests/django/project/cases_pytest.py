import pytest
from shop.ready import names, rolled_back, save

SEEN_WHILE_COLLECTING = names()


@pytest.mark.parametrize("fixture", ["db", "transactional_db", "settings"] * 2)
def test_each_test_starts_afresh(fixture, request):
    request.getfixturevalue(fixture)
    assert names() == SEEN_WHILE_COLLECTING == []
    save("mine")


@pytest.mark.django_db
def test_a_rollback_leaves_nothing():
    with rolled_back():
        save("undone")
    assert names() == []
