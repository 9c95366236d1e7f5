import ast
import sys
from pathlib import Path

import pymysql

given = ast.literal_eval((Path(__file__).parents[1] / "settings.txt").read_text())
pymysql.version_info = (2, 2, 1, "final", 0)  # that of mysqlclient, which Django checks
pymysql.install_as_MySQLdb()
if given["WITH_PSYCOPG2"]:
    sys.modules["psycopg"] = None

SECRET_KEY = "only-for-tests"
ROOT_URLCONF = "shop.urls"
USE_TZ = True
TIME_ZONE = "UTC"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")),
    *(["celery_tempus.django"] if given.get("WITH_OUR_APP", True) else []),
    *(["django_celery_beat"] if given["WITH_PERIODIC_TASKS"] else []),
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": PROCESSORS},
    }
]
ALLOWED_HOSTS = ["testserver"]
CELERY_BEAT_SCHEDULER = "celery_tempus.Scheduler"
CELERY_RESULT_EXPIRES = None
globals().update(given)
