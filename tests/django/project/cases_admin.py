"""The admin and the fields, under Django's test runner."""

import re
from io import StringIO

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.admin.utils import quote
from django.contrib.auth.models import Permission, User
from django.core import serializers
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.db import connection
from django.forms import modelform_factory
from django.test import TestCase
from shop.models import Subscription
from shop.ready import app, names, save, tempus

from celery_tempus import At, Cron, Every
from celery_tempus.context import Context
from celery_tempus.engine.cluster import replicas
from celery_tempus.testing import Sandbox

JOBS, RUNS, LETTERS = (f"/admin/tempus/{name}/" for name in ("job", "run", "deadletter"))
ODD = "<b>a/b_2F?%#é</b>"
NEW = {"name": "new", "task": "shop.tasks.work", "schedule": "every 90m"}


def page_of(section, key):
    return f"{section}{quote(key).replace('%', '%25')}/change/"


def as_shown(form):
    return {field.name: str(field.value() or "").replace("\n", "\r\n") for field in form}  # as a browser


class AdminCase(TestCase):
    def setUp(self):
        self.sandbox = Sandbox(app).__enter__()
        self.addCleanup(self.sandbox.__exit__)
        self.user = User.objects.create_user("grace", is_staff=True)
        self.client.force_login(self.user)
        self.allow(
            *Permission.objects.filter(content_type__app_label="tempus").values_list("codename", flat=True)
        )

    def allow(self, *codenames):
        self.user.user_permissions.set(Permission.objects.filter(codename__in=codenames))

    def dead_letter(self):
        save("broken", task="shop.tasks.fail", schedule=[], kwargs={"password": "hunter2"})
        handle = tempus.jobs.run("broken")
        self.sandbox.advance()
        return handle.id


class Permissions(AdminCase):
    def test_each_request_needs_its_own_permission(self):
        save("job")
        waiting = tempus.submit(app.signature("shop.tasks.work"), after="1h").id
        letters = [self.dead_letter() for _ in range(3)]
        counted = (
            self.client.post(LETTERS, {"action": "discard", "like": letters[2]}).context["found"].counted
        )
        requests = [
            ("view_job", JOBS, None),
            ("view_job", page_of(JOBS, "job"), None),
            ("view_job", f"{JOBS}preview/?schedule=@daily", None),
            ("add_job", f"{JOBS}add/", NEW),
            ("change_job", page_of(JOBS, "job"), NEW),
            *(("change_job", JOBS, {"action": name, "_selected_action": "job"}) for name in ("run", "pause")),
            ("change_job", page_of(JOBS, "job"), {"action": "resume"}),
            ("delete_job", f"{JOBS}job/delete/", {}),
            ("view_run", RUNS, None),
            ("view_run", page_of(RUNS, waiting), None),
            ("change_run", page_of(RUNS, waiting), {"action": "cancel"}),
            ("view_deadletter", LETTERS, None),
            ("view_deadletter", page_of(LETTERS, letters[0]), None),
            ("change_deadletter", LETTERS, {"action": "replay", "_selected_action": letters[0]}),
            ("delete_deadletter", page_of(LETTERS, letters[1]), {"action": "discard"}),
            ("delete_deadletter", LETTERS, {"action": "discard", "like": letters[2], "counted": counted}),
        ]
        everything = set(self.user.user_permissions.values_list("codename", flat=True))
        for needed, path, data in requests:
            view = f"view_{needed.partition('_')[2]}"
            # As in Django, who may change may view.
            others = (
                everything
                - {needed}
                - ({view.replace("view", "change"), "add_job"} if needed == view else set())
            )
            for allowed, status in ((others, 403), ({needed, view}, 200 if data is None else 302)):
                self.allow(*allowed)
                response = self.client.get(path) if data is None else self.client.post(path, data)
                assert response.status_code == status, (needed, path, response.status_code)
        assert names() == ["broken", "new"]
        assert (tempus.runs.get(waiting).state, tempus.dlq.list()) == ("cancelled", [])
        assert LogEntry.objects.filter(user=self.user).count() == sum(
            data is not None for *_, data in requests
        )

    def test_dead_letters_show_no_other_run(self):
        waiting = tempus.submit(app.signature("shop.tasks.work"), after="1h").id
        assert self.client.get(page_of(LETTERS, waiting)).status_code == 404


class Workflows(AdminCase):
    def test_a_failed_workflow_shows_the_failed_step_and_leads_to_all_steps(self):
        failing = {"task": "shop.tasks.fail", "kwargs": {"password": "hunter2"}, "immutable": True}
        workflow = tempus.submit({"chain": [{"task": "shop.tasks.work"}, failing]}).id
        self.sandbox.advance()
        (step,) = tempus.runs.list(workflow=workflow, state="failed")
        page = self.client.get(page_of(LETTERS, workflow))
        for text in (page_of(RUNS, step.id), "password", f"{RUNS}?workflow={workflow}", "A replay resumes"):
            self.assertContains(page, text)
        self.assertNotContains(page, "hunter2")
        assert len(self.client.get(RUNS, {"workflow": workflow}).context["runs"]) == 2
        self.assertContains(self.client.get(page_of(RUNS, step.id)), page_of(RUNS, workflow))


class BulkActions(AdminCase):
    def test_a_group_is_named_and_only_what_was_counted_is_discarded(self):
        like, _ = self.dead_letter(), self.dead_letter()
        question = self.client.post(LETTERS, {"action": "discard", "like": like})
        self.assertContains(question, "Discard 2 dead letters of <strong>broken</strong>")
        self.assertContains(question, "tasks.py:")
        later = self.dead_letter()
        fields = dict(re.findall(r'name="(like|counted|action)" value="(.*?)"', question.content.decode()))
        self.client.post(LETTERS, fields)
        assert [letter.id for letter in tempus.dlq.list()] == [later]

    def test_a_selection_is_one_action(self):
        letters = [self.dead_letter() for _ in range(3)]
        self.client.post(LETTERS, {"action": "discard", "_selected_action": letters})
        changes = self.client.get(page_of(JOBS, "broken")).context["job"].actions
        assert [(change.actor, change.action, change.runs) for change in changes] == [
            ("grace", "discarded", 3)
        ]


class Jobs(AdminCase):
    def test_saving_the_form_as_shown_changes_nothing_and_shows_no_secret(self):
        jobs = [
            {"kwargs": {"api_key": "hunter2"}, "retry": {"attempts": 2}, "paused": True, "overlap": "queue"},
            {"description": " one\ntwo\n"},
            {"schedule": [Cron("0 9 * * *", timezone="Asia/Tokyo"), Every(seconds=1.5)], "args": ["\ud800"]},
            {
                "schedule": At("2031-01-01T09:00"),
                "task": "tempus.http",
                "kwargs": {"url": "https://shop.test/"},
            },
        ]
        steps = [{"task": "shop.tasks.work", "kwargs": {"password": "hunter2"}}, {"task": "shop.tasks.work"}]
        jobs.append(
            {
                "task": "tempus.workflow",
                "workflow": {"chain": steps},
                "schedule": "DTSTART:20270104T090000\nRRULE:FREQ=WEEKLY",
            }
        )
        for fields in jobs:
            before = save(ODD, **fields).to_data()
            response = self.client.get(page_of(JOBS, ODD))
            assert b"hunter2" not in response.content
            assert b"<b>" not in response.content
            assert self.client.post(page_of(JOBS, ODD), as_shown(response.context["form"])).status_code == 302
            assert tempus.jobs.get(ODD).to_data() == before

    def test_bad_input_is_shown_at_its_field(self):
        save("taken")
        for field, value in [
            ("name", "taken"),
            ("task", ""),
            ("schedule", "61 * * * *"),
            ("schedule", "every fortnight"),
            ("timezone", "Mars/Base"),
            ("args", "{}"),
            ("kwargs", "{'a': 1}"),
            ("others", '{"name": "other"}'),
        ]:
            response = self.client.post(f"{JOBS}add/", {**NEW, field: value})
            assert [*response.context["form"].errors] == [field]
        for fields, cause in [
            ({"others": '{"retyr": 1}'}, "retyr"),
            ({"task": "shop.tasks.takes_one"}, "only"),
        ]:
            assert cause in str(self.client.post(f"{JOBS}add/", {**NEW, **fields}).context["form"].errors)
        assert names() == ["taken"]
        assert self.client.get(page_of(JOBS, "missing")).status_code == 404
        assert self.client.get(f"{RUNS}?state=odd").status_code == 400

    def test_a_form_that_is_out_of_date_changes_nothing_and_keeps_what_was_typed(self):
        save("job", kwargs={"to": "first"})
        page, deletion = page_of(JOBS, "job"), f"{JOBS}job/delete/"
        typed = {**as_shown(self.client.get(page).context["form"]), "description": "my words"}
        self.assertContains(self.client.get(deletion), typed["version"])
        theirs = save("job", kwargs={"to": "second"}).to_data()
        for text in ("has been changed", "my words"):
            self.assertContains(self.client.post(page, typed), text)
        self.assertContains(self.client.post(deletion, typed), "has been changed", status_code=400)
        assert tempus.jobs.get("job").to_data() == theirs

        self.client.post(deletion, {"version": tempus.jobs.get("job").version})
        for text in ("has been deleted", "my words"):
            self.assertContains(self.client.post(page, typed), text, status_code=409)
        assert names() == []
        for text in ("no longer exists", "grace"):
            self.assertContains(self.client.get(page), text)

    def test_what_will_not_run_is_said(self):
        ended = {**NEW, "task": "shop.tasks.wrok", "others": '{"ends_at": "2001-01-01", "then": "gone"}'}
        response = self.client.post(f"{JOBS}add/", ended, follow=True)
        for text in ("Did you mean &#x27;shop.tasks.work&#x27;?", "there is no such job"):
            self.assertContains(response, text)
        self.assertContains(self.client.get(f"{JOBS}?state=ended"), "<td>Ended</td>")
        preview = self.client.get(f"{JOBS}preview/?schedule=@daily&ends_at=2001-01-01&job=new")
        self.assertContains(preview, "no instant left")

    def test_a_declared_field_is_edited_at_its_source(self):
        tempus.jobs.sync(
            [{"name": "job", "task": "shop.tasks.work", "schedule": "@daily"}], source="jobs.yaml"
        )
        self.assertContains(self.client.get(page_of(JOBS, "job")), "defined in jobs.yaml")
        self.client.post(page_of(JOBS, "job"), {**NEW, "queue": "mail"})
        job = tempus.jobs.get("job")
        assert (job.schedule, job.queue) == ((Cron("@daily"),), "mail")
        changes = self.client.get(page_of(JOBS, "job")).context["job"].actions
        assert [(change.actor, change.action) for change in changes] == [("grace", "updated")]

    def test_the_list_is_searched_filtered_and_paged_and_names_problems(self):
        for number in range(4):
            save(f"report{number}", paused=number == 1)
        save("other")
        me, store = replicas.Identity("id", "beat", "shop"), Context.of(app).store
        store.write(replicas.join, me, {})
        store.write(replicas.note_row_problems, me, {"bad": "The periodic task bad does not fire"})
        first = self.client.get(f"{JOBS}?q=report&state=active&limit=2")
        second = self.client.get(JOBS + first.context["next_page"])
        pages = [[job.name for job in page.context["jobs"]] for page in (first, second)]
        assert pages == [["report0", "report2"], ["report3"]]
        self.assertContains(first, "The periodic task bad does not fire")

    def test_a_run_shows_its_attempts_and_no_secret(self):
        run_id = self.dead_letter()
        for path in (
            page_of(RUNS, run_id),
            page_of(LETTERS, run_id),
            f"{RUNS}?job=broken&state=failed",
            LETTERS,
        ):
            response = self.client.get(path)
            self.assertContains(response, "It broke")
            self.assertNotContains(response, "hunter2")
        for text in ("3 of 7", "Halfway there"):
            self.assertContains(self.client.get(page_of(RUNS, run_id)), text)


class Fields(TestCase):
    Form = modelform_factory(Subscription, fields=["schedule"])

    def test_a_schedule_comes_back_from_the_database_a_form_and_a_fixture(self):
        for schedule in (
            Cron("0 9 * * mon"),
            Cron("@daily", timezone="UTC"),
            Every(hours=1.5),
            At("2031-01-01"),
            None,
        ):
            row = Subscription.objects.create(schedule=schedule)
            row = Subscription.objects.get(pk=row.pk, schedule=schedule or "")
            assert row.schedule == schedule
            form = self.Form(as_shown(self.Form(instance=row)), instance=row)
            assert (form.is_valid(), form.has_changed(), form.save().schedule) == (True, False, schedule)
            (copy,) = serializers.deserialize("json", serializers.serialize("json", [row]))
            assert copy.object.schedule == schedule
        assert Subscription(schedule="every 2h").get_schedule_display() == "Every 2 hours"

    def test_what_is_no_schedule_or_too_often_is_refused(self):
        for text in ("soon", "61 * * * *", "[]", '{"in_code": "x"}', "every 59m", "0,30 9 1 1 *", "{" * 3000):
            assert [*self.Form({"schedule": text}).errors] == ["schedule"]
            with pytest.raises(ValidationError):
                Subscription(schedule=text).full_clean()
        with pytest.raises(ValidationError, match="not a schedule"):
            Subscription.objects.create(schedule="soon")

    def test_a_damaged_row_hides_no_other(self):
        Subscription.objects.create(schedule="@daily")
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO shop_subscription (schedule) VALUES ('soon')")
        assert [row.schedule for row in Subscription.objects.order_by("id")] == [Cron("@daily"), "soon"]


class Commands(TestCase):
    def test_the_command_line_can_be_called(self):
        save("report")
        call_command("tempus", "jobs", "list", "--json", stdout=(out := StringIO()))
        assert '"report"' in out.getvalue()
        with pytest.raises(CommandError):
            call_command("tempus", "jobs", "pause", "missing", stderr=StringIO())

    def test_our_models_need_no_migration_and_no_table(self):
        call_command("makemigrations", "tempus", "--check", "--dry-run", verbosity=0)
        call_command("dumpdata", "tempus", stdout=(out := StringIO()))
        assert out.getvalue().strip() == "[]"
