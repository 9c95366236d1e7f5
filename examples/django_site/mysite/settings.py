import os
from pathlib import Path

BASE_DIR = Path(__file__).resolve().parent.parent

SECRET_KEY = "only-for-this-example"
INSTALLED_APPS = ["django.contrib.sessions", "housekeeping"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "site.sqlite3"}}
TIME_ZONE = "Europe/Paris"

CELERY_BROKER_URL = os.environ["BROKER_URL"]
CELERY_TIMEZONE = TIME_ZONE
CELERY_BEAT_SCHEDULER = "celery_tempus.Scheduler"
# Tempus keeps its own tables, here in the site's database. It needs no entry in INSTALLED_APPS.
CELERY_TEMPUS_DATABASE_URL = f"sqlite:///{DATABASES['default']['NAME']}"
