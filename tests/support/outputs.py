"""Stores progress and log lines as a worker does."""

from celery_tempus.engine.runs import outputs
from celery_tempus.model.log_lines import LogTail


def report(driver, run_id, lines=(), progress=None, attempt=1, total=None, version=None):
    log = LogTail(tuple(lines), total or len(lines))
    driver.store.write(
        outputs.save, [outputs.Output(run_id, attempt, version or log.total or 1, progress, log)]
    )
