"""`celery -A app tempus ...`, also installed as `tempus`."""
