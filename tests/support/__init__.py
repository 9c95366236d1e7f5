"""Real servers and real Celery processes for tests. Nothing here needs pytest."""
