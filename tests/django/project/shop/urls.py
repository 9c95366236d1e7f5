from django.contrib import admin
from django.http import HttpResponse
from django.urls import path

from celery_tempus import Tempus
from shop import app


def save(request, name):
    Tempus(app).jobs.save({"name": name, "task": "shop.tasks.work", "schedule": "@daily"})
    if name == "fails":
        raise RuntimeError("The view fails after it has saved.")
    return HttpResponse()


urlpatterns = [path("admin/", admin.site.urls), path("save/<name>", save)]
