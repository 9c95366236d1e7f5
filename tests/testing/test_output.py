"""Progress and logs, as a task writes them and a caller reads them."""

import logging
import random
import tracemalloc
from decimal import Decimal

import pytest
from celery.utils.log import get_task_logger
from sqlalchemy import event

from celery_tempus import Job, Retry, current_run, report_progress
from celery_tempus.errors import NotFound
from celery_tempus.model.progress import Progress
from celery_tempus.worker.store_calls import StoreCalls


@pytest.fixture
def logger():
    """It does not propagate, so pytest keeps none of its records."""
    logger = logging.Logger("shop", logging.INFO)
    logger.addHandler(logging.NullHandler())
    return logger


@pytest.fixture
def run(task, tempus, sandbox):
    def run(body, **fields):
        task(name="work")(body)
        tempus.jobs.save(Job(name="work", task="work", **fields))
        handle = tempus.jobs.run("work")
        sandbox.advance("1m")
        return tempus.runs.get(handle.id)

    return run


def test_the_last_progress_stays_and_few_reports_leave_the_pool(run, monkeypatch):
    reports, report = [], StoreCalls.report
    monkeypatch.setattr(StoreCalls, "report", lambda *given: reports.append(report(*given)))

    def work():
        for done in range(20_001):
            report_progress(done, Decimal(20_000), "from redis://:hunter2@cache\nnext")

    progress = run(work).progress
    assert (progress, progress.fraction) == (Progress(20_000, 20_000, "from redis://:***@cache next"), 1)
    assert 2 <= len(reports) < 200


def test_a_password_that_ends_a_line_of_a_message_is_masked(run):
    done = run(lambda: report_progress(1, message="password: hunter2\nnext"))
    assert done.progress.message == "password: *** next"


def test_outside_a_run_it_does_nothing(task, tempus, sandbox):
    result = task(name="work")(lambda: report_progress(1, 2) or "done").delay()
    assert (sandbox.advance(), result.get(), tempus.runs.list()) == ([], "done", [])


@pytest.mark.parametrize("total", ["10", float("nan"), 10**400, [1]], ids=["text", "nan", "huge", "list"])
def test_progress_that_is_no_number_fails_the_run_with_the_cause(run, total):
    assert "`total` must be a finite number" in run(lambda: report_progress(1, total)).error


@pytest.mark.parametrize("logs", [False, True])
def test_each_attempt_has_its_own_log_and_a_success_keeps_it_only_if_asked(run, tempus, logger, logs):
    def work():
        attempt = current_run().attempt
        logger.debug("below the level")
        logger.info("attempt %d with password=%s", attempt, "hunter2")
        get_task_logger("shop").warning("two\nlines")
        if attempt == 1:
            report_progress(1)
            raise ValueError("no")

    done = run(work, retry=Retry(attempts=2, delays=[5], jitter=False), logs=logs)

    def lines(attempt, time):
        stamp = f"2030-01-01T00:00:{time}Z"
        return [f"{stamp} INFO attempt {attempt} with password=***", f"{stamp} WARNING two", "lines"]

    assert (done.state, done.progress) == ("succeeded", None)
    assert tempus.runs.logs(done.id, 1) == lines(1, "00")
    assert tempus.runs.logs(done.id) == (lines(2, "05") if logs else [])
    for missing in ((done.id, 3), (done.id, 0), ("nobody",)):
        with pytest.raises(NotFound):
            tempus.runs.logs(*missing)


def test_a_run_that_waits_for_its_retry_shows_the_attempt_before(run, tempus, logger):
    waiting = run(lambda: (report_progress(3), logger.info("a"), 1 / 0), retry=Retry(attempts=2, delay="1h"))
    assert (waiting.state, waiting.progress, len(tempus.runs.logs(waiting.id))) == ("pending", Progress(3), 1)


def test_filters_apply_tracebacks_are_kept_and_a_bad_record_fails_nothing(run, tempus, logger):
    logger.addFilter(lambda record: record.msg != "private")

    def work():
        logger.info("private")
        logger.info("%d", "text")
        try:
            {}["card"]
        except KeyError:
            logger.exception("declined")

    done = run(work, logs=True)
    bad, declined, *traceback = tempus.runs.logs(done.id)
    assert (done.state, traceback[-1]) == ("succeeded", "KeyError: 'card'")
    assert "cannot be formatted: TypeError" in bad
    assert declined.endswith("ERROR declined")


def test_a_flood_of_lines_and_noise_is_bounded_and_the_outcome_is_recorded(run, tempus, logger):
    noise = random.Random(1).randbytes(100_000).decode(errors="surrogateescape")

    def work():
        logger.info("line\n" * 1_000_000)
        tracemalloc.start()
        for _ in range(300):
            logger.info(noise.replace("\n", ""))
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        logger.info(noise)
        logger.info("the end")
        raise ValueError(held)

    done = run(work)
    lines = tempus.runs.logs(done.id)
    assert (done.state, lines[-1][-7:]) == ("failed", "the end")
    assert int(done.error.split()[-1]) < len(noise) * 300 / 4
    assert 60 * 1024 < len("\n".join(lines).encode()) <= 64 * 1024
    assert not {"\x00", "\x1b", "\r"} & set("".join(lines))


def test_a_success_that_reports_no_progress_writes_nothing_more(run, tempus, sandbox, logger, monkeypatch):
    statements, tx = [], tempus.store.tx

    def watched(connection):
        event.listen(connection, "before_cursor_execute", lambda *given: statements.append(given[2]))
        return tx(connection)

    monkeypatch.setattr(tempus.store, "tx", watched)
    assert run(lambda: logger.info("all is well")).state == "succeeded"
    written = [text for text in statements if not text.startswith("SELECT")]
    assert any("tempus_runs" in text for text in written)
    assert not any("tempus_outputs" in text or "tempus_histograms" in text for text in written)


@pytest.mark.parametrize("logs", [False, True])
def test_steps_keep_their_logs_if_their_job_says_so_also_when_they_replace_themselves(
    task, tempus, sandbox, logger, logs
):
    last = task(name="last")(lambda: logger.info("last"))
    first = task(name="first", bind=True)(lambda self: logger.info("first") or self.replace(last.si()))
    tempus.jobs.save(Job(name="flow", workflow=first.si() | last.si(), logs=logs))
    handle = tempus.jobs.run("flow")
    handle.wait()
    said = [line.split()[-1] for step in tempus.runs.list() for line in tempus.runs.logs(step.id)]
    assert sorted(said) == (["first", "last", "last"] if logs else [])
