"""Each database confines a query in the same way, whatever its collation."""

from datetime import timedelta

from celery import Celery
from pydantic_core import to_json

from celery_tempus import Tempus
from celery_tempus.admin import Admin, identities
from celery_tempus.context import Context
from celery_tempus.engine.access import api_keys
from celery_tempus.model.access import operator
from celery_tempus.testing import Sandbox
from tests.admin.world import MARK, World, remove_all_but_billing

LOOKALIKES = ("Billing/", "billing0", "billing.", "billing /", "bílling/", "billing")


def everything(admin, world):
    return {
        "jobs": admin.jobs.page(),
        "search": admin.jobs.page(search="invoices"),
        "job": admin.jobs.show("billing/middle"),
        "export": [*admin.jobs.export()],
        "runs": admin.runs.page(),
        "failed": admin.runs.page(state=["failed"]),
        "run": admin.runs.show(world.middle),
        "letters": (admin.dlq.page(), admin.dlq.groups(), admin.dlq.total(), admin.dlq.count()),
        "unfinished": admin.runs.count_unfinished(),
        "status": admin.overview.status(),
        "actions": admin.actions.page(),
        "projects": admin.projects.listed(),
        "outcomes": admin.charts.outcomes(),
        "timeline": admin.charts.timeline(),
    }


def test_a_member_sees_what_they_would_if_their_project_were_alone(database_url):
    world = World(database_url)
    with Celery("shop", broker="memory://", set_as_current=False) as app:
        tempus = Tempus(app)
        with Sandbox(app, world.started + timedelta(hours=1), database_url):
            context = Context.of(app)
            read = context.store.read
            for start in LOOKALIKES:
                tempus.jobs.save({"name": start + MARK, "task": "tick", "schedule": {"every": "1h"}})
                tempus.jobs.run(start + MARK)
            member = Admin(context, read(identities.of_person, "adam"))
            among_others = everything(member, world)
            whole = everything(Admin(context, operator("root")), world)
            assert world.leaks_in(to_json(among_others).decode()) == []
            assert [name for name in whole if whole[name] == among_others[name]] == []
            assert (len(among_others["jobs"].items), among_others["status"].dead_letters) == (3, 3)

            for near_miss in ("ADAM", "Root", "ádam"):
                assert Admin(context, read(identities.of_person, near_miss)).jobs.page().items == []
            assert read(identities.of_key, world.keys["billing"].key).within == ["billing"]
            assert read(identities.of_key, world.keys["revoked"].key) is None
            assert [row.id for row in read(api_keys.of, None)] == [world.keys["operator"].id]

            context.store.write(remove_all_but_billing)
            assert everything(member, world) == among_others
