from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.urls import path
from reports.views import my_reports

urlpatterns = [
    path("", my_reports, name="reports"),
    path("login/", LoginView.as_view(), name="login"),
    path("admin/", admin.site.urls),
]
