"""What users write, run by Celery's tracer in the sandbox."""

import logging
from datetime import timedelta

import pytest
from celery import chain, chord, group, signature
from celery.exceptions import ChordError, Ignore

from celery_tempus import Job, Limit, Link, Retry, TempusTask, scheduled, signals
from celery_tempus.engine.workflows import replacing
from celery_tempus.errors import InvalidInput, RunFailed
from celery_tempus.model import canvas as canvas_module
from celery_tempus.model import codec
from tests.workflows.conftest import states

MEBIBYTE = 2**20


def ended(shop, canvas):
    handle = shop.tempus.submit(canvas)
    shop.sandbox.advance("1h")
    return shop.tempus.runs.get(handle.id)


def test_a_scheduled_canvas_is_one_run_with_steps(shop, batches):
    nightly = chain(group(shop.add.s(1, 2), shop.add.s(3, 4)), shop.total.s(), shop.add.s(5))
    assert scheduled("0 2 * * *", name="nightly")(nightly) is nightly
    shop.sandbox.advance("3h")

    [run] = shop.tempus.runs.list(job="nightly")
    steps = shop.tempus.runs.list(workflow=run.id)[::-1]
    assert (run.state, run.result) == ("succeeded", 15)
    assert [step.args for step in steps] == [[1, 2], [3, 4], [[3, 7]], [10, 5]]
    assert {(step.workflow_id, step.planned_at, step.trigger) for step in steps} == {
        (run.id, run.planned_at, "step")
    }


@pytest.mark.parametrize(
    ("canvas", "result"),
    [
        ({"group": []}, []),
        ({"chain": [{"group": []}, {"task": "total"}]}, 0),
        ({"chain": [{"group": [{"task": "add", "args": [1, 2]}]}, {"task": "total"}]}, 3),
        ({"group": [{"task": "add", "args": [1, 2]}, {"group": []}, {"chain": [{"group": []}]}]}, [3, []]),
    ],
)
def test_in_data_a_group_always_gives_a_list(shop, canvas, result):
    assert shop.tempus.submit(canvas).wait() == result


def test_a_backfill_and_its_links_work_on_the_day_that_is_backfilled(shop):
    shop.tempus.jobs.save(Job(name="load", task="planned"))
    shop.tempus.jobs.save(
        Job(name="day", workflow=group(shop.planned.s()), schedule="@daily", then=[Link("load")])
    )
    [run] = shop.tempus.jobs.backfill("day", "2029-12-24", "2029-12-24T12:00")
    shop.sandbox.advance()

    [load] = shop.tempus.runs.list(job="load")
    assert [load.result] == shop.tempus.runs.get(run.id).result == ["2029-12-24T00:00:00+00:00"]
    assert load.due_at == shop.sandbox.now


def test_a_link_passes_its_result_to_a_workflows_first_steps(shop):
    shop.tempus.jobs.save(Job(name="next", workflow=group(shop.add.s(1), shop.add.si(0, 0))))
    shop.tempus.jobs.save(
        Job(name="first", workflow=shop.add.s(2, 3) | shop.add.s(1), then=[Link("next", pass_result=True)])
    )
    shop.tempus.jobs.run("first")
    shop.sandbox.advance()
    assert shop.tempus.runs.list(job="next")[0].result == [7, 0]


def test_a_failure_skips_what_depends_on_it_and_a_replay_resumes(shop, batches):
    dead = []

    def on_dead(run, **_):
        dead.append(run.id)

    signals.run_dead.connect(on_dead)
    shop.broken.add("b")
    s = shop.s
    run = ended(shop, chain(s("a"), group(s("b") | s("c"), s("d")), s("e")))
    signals.run_dead.disconnect(on_dead)

    assert (run.state, run.error) == ("failed", "Step step failed: KeyError: 'b'")
    assert "raise KeyError(name)" in run.traceback
    assert states(shop.tempus, run.id) == {
        "a": "succeeded",
        "b": "failed",
        "c": "skipped",
        "d": "succeeded",
        "e": "skipped",
    }
    assert [letter.id for letter in shop.tempus.dlq.list()] == dead == [run.id]
    [failed] = shop.tempus.runs.list(workflow=run.id, state="failed")
    assert run.id in shop.tempus.dlq.replay([failed.id]).refused[failed.id]

    shop.broken.clear()
    shop.calls.clear()
    [resume] = shop.tempus.dlq.replay([run.id])
    assert resume.wait() == ["e", [["c", ["b", "a"]], ["d", "a"]]]
    assert shop.calls == ["b", "c", "e"]


def test_corrected_arguments_go_to_the_failed_step_and_stay(shop):
    run = ended(shop, shop.add.s(1, 2) | shop.add.s("x") | shop.s("last"))
    with pytest.raises(InvalidInput, match="do not fit the task add"):
        shop.tempus.dlq.replay([run.id], args=[1])
    [again] = shop.tempus.dlq.replay([run.id], args=[3, "y"])
    shop.sandbox.advance()
    [unchanged] = shop.tempus.dlq.replay([again.id])
    shop.sandbox.advance()
    assert shop.tempus.runs.list(workflow=unchanged.id, state="failed")[0].args == [3, "y"]
    [mended] = shop.tempus.dlq.replay([unchanged.id], args=[3, 4])
    assert mended.wait() == ["last", 7]


def test_an_errback_fires_once_with_celerys_arguments(shop):
    @shop.task
    def by_id(task_id):
        shop.calls.append(("by id", task_id))

    shop.broken.add("b")
    failing = shop.s("b").on_error(shop.errback.s(label="own")).on_error(by_id.s())
    run = ended(shop, chain(shop.s("a"), failing, shop.s("c").on_error(shop.errback.s(label="never"))))

    [failed] = shop.tempus.runs.list(workflow=run.id, state="failed")
    (_, request_id, task, error, traceback, label), by_its_id = shop.calls[2:]
    assert (request_id, task, repr(error), label) == (failed.id, "step", "KeyError('b')", "own")
    assert traceback == failed.traceback
    assert by_its_id == ("by id", failed.id)


def test_a_chords_errback_fires_once_however_many_members_fail(shop):
    shop.broken.update("ab")
    run = ended(shop, chord([shop.s("a"), shop.s("b")], shop.s("c").on_error(shop.errback.s())))
    [(_, request_id, _, error, _, _)] = shop.calls[2:]
    assert request_id == shop.tempus.runs.list(workflow=run.id, state="skipped")[0].id
    assert isinstance(error, ChordError)
    assert "KeyError('a')" in str(error)


def test_an_errback_can_be_a_canvas_and_one_that_never_fires_leaves_no_run(shop, batches):
    canvas = shop.s("a").on_error(shop.s("x") | shop.s("y")) | shop.s("b")
    assert states(shop.tempus, ended(shop, canvas).id) == {"a": "succeeded", "b": "succeeded"}
    shop.broken.add("a")
    assert ended(shop, canvas).state == "failed"
    assert shop.calls == ["a", "b", "a", "x", "y"]


def test_a_steps_own_retry_wins_then_the_jobs_then_its_tasks(shop):
    @shop.task(base=TempusTask, retry_policy=Retry(4))
    def stubborn():
        raise ValueError

    steps = group(stubborn.s().set(retry=Retry(2), queue="own"), stubborn.s())
    shop.tempus.jobs.save(Job(name="job", workflow=steps, retry=Retry(3), queue="slow"))
    of_job, alone = shop.tempus.jobs.run("job"), ended(shop, steps)
    assert [(s.attempt, s.queue) for s in shop.tempus.runs.list(workflow=of_job.id)] == [
        (3, "slow"),
        (2, "own"),
    ]
    assert [step.attempt for step in shop.tempus.runs.list(workflow=alone.id)] == [4, 2]
    assert shop.tempus.runs.get(of_job.id).attempt == 1


def test_a_steps_countdown_counts_from_its_turn(shop):
    run = ended(shop, shop.s("a").set(countdown=10) | shop.s("b").set(countdown=20, expires=5))
    assert run.state == "succeeded"
    assert (run.started_at - run.created_at, run.finished_at - run.created_at) == (
        timedelta(seconds=10),
        timedelta(seconds=30),
    )


def test_a_step_that_raises_ignore_stops_what_follows(shop):
    @shop.task
    def nothing_to_do():
        raise Ignore

    run = ended(shop, nothing_to_do.s() | shop.s("a"))
    assert (run.state, shop.calls, shop.tempus.dlq.list()) == ("cancelled", [], [])


def test_results_are_passed_and_kept_up_to_their_limits(shop, monkeypatch):
    @shop.task
    def text(size):
        return "x" * size

    @shop.task(bind=True)
    def lengths(self, texts):
        if not self.request.retries:
            raise self.retry(countdown=1)
        return list(map(len, texts))

    most = MEBIBYTE - 2
    assert ended(shop, chord([text.s(most), text.s(most)], lengths.s())).result == [most, most]
    assert len(ended(shop, text.s(1) | text.si(3 * MEBIBYTE)).result) == 3 * MEBIBYTE
    assert ended(shop, text.s(most + 1) | text.si(1)).result == "x"
    assert "not JSON, or is over 1 MiB" in ended(shop, text.s(most + 1) | lengths.s()).error

    monkeypatch.setattr(codec, "MAX_WORKFLOW_BYTES", 100)
    assert "more than 16 MiB" in ended(shop, chord([text.s(60), text.s(60)], lengths.s())).error
    run = ended(shop, group(text.s(60), text.s(60)))
    assert (run.state, run.result_is_cut) == ("succeeded", True)


def test_a_call_that_replaces_itself_ends_with_its_steps(shop, batches):
    call = shop.fan_out.delay(list("abcde"))
    assert call.get() == list("abcde")
    run = shop.tempus.runs.get(call.id)
    assert (run.state, run.result, len(shop.tempus.runs.list(workflow=run.id))) == (
        "succeeded",
        list("abcde"),
        5,
    )


def test_a_replaced_call_fails_with_its_steps_exception_and_resumes(shop, batches):
    shop.broken.add("b")
    call = shop.fan_out.delay(list("abc"))
    with pytest.raises(KeyError, match="b"):
        call.get()
    shop.broken.clear()
    [resume] = shop.tempus.dlq.replay([call.id])
    assert resume.wait() == list("abc")
    assert shop.calls == ["fan out", "a", "b", "c", "b"]


def test_a_resume_corrects_a_step_inside_a_replacement(shop, batches):
    shop.broken.add("b")
    run = ended(shop, shop.fan_out.s(list("abc")) | shop.s("end"))
    [resume] = shop.tempus.dlq.replay([run.id], kwargs={"name": "B"})
    assert resume.wait() == ["end", list("aBc")]
    assert shop.calls == ["fan out", "a", "b", "c", "B", "end"]


def test_a_task_can_page_by_replacing_itself_until_the_limit_of_steps(shop, monkeypatch):
    monkeypatch.setattr(replacing, "MOST_STEPS", 105)

    @shop.task(bind=True)
    def down(self, levels):
        return self.replace(down.s(levels - 1)) if levels else "bottom"

    assert shop.tempus.submit(down.s(105)).wait() == "bottom"
    monkeypatch.setattr(replacing, "MOST_STEPS", 3)
    with pytest.raises(RunFailed, match="refused: a workflow has at most 100,000 steps"):
        shop.tempus.submit(down.s(4)).wait()


@pytest.mark.parametrize(
    "shape", [lambda step: chord([step], step.type.si(0, 0)), lambda step: step | step.type.s(0)]
)
def test_a_replacement_whose_ids_were_handed_out_stays_celerys(shop, shape):
    @shop.task(bind=True, base=TempusTask)
    def launch(self):
        return self.replace(shape(shop.add.s(1, 2).set(task_id="watched")))

    call = launch.delay()
    shop.sandbox.advance()
    assert shop.app.AsyncResult("watched").result == 3
    assert shop.tempus.runs.get(call.id).state == "sent"


@pytest.mark.parametrize(
    ("broken", "ignores", "state"), [("", False, "SUCCESS"), ("a", False, "FAILURE"), ("", True, "PENDING")]
)
def test_the_result_backend_hears_how_a_job_that_replaced_itself_ended(shop, broken, ignores, state):
    shop.fan_out.ignore_result = ignores
    shop.broken.update(broken)
    shop.tempus.jobs.save(Job(name="job", task="fan_out", args=[["a"]]))
    run = shop.tempus.jobs.run("job")
    shop.sandbox.advance()
    assert shop.app.AsyncResult(run.id).state == state


def test_a_replacement_that_cannot_be_stored_fails_its_run(shop):
    @shop.task(bind=True, base=TempusTask)
    def careless(self):
        return self.replace(group(shop.add.s(1, 2), shop.add.s(object(), 2)))

    run = ended(shop, careless.s())
    assert (run.state, run.attempt) == ("failed", 1)
    assert "group[1]: args: cannot be stored as JSON" in run.error


def test_inside_celerys_own_canvas_replace_stays_celerys(shop):
    @shop.task(bind=True, base=TempusTask)
    def delegate(self):
        return self.replace(shop.add.s(1, 2))

    chained = (delegate.s() | shop.add.s(4)).delay()
    assert chained.get() == 7
    assert shop.tempus.runs.get(chained.parent.id).state == "sent"


def test_the_replay_of_a_member_of_celerys_own_chord_says_that_the_join_will_not_run(shop):
    @shop.task(base=TempusTask, retry_policy=None)
    def member():
        raise ValueError

    member.apply_async(chord=shop.total.s().set(task_id="join"), group_id="g", group_index=0)
    shop.sandbox.advance()
    [letter] = shop.tempus.dlq.list()
    replays = shop.tempus.dlq.replay([letter.id])
    assert "the join will not run" in replays.warnings[letter.id]
    assert "the join will not run" in shop.tempus.runs.get(letter.id).reason


def nested(levels):
    return {"group": [nested(levels - 1)]} if levels else {"task": "add", "args": [1, 2]}


@pytest.mark.parametrize(
    ("canvas", "message"),
    [
        ({"chain": []}, "a chain needs a step"),
        ({"chain": "add"}, "chain: must be a list"),
        ({"chain": [{"group": [{"task": "x"}, 7]}]}, r"chain\[0\].group\[1\]: must be a step"),
        (
            {"group": [{"task": "x", "kwarg": {}}]},
            r"group\[0\]: unknown field 'kwarg'; did you mean 'kwargs'",
        ),
        ({"group": [{"task": "x"}], "queue": "q"}, "a group has no field 'queue'"),
        ({"group": [{"task": "x", "args": [{1}]}]}, r"group\[0\]: args: cannot be stored"),
        ({"group": [{"task": "x", "args": ["x" * 2 * MEBIBYTE]}]}, r"group\[0\]: the arguments take"),
        ({"group": [{"task": "x", "options": {"chord": {}}}]}, "options: chord"),
        ({"group": [{"task": "x", "link_error": {"http": "ftp://x"}}]}, r"link_error\[0\]: http: url"),
        ({"group": [{"http": "/path"}]}, "only a project's job"),
        (
            {"chain": [{"task": "x"}, {"task": "add", "args": [1, 2]}]},
            r"chain\[1\]: the arguments do not fit",
        ),
        ({"group": [{"task": "x"}] * 21}, r"group\[20\]: a workflow has at most"),
        (nested(101), "at most 100 levels"),
    ],
)
def test_a_bad_canvas_is_refused_whole_with_the_path_to_the_part(shop, monkeypatch, canvas, message):
    monkeypatch.setattr(canvas_module, "MOST_STEPS", 20)
    with pytest.raises(InvalidInput, match=message):
        shop.tempus.submit(canvas)
    with pytest.raises(InvalidInput, match=f"workflow: .*{message}"):
        shop.tempus.jobs.save({"name": "job", "workflow": canvas})
    assert (shop.tempus.runs.list(), shop.tempus.jobs.list()) == ([], [])


def test_a_hundred_levels_are_stored_and_run(shop):
    shop.tempus.jobs.save({"name": "deep", "workflow": nested(100)})
    assert shop.tempus.jobs.run("deep").wait() == [3]


def test_scheduled_takes_a_signature_and_reports_a_function_that_is_no_task(shop, caplog):
    scheduled("@hourly")(shop.add.s(1, 2).set(queue="sums"))
    scheduled("@hourly", name="by name")(signature("total", [[1, 1]], app=shop.app))

    @scheduled("@hourly")
    def forgotten(): ...

    with pytest.raises(TypeError, match="give one"):
        scheduled("@hourly")(group(shop.add.s(1, 2)))
    with caplog.at_level(logging.ERROR):
        runs = shop.sandbox.advance("1h")
    assert {(run.job, run.queue, run.result) for run in runs} == {
        ("add", "sums", 3),
        ("by name", "celery", 2),
    }
    assert f"{forgotten.__qualname__}, which is no task" in caplog.text


def test_steps_have_their_own_limits_their_workflows_and_a_replaced_run_holds_no_slot(shop):
    slow, one = Limit("slow", rate="1/m"), Limit("one", concurrency=1)
    steps = group(shop.s("a").set(limits=[slow]), shop.s("b").set(limits=[slow]), shop.fan_out.s(["c", "d"]))
    shop.tempus.jobs.save(Job(name="job", workflow=steps, limits=[one]))
    assert {limit.name for limit in shop.tempus.limits.list()} == {"slow", "one"}
    shop.tempus.limits.set("one", concurrency=0)
    workflow = shop.tempus.jobs.run("job")
    shop.sandbox.advance()
    assert {step.waiting_for for step in shop.tempus.runs.list(workflow=workflow.id)} == {"limit"}

    shop.tempus.limits.reset("one")
    shop.sandbox.advance()
    assert sorted(shop.calls) == ["a", "c", "d", "fan out"]
    assert workflow.wait(61) == ["a", "b", ["c", "d"]]


def test_a_canvass_limits_hold_for_all_its_steps_and_their_replacements(shop):
    run = ended(shop, (shop.s("a") | shop.fan_out.si(["b"])).set(limits=[Limit("slow", rate="1/m")]))
    assert run.finished_at - run.started_at == timedelta(minutes=2)


def test_a_step_that_the_database_has_forgotten_is_dropped_with_an_error(shop, caplog):
    @shop.task
    def restore_a_backup():
        shop.tempus.store.write(lambda tx: tx.execute(tx.tables.runs.delete()))

    shop.tempus.submit(group(restore_a_backup.s(), shop.s("a")))
    shop.sandbox.advance()
    assert (shop.calls, shop.tempus.runs.list()) == ([], [])
    assert [
        record.levelname for record in caplog.records if "no longer has its workflow" in record.message
    ] == ["ERROR"]


def test_chunks_are_a_group_of_steps_on_their_tasks_queue(shop):
    shop.app.conf.task_routes = {"add": {"queue": "sums"}}
    shop.app.amqp.flush_routes()
    shop.app.amqp.router = shop.app.amqp.Router()
    run = ended(shop, shop.add.chunks(((number, 1) for number in range(3)), 2))
    assert run.result == [[1, 2], [3]]
    assert [step.queue for step in shop.tempus.runs.list(workflow=run.id)] == ["sums", "sums"]


def test_a_join_waits_for_chunks_and_a_failed_chunk_fails_the_workflow(shop):
    joined = ended(shop, chord(shop.add.chunks([(1, 1), (2, 2), (3, 3)], 2), shop.s("join")))
    assert joined.result == ["join", [[2, 4], [6]]]
    assert ended(shop, shop.add.chunks([(1, 1), (2, "two")], 1)).state == "failed"
