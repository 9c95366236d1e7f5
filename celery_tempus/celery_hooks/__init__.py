"""Every use of a private name of Celery, kombu or billiard, and every difference between their versions."""
