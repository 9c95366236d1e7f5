"""What `tempus --url` does, against a real Flower."""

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
    handled = dlq.replay(dlq.choose(None, None, all=True), None, None)
    assert (len(handled.done), handled.refused, site.driver.dlq.list()) == (10_001, {}, [])
