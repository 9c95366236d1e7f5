"""What runs inside `celery beat`."""
