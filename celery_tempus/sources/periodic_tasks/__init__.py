"""django-celery-beat's periodic tasks as a live source of jobs. It needs Django, so import it only with that.

rows.py reads and writes its tables, conversion.py makes a job of a row, and source.py keeps the two in step.
"""
