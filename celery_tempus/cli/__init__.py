"""The command line: `celery -A app tempus ...`, also installed as `tempus`.

A module for each group of commands. They parse options, call `Admin` and print. `main` lists them.
"""
