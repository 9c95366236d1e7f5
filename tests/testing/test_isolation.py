import select
import socket

import pytest
from celery import Celery, Task, _state
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from celery_tempus import Retry, Tempus, TempusTask, scheduled
from celery_tempus.testing import Sandbox
from tests.testing.tasks import named_task


def test_no_real_service_is_reached(tmp_path, monkeypatch, cleanup):
    server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = f"127.0.0.1:{server.getsockname()[1]}"
    monkeypatch.chdir(tmp_path)
    for name in ("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND", "TEMPUS_SYNC_BACKEND"):
        monkeypatch.setenv(name, f"redis://{address}")
    monkeypatch.setenv("TEMPUS_DATABASE_URL", f"postgresql://{address}/shop")
    app = cleanup.enter_context(Celery("shop", set_as_current=False))
    tempus = Tempus(app)
    work = scheduled("@hourly")(named_task(app, base=TempusTask, name="work")(lambda: 1))
    real = (tempus.store, app.backend, app.pool, app.producer_pool)

    with Sandbox(app) as sandbox:
        assert work.delay().get() == 1
        cancelled = work.apply_async(countdown=5)
        tempus.runs.cancel(cancelled.id)
        assert cancelled.state == "REVOKED"
        app.control.revoke("some id")
        tempus.close()
        assert len(sandbox.advance("2h")) == 2
        assert len(tempus.runs.list()) == 4

    assert select.select([server], [], [], 0)[0] == []
    assert list(tmp_path.iterdir()) == []
    assert (tempus.store, app.backend, app.pool, app.producer_pool) == real


def test_everything_is_put_back_after_an_error(app, tempus, task):
    scheduled("@hourly")(task(name="work")(lambda: 1))
    work = app.tasks["work"]

    def state():
        changed = {"now", "_connection", "_get_backend", "run", "signature_from_request", "__trace__"}
        own = changed & {*vars(app), *vars(work)}
        return own, dict(vars(Task)), _state._tls.current_app, _state.default_app

    def failing_test():
        with Sandbox(app) as sandbox:
            assert tempus.runs.list() == []
            sandbox.advance("1h")
            work.delay()
            raise KeyError(len(tempus.runs.list()))

    before = state()
    for _ in range(2):
        with pytest.raises(KeyError, match="1"):
            failing_test()
        assert state() == before
    with pytest.raises(RuntimeError, match="not open"):
        Sandbox(app).advance()


@pytest.mark.parametrize(
    ("namespace", "setting"), [(None, "task_always_eager"), ("CELERY", "CELERY_TASK_ALWAYS_EAGER")]
)
def test_eager_calls_stay_eager_and_jobs_keep_their_retries(namespace, setting, cleanup):
    app = cleanup.enter_context(Celery("shop", broker="memory://", set_as_current=False))
    app.config_from_object({setting: True}, namespace=namespace)
    double = named_task(app, name="double", base=TempusTask)(lambda number: number * 2)

    @scheduled("@hourly", retry=Retry(attempts=2))
    @app.task(bind=True, shared=False)
    def job(self):
        return double.delay(4).result / self.request.retries

    with Sandbox(app) as sandbox:
        assert double.delay(1).result == 2
        assert [(run.result, run.attempt) for run in sandbox.advance("90m")] == [(8, 2)]
    assert app.conf.task_always_eager


def test_a_session_joins_a_named_test_database(app, tempus, task, tmp_path, cleanup):
    url = f"sqlite:///{tmp_path / 'test.sqlite3'}"
    engine, work = create_engine(url), task(name="work")(lambda number: number)
    cleanup.callback(engine.dispose)
    with Sandbox(app, database_url=url) as sandbox, Session(engine) as session:
        for number, end in enumerate((session.rollback, session.commit)):
            tempus.submit(work.s(number), session=session)
            end()
        assert [run.result for run in sandbox.advance()] == [1]
