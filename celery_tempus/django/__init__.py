"""The Django app. With it in INSTALLED_APPS, the store is in Django's database and joins its transactions.

It holds the admin, the system checks, `manage.py tempus` and the fields for a schedule. How the store works
in a Django project is in db/django/.
"""
