import inspect

import pytest

from celery_tempus.admin.routes import ROUTES


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.operation_id)
def test_a_route_gives_its_action_the_arguments_that_it_takes(route):
    body = [route.body_as] if route.body_as else route.body.model_fields if route.body else []
    names = [*route.pattern.groupindex, *route.query.model_fields, *body]
    assert len(names) == len(set(names))
    inspect.signature(route.function).bind("self", **dict.fromkeys(names))
    assert route.function.__doc__
