import json

from celery_tempus.api import submitting


def test_a_one_shot_is_submitted_found_and_cancelled_by_its_key(cli, driver):
    line = "runs submit remind --args [5] --queue mail --after 1d --max-wait 1h --key cart/5"
    (first,), (second,) = cli.json(line)["ids"], cli.json(line)["ids"]
    shown = cli.json("runs show --key cart/5")
    assert (shown["id"], shown["key"], shown["args"], shown["queue"]) == (second, "cart/5", [5], "mail")
    assert [action["action"] for action in shown["actions"]] == ["submitted"]
    assert (driver.runs.get(second).due_at - driver.runs.get(first).created_at).total_seconds() == 3600
    assert [run["id"] for run in cli.json(f"runs list --task remind --key cart/5 --after {second[:8]}")] == [
        first
    ]
    assert "is cancelled" in cli("runs cancel --key cart/5").output
    assert "No run has the key" in cli("runs cancel --key other", 1).output
    for wrong in ("runs show", f"runs cancel {first} --key cart/5", "runs submit", "runs submit a --file -"):
        cli(wrong, 2)


def test_a_file_is_submitted_whole_or_not_at_all(cli, driver):
    lines = [json.dumps({"task": "remind", "args": [number], "after": 60}) for number in range(3)]
    assert "line 4" in cli("runs submit --file -", 1, input="\n".join([*lines, '{"tsak": 1}'])).output
    assert driver.history() == []
    assert "3 runs" in cli("runs submit --file -", input="\n\n".join(lines)).output
    assert [run.args for run in driver.history()] == [[0], [1], [2]]


def test_a_file_is_read_as_its_lines_are_checked(cli, monkeypatch):
    prepare, checked = submitting.prepare, []
    monkeypatch.setattr(submitting, "prepare", lambda *a: checked.append(a[2]) or prepare(*a))
    assert "line 3" in cli("runs submit --file -", 1, input='{"task": "a"}\n{"task": "b"}\n{').output
    assert [signature.task for signature in checked] == ["a", "b"]


def test_jobs_are_tagged_paged_and_run_with_arguments(cli):
    for name in ("a-1", "a-2", "b-1"):
        cli(f"jobs add {name} --task report --kwargs '{{customer: 7}}' --tag x --tag {name}")
    assert [job["tags"] for job in cli.json("jobs list --tag x --prefix a- --after a-1")] == [["x", "a-2"]]
    assert cli.json("jobs run a-1 --kwargs '{format: csv}'")["kwargs"] == {"customer": 7, "format": "csv"}


def test_a_bad_file_names_one_line_and_the_cause(cli):
    runs = [{"task": "a"}, {"task": "b"}]
    for text in (json.dumps(runs), json.dumps(runs, indent=2), json.dumps(runs[0], indent=2)):
        assert "line 1: write one whole JSON object" in cli("runs submit --file -", 1, input=text).output
    assert "line 2: Expecting" in cli("runs submit --file -", 1, input='{"task": "a"}\n{"task"}').output
    assert "end in CR alone" in cli("runs submit --file -", 1, input='{"task": "a"}\r{"task": "b"}').output
