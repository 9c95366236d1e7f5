"""Random canvases under random failures, duplicates, cancels and resumes, against a plain evaluator."""

import json
from collections import Counter
from random import Random

import pytest

from celery_tempus.engine.runs import finishing
from celery_tempus.model.canvas import checked
from celery_tempus.model.outcome import Outcome, Replacement
from celery_tempus.model.run import UNFINISHED
from tests.workflows.conftest import use_tiny_batches
from tests.workflows.evaluator import Canvases, Expected, result_of


class Trial:
    """Plays beat, the workers and an operator for one workflow and its resumes."""

    def __init__(self, driver, seed):
        self.driver, self.random = driver, Random(seed)
        canvases = Canvases(self.random)
        self.canvas = {"chain": [canvases.part(3)]}
        self.expected = Expected(canvases.replacements)
        self.result, _ = self.expected.evaluate(self.canvas)
        self.failure_rate = self.random.choice([0, 0.1, 0.3])
        self.cancel_rate = self.random.choice([0, 0, 0, 0.02])
        self.succeeded = set()  # the bodies, across resumes

    def play(self):
        workflow = self.driver.submit(self.canvas).id
        while (run := self.run_to_its_end(workflow)).state == "failed":
            assert [letter.id for letter in self.driver.dlq.list()] == [run.id]
            assert any(
                step.id in run.reason for step in self.steps(run.id) if step.kwargs.get("name") in self.failed
            )
            self.failure_rate /= 2
            [replay] = self.driver.dlq.replay([run.id])
            workflow = replay.id
        if run.state == "succeeded":
            assert run.result == self.result
            assert self.succeeded == set(self.expected.args)
        else:
            assert (run.state, bool(self.cancels)) == ("cancelled", True)
        return run.state

    def run_to_its_end(self, workflow):
        driver, random = self.driver, self.random
        self.started, self.failed, self.cancels = Counter(), set(), set()
        messages, running = [], []
        while True:
            if random.random() < 0.5 or not (messages or running):
                messages += driver.dispatch()
                if not (messages or running):
                    break
            if random.random() < self.cancel_rate:
                target = random.choice(
                    [workflow, *(step.id for step in self.steps(workflow))][:: random.choice([1, 99])]
                )
                self.cancels.update([target] if driver.runs.cancel(target) else [])
            if messages and (not running or random.random() < 0.6):
                message = messages.pop(random.randrange(len(messages)))
                messages += [message] * (random.random() < 0.2)
                if claim := driver.claim(message):
                    running.append((claim, self.check_start(workflow, driver.runs.get(message.run_id))))
            elif running:
                self.end(*running.pop(random.randrange(len(running))))
        self.check_ending(workflow)
        return driver.runs.get(workflow)

    def steps(self, workflow):
        return self.driver.runs.list(workflow=workflow, limit=None)[::-1]

    def check_start(self, workflow, step):
        name = step.kwargs["name"]
        self.started[name] += 1
        assert self.started[name] == 1
        assert workflow not in self.cancels
        assert self.driver.runs.get(workflow).state == "running"
        if step.task == "errback":
            assert self.failed & self.expected.watches[name][1]
        else:
            assert name not in self.succeeded
            assert self.expected.needs[name] <= self.succeeded
            assert step.args == self.expected.args[name]
        return step

    def end(self, claim, step):
        name = step.kwargs["name"]
        if step.task == "errback":
            outcome = Outcome("succeeded")
        elif self.random.random() < self.failure_rate:
            self.failed.add(name)
            outcome = Outcome(self.random.choice(["failed", "timeout", "lost"]), error="Boom")
        elif name in self.expected.replacements:
            canvas, *size = checked(self.expected.replacements[name])
            call = {"task": step.task, "args": step.args, "kwargs": step.kwargs, "workflow": canvas}
            outcome = Outcome("sent", replacement=Replacement(json.dumps(call), *size))
        else:
            outcome = Outcome("succeeded", json.dumps(result_of(name, step.args)))
        if step.task == "work" and not outcome.error:
            self.succeeded.add(name)
        if outcome.replacement and self.driver.runs.get(step.id).cancel_requested:
            self.succeeded.discard(name)  # its replacement is dropped, so a resume runs it again
        self.driver.finish(claim, outcome)
        if self.random.random() < 0.2:  # the answer was lost, and the worker writes it again
            self.driver.store.write(finishing.finish, claim.header, claim.token, outcome)

    def check_ending(self, workflow):
        assert self.driver.runs.list(state=UNFINISHED) == []
        state = self.driver.runs.get(workflow).state
        if not self.cancels:
            assert state == ("failed" if self.failed else "succeeded")
            for name, needs in self.expected.needs.items():  # other branches finish
                is_inner = any(name in str(canvas) for canvas in self.expected.replacements.values())
                if needs <= self.succeeded and not is_inner:
                    assert name in self.succeeded | self.failed
            for name, (watched, _) in self.expected.watches.items():
                assert self.started[name] == 1 or not watched & self.failed


@pytest.mark.parametrize("is_batched", [False, True], ids=["at once", "in batches"])
def test_random_workflows_do_what_a_plain_evaluator_says(driver, monkeypatch, database_url, is_batched):
    if is_batched:
        use_tiny_batches(monkeypatch)
    seeds = range(25 if database_url.startswith("sqlite") else 6)
    endings = Counter(Trial(driver, seed + 1000 * is_batched).play() for seed in seeds)
    assert endings["succeeded"] > len(seeds) / 2
    assert driver.runs.list(state="failed")
