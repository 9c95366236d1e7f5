"""The store in a Django project: its database, its transactions and its tests.

Django is optional, so only project.py may be imported before it has said that there is a project.
"""
