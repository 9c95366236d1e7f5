from django.contrib.auth import get_user_model
from django.core import mail
from django.test import TestCase
from mysite.celery import app, tempus

from celery_tempus.testing import Sandbox


class Reports(TestCase):
    def setUp(self):
        self.customer = get_user_model().objects.create_user("ada", "ada@example.com")
        self.client.force_login(self.customer)

    def test_a_weekly_report_comes_twice_in_a_fortnight(self):
        with Sandbox(app) as sandbox:
            self.client.post("/", {"schedule": "0 9 * * mon", "timezone": "Asia/Tokyo"})
            sandbox.advance("14d")
        assert len(mail.outbox) == 2

    def test_a_customer_who_leaves_has_no_job(self):
        self.client.post("/", {"schedule": "@daily", "timezone": "UTC"})
        assert len(tempus.jobs.list()) == 1
        self.customer.delete()
        assert tempus.jobs.list() == []
