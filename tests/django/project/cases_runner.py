"""A project's own tests. The real store has the job "real", which they must not see."""

from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from shop.ready import app, names, rolled_back, save, tasks, tempus

from celery_tempus.testing import Sandbox

HAS_APP = "celery_tempus.django" in settings.INSTALLED_APPS


class EachTestStartsAfresh:
    starts_with = ()

    def test_once(self):
        assert (names(), tempus.runs.list()) == ([*self.starts_with], [])
        with ThreadPoolExecutor(1) as pool:
            pool.submit(save, "mine").result()
        assert tempus.runs.get(tasks.confirm.delay(1).id).state == "pending"
        assert names() == [*self.starts_with, "mine"]

    test_twice = test_once


class InADatabase(EachTestStartsAfresh):
    def test_a_rollback_does_what_it_does_on_the_site(self):
        with transaction.atomic():
            save("kept")
            with rolled_back():
                save("undone")
        with rolled_back():
            save("undone too")
        assert names() == [*self.starts_with, "kept", *([] if HAS_APP else ["undone", "undone too"])]

    def test_the_sandbox_runs_what_was_committed(self):
        with Sandbox(app) as sandbox:
            with rolled_back():
                tasks.confirm.delay("undone")
            with transaction.atomic():
                tasks.confirm.delay("kept")
            assert [run.result for run in sandbox.advance()] == (["kept"] if HAS_APP else ["undone", "kept"])
            assert tempus.submit(tasks.takes_one.s(3), after="1h").wait() == 3
        assert tempus.runs.list() == []


class WithClassData(InADatabase, TestCase):
    starts_with = ("for the class",)

    @classmethod
    def setUpTestData(cls):
        save("for the class")


class WithoutClassData(InADatabase, TestCase):
    pass


class WithCommits(InADatabase, TransactionTestCase):
    pass


class WithoutDatabase(EachTestStartsAfresh, SimpleTestCase):
    pass
