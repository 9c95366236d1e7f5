"""Celery-style signals, sent after the change has been committed, in the process that made it.

The sender is the job's name, or the task's for a run without a job. Celery logs a receiver that raises.
"""

from celery.utils.dispatch import Signal

run_started = Signal(name="tempus.run_started", providing_args={"run"})
run_succeeded = Signal(name="tempus.run_succeeded", providing_args={"run"})
run_retrying = Signal(name="tempus.run_retrying", providing_args={"run"})
run_dead = Signal(name="tempus.run_dead", providing_args={"run"})
run_skipped = Signal(name="tempus.run_skipped", providing_args={"run"})
run_missed = Signal(name="tempus.run_missed", providing_args={"run"})
run_cancelled = Signal(name="tempus.run_cancelled", providing_args={"run"})
job_changed = Signal(name="tempus.job_changed", providing_args={"name", "change"})
alert = Signal(name="tempus.alert", providing_args={"alert"})  # its sender is the alert's kind
