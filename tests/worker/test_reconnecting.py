from unittest.mock import Mock

from celery_tempus.celery_hooks import reconnecting


def test_whoever_acknowledges_leaves_the_prefetch_count_to_the_event_loop():
    """Setting it reads the consumer's socket, and a prefork worker acknowledges from other threads."""
    consumer = Mock(**{"pool.is_green": False})
    restore = consumer._restore_prefetch_count_after_connection_restart
    reconnecting.shield(consumer, is_run=bool)
    consumer._restore_prefetch_count_after_connection_restart("promise")
    restore.assert_not_called()
    consumer.call_soon.assert_called_once_with(restore, "promise")
