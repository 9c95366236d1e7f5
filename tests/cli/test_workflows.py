"""Workflows on the command line."""

import json
import re

FILE = """
jobs:
  - name: nightly
    workflow:
      chain:
        - group: [{task: extract, args: [eu]}, {http: "https://example.com/us"}]
        - {task: merge, kwargs: {api_key: s3cret}, retry: {attempts: 1}}
        - group: %s
"""


def test_a_workflow_from_a_file_is_shown_as_a_tree_and_resumed(cli, driver):
    cli.sync(FILE % json.dumps([{"task": "send"}] * 20))
    assert "s3cret" not in cli("export").output + cli("jobs show nightly").output
    cli("jobs edit nightly --description masked")
    workflow = driver.jobs.run("nightly").id
    for message in driver.dispatch():
        driver.finish(driver.claim(message), 1)
    driver.work(ValueError("[red]boom"))

    tree = cli(f"runs show {workflow}").output.partition("Steps\n")[2]
    assert re.match(r"chain *\n├── group *\n│   ├── extract  succeeded", tree)
    assert re.search(r"├── merge  failed .* ValueError: \[red\]boom", tree)
    assert "└── 20 steps of send: 20 skipped" in tree
    assert cli(re.search(r"runs list .*\d", tree)[0] + " --limit 0").output.count("send") == 20

    cli(f"dlq replay {workflow} --args [7]")
    merge = driver.work()[0]
    assert (merge.args, merge.kwargs) == ([7], {"api_key": "s3cret"})


def test_an_exported_workflow_that_lost_its_steps_starts_again(cli, driver):
    [workflow] = cli.json("runs submit --workflow '{chain: [{task: first}, {task: second}]}'")["ids"]
    driver.finish(driver.start())
    driver.work(ValueError())
    cli("dlq export letters.jsonl")
    tables = driver.store.tables
    for table in (tables.runs, tables.attempts, tables.canvases, tables.steps, tables.joins):
        driver.sql(table.delete())
    cli("dlq import letters.jsonl")
    cli(f"dlq replay {workflow}")
    assert [run.task for run in driver.work()] == ["first", "second"]
