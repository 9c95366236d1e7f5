"""What `tempus --url` does, against a real Flower."""

import json
import shlex

from click.testing import CliRunner

from celery_tempus.cli.main import tempus
from celery_tempus.cli.remote import RemoteAdmin
from celery_tempus.engine.access import api_keys
from celery_tempus.engine.runs import new_runs, transitions
from celery_tempus.model.call import Call
from celery_tempus.model.states import Transition


def add_dead_letters(tx, number):
    dead = {"ends_as": "failed", "wake_at": None, "finished_at": tx.now, "dead_at": tx.now}
    call = Call(task="work")
    new = [new_runs.new_run(tx, call, '{"task": "work"}', "call", tx.now, **dead) for _ in range(number)]
    transitions.insert(tx, new, Transition.IMPORT)


def test_more_dead_letters_than_one_request_takes_are_replayed(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    store = site.driver.store
    store.write(add_dead_letters, 10_001)
    _, key = store.write(api_keys.create, None, "test")
    dlq = RemoteAdmin(site.flower.url, key).dlq
    handled = dlq.replay(counted=dlq.count().counted)
    assert (len(handled.done), handled.refused, site.driver.dlq.list()) == (10_001, {}, [])


def test_commands_answer_through_the_api_as_they_do_on_the_store(site):
    _, key = site.driver.store.write(api_keys.create, None, "test")

    def remote(line, code=0):
        words = ["--url", site.flower.url, "--key", key, *shlex.split(line), "--json"]
        result = CliRunner().invoke(tempus, words, env={"no_proxy": "*"}, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if result.stdout else result.stderr

    assert remote("jobs add 'a/b c' --task work --cron @daily --args [1]")["args"] == [1]
    assert "already" in remote("jobs add 'a/b c' --task work", code=1)
    remote("jobs pause 'a/b c' --reason repairs")
    assert [job["pause_reason"] for job in remote("jobs list --state paused")] == ["repairs"]
    assert len(remote("jobs backfill 'a/b c' 2020-01-01 2020-01-02")["ids"]) == 2
    run = remote("jobs run 'a/b c' --timeout 0", code=4)
    remote(f"runs cancel {run['id'][:8]}")
    assert [found["id"] for found in remote("runs list --state cancelled --state lost")] == [run["id"]]
    assert len(remote("runs cancel --job 'a/b c' --trigger backfill --since 2020-01-01 -y")["done"]) == 2
    assert remote("jobs run 'a/b c' --args [2]")["args"] == [2]
    (submitted,) = remote("runs submit work --after 1d --max-wait 1h --key 'cart/5 a'")["ids"]
    remote("runs cancel --key 'cart/5 a'")
    shown = remote("runs show --key 'cart/5 a'")
    assert (shown["id"], shown["state"]) == (submitted, "cancelled")
    assert "no job named 'typo'" in remote("dlq list --job typo", code=1)


def test_more_ids_than_one_request_takes_are_sent_in_several(site, monkeypatch):
    monkeypatch.setattr("celery_tempus.cli.remote._PER_REQUEST", 2)
    monkeypatch.setenv("no_proxy", "*")
    site.driver.save("a")
    ids = [site.run("a", ValueError()) for _ in range(3)]
    remote = RemoteAdmin(site.flower.url, site.post("keys", {"project": None})["key"])
    assert [*remote.dlq.discard(ids=ids).done] == ids
    assert [action["runs"] for action in site.get("actions", action="discarded")["items"]] == [1, 2]
