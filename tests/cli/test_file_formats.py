import re
from datetime import datetime, timezone
from pathlib import Path

import pytest

from celery_tempus.sources.files.job_files import MAX_BYTES

SAME_JOB = {
    "yaml": """\
x-shared: &shared {task: report, queue: slow}
jobs:
  - <<: *shared
    name: café
    queue: fast
    schedule: 0 3 * * *
    then:
      - job: alert
        on: failure
""",
    "json": """\
{"$schema": "jobs.schema.json", "jobs": [
  {"name": "café", "task": "report", "queue": "fast", "schedule": "0 3 * * *",
   "then": {"job": "alert", "on": "failure"}}]}
""",
    "toml": """\
[[jobs]]
name = "café"
task = "report"
queue = "fast"
schedule = "0 3 * * *"
then = [{job = "alert", on = "failure"}]
""",
}
BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
MERGE_BOMB = "x-0: &a0 {k: v}\n" + "".join(
    f"x-{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 40)
)
JOB = "- name: a\n  task: t\n"
UNREADABLE = {
    "star": ("yaml", JOB + "  schedule: */5 * * * *", ["line 3", "put quotes"]),
    "at": ("yaml", JOB + "  schedule: @daily", ["line 3", "put quotes"]),
    "tab": ("yaml", JOB + "\tqueue: q", ["line 3", "not tabs"]),
    "key twice": ("yaml", JOB + "  task: u", ["line 3", "'task' is given twice"]),
    "two documents": ("yaml", JOB + "---\n" + JOB, ["line 3", "single document"]),
    "code": ("yaml", JOB + "  args: !!python/object/apply:os.getpid []", ["line 3", "tags"]),
    "tag": ("yaml", JOB + "  paused: !!bool maybe", ["line 3", "tags"]),
    "own alias": ("yaml", JOB + "  args: &loop [*loop]", ["line 3", "*loop"]),
    "bomb": ("yaml", BOMB, ["aliases expanded"]),
    "merge bomb": ("yaml", MERGE_BOMB, ["aliases expanded"]),
    "text bomb": ("yaml", f"- &long {'x' * 100_000}\n" + "- *long\n" * 1000, ["aliases expanded"]),
    "deep yaml": ("yaml", "[" * 100_000, ["line 1", "nest"]),
    "fairly deep yaml": ("yaml", "[" * 101 + "]" * 101, ["nested more than 100"]),
    "deep json": ("json", "[" * 100_000, ["nested more than 100"]),
    "fairly deep json": ("json", "[" * 102 + "]" * 102, ["nested more than 100"]),
    "deep toml": ("toml", "a = " + "[" * 100_000, ["nested more than 100"]),
    "deep toml key": ("toml", "a." * 5000 + "a = ", ["nested more than 100"]),
    "large": ("yaml", "#" * (MAX_BYTES + 1), ["16 MiB"]),
    "latin-1": ("yaml", (JOB + "  queue: é").encode("latin-1"), ["line 3", "UTF-8"]),
    "misspelt list": ("yaml", "job: []", ["did you mean 'jobs'"]),
    "mapping": ("yaml", "jobs: {a: {task: t}}", ["must be a list"]),
    "comma": ("json", '[\n{"name": "a",}]', ["line 2", "comma"]),
    "json key twice": ("json", '[{"name": "a", "task": "t", "task": "u"}]', ["'task' is given twice in 'a'"]),
    "curly json": ("json", '[\n{"name": “a”}]', ["line 2", "curly"]),
    "curly toml": ("toml", "[[jobs]]\nname = “a”\n", ["line 2", "curly"]),
    "curly yaml": ("yaml", JOB + "  description: “Note: slow”", ["line 3", "curly"]),
    "no-break space": ("yaml", "- name:\xa0a\n  task: t", ["line 1 has a no-break space"]),
    "fence": ("json", "```json\n[]\n```", ["line 1", "```"]),
    "toml syntax": ("toml", "[[jobs]]\nname = a", ["line 2"]),
}


@pytest.mark.parametrize("format", SAME_JOB)
def test_each_format_also_as_windows_saves_it(format, cli):
    text, name = SAME_JOB[format], f"jobs.{format}"
    cli.sync("\ufeff" + text.replace("\n", "\r\n"), name)
    link = {"job": "alert", "on": "failure"}
    assert cli.json("export") == [
        {"name": "café", "task": "report", "queue": "fast", "schedule": "0 3 * * *", "then": [link]}
    ]
    assert cli.sync(text, name).stdout == "1 unchanged.\n"


@pytest.mark.parametrize("format", SAME_JOB)
def test_the_manuals_example(format, cli):
    page = (Path(__file__).parents[2] / "docs" / "job-files.md").read_text(encoding="utf-8")
    (example,) = re.findall(rf"^```{format}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert "created" in cli.sync(example, f"jobs.{format}").stdout


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_file_changes_nothing(case, cli, tmp_path):
    format, content, expected = UNREADABLE[case]
    message = cli.sync(content, f"jobs.{format}", code=1).stderr
    assert [part for part in [f"jobs.{format}", *expected] if part not in message] == [], message
    assert not (tmp_path / "store.sqlite3").exists()


def test_a_fields_type_decides_what_yaml_leaves_open(cli, driver):
    cli.sync(
        "- name: no\n  task: 007\n  paused: yes\n  priority: 010\n  starts_at: 2027-03-01T09:00:00Z\n"
        "  args: [08:30, 1:30, 2027-03-01, 'no', !!str 5, 1.5, true, ~]\n  kwargs: {on: 1, 2: 3}\n"
    )
    job = driver.jobs.get("no")
    assert (job.task, job.paused, job.priority) == ("007", True, 10)
    assert job.starts_at == datetime(2027, 3, 1, 9, tzinfo=timezone.utc)
    assert job.args == ["08:30", "1:30", "2027-03-01", "no", "5", 1.5, True, None]
    assert job.kwargs == {"on": 1, "2": 3}


def test_in_arguments_nothing_decides_so_the_job_is_refused(cli, driver):
    values = ["no", "NO", "on", "0755", "0x1f", "1e3", ".inf"]
    text = "".join(f"- {{name: job{value}, task: t, kwargs: {{x: [{value}]}}}}\n" for value in values)
    refusals = cli.sync(text + JOB, code=3).stderr.splitlines()
    for line, (value, refusal) in enumerate(zip(values, refusals, strict=True), 1):
        assert f"Job 'job{value}' is refused: kwargs: on line {line}, {value} is ambiguous" in refusal
    assert [job.name for job in driver.jobs] == ["a"]


def test_curly_quotes_and_forgotten_values_get_the_job_refused(cli, driver):
    curly = ["task: “shop.t”", "queue: „slow“", "args: [“a, b”]", "kwargs: {“to”: 1}", "then: [{job: «a»}]"]
    empty = ["schedule: ", "timezone: ", "queue: ", "retry: "]
    lines = [line if line.startswith("task") else f"task: t, {line}" for line in curly + empty]
    text = "".join(f"- {{name: job{number}, {line}}}\n" for number, line in enumerate(lines, 1))
    meant = "  schedule: null\n  description: “Slow” and big\n  args: ['“a”']\n  kwargs: {to: }\n"
    refusals = cli.sync(text + JOB + meant, code=3).stderr.splitlines()
    causes = ["the quotes are curly"] * len(curly) + ["it has no value"] * len(empty)
    for number, (cause, refusal) in enumerate(zip(causes, refusals, strict=True), 1):
        assert f"on line {number}, {cause}" in refusal
    (job,) = driver.jobs
    assert (job.description, job.args, job.kwargs) == ("“Slow” and big", ["“a”"], {"to": None})
    assert cli.sync(cli("export").stdout).stdout == "1 unchanged.\n"
