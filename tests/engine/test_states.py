"""The table of transitions: who writes by it, what the database refuses, and its diagram in the manual.

Run this module to write the diagram.
"""

import ast
import re
from pathlib import Path

import pytest

from celery_tempus.engine.runs import runs, transitions
from celery_tempus.errors import StoreError
from celery_tempus.model.run import STATES
from celery_tempus.model.states import NEW, IllegalTransition, Transition
from tests.support.driver import START

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/architecture.md"
PICTURE = ROOT / "docs/img/states.svg"
GENERATED = re.compile(r"(?<=<!-- states: written by `make docs` -->\n).*(?=<!-- end of states -->)", re.S)
DRAWN = ("CREATE", "CREATE_QUEUED", "PUBLISH", "CLAIM", "FINISH")  # with the rest, no line could be followed
WRITERS = {"values", "update", "update_each", "execute", "execute_for", "insert", "insert_returning_seq"}


def label(transition):
    return transition.name.lower().replace("_", " ")


def arrows():
    retry = Transition.RETRY
    retry.check("running", *retry.after)
    drawn = [
        ("no row" if before == NEW else before, after, label(each))
        for each in (Transition[name] for name in DRAWN)
        for before in each.before
        for after in each.after
    ]
    return [*drawn, ("running", "pending", label(retry))]


def draw():
    """Write the picture. It has a background of its own, so that it reads on a dark page too."""
    import pygraphviz

    graph = pygraphviz.AGraph(directed=True, strict=False, bgcolor="#f8fafc", pad=0.2, ranksep=0.3)
    graph.node_attr.update(shape="box", style="rounded,filled", fillcolor="#e0e7ff", color="#3949ab")
    graph.node_attr.update(fontname="Helvetica", fontsize=12, height=0.35)
    graph.edge_attr.update(fontname="Helvetica", fontsize=11, color="#64748b", arrowsize=0.7)
    graph.add_node("no row", shape="plaintext", style="")
    for before, after, text in arrows():
        graph.add_edge(before, after, label=f" {text} ", id=f"{before}, {after}, {text}")
    graph.draw(PICTURE, prog="dot")


def diagram():
    def listed(states):
        return ", ".join("no row" if state == NEW else f"`{state}`" for state in states)

    rows = [
        f"| {label(each)} | {listed(each.before)} | {listed(each.after)} | {each.when} |"
        for each in Transition
    ]
    picture = f"![The usual ways of a run through its states](img/{PICTURE.name})"
    return "\n".join(
        [picture, "", "| transition | from | to | when |", "| --- | --- | --- | --- |", *rows, ""]
    )


def state_writes(source):
    """The lines that give a column named `state` to a statement, or insert into the runs table."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if ast.unparse(node.slice) == "'state'":
                yield node.lineno
        elif isinstance(node, ast.Dict):
            keys = {key.value for key in node.keys if isinstance(key, ast.Constant)}
            if "state" in keys and "run_id" not in keys:  # that is an attempt
                yield node.lineno
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in WRITERS:
            is_insert = re.match(r"tx\.insert\(tx\.tables\.runs\b|runs\.insert", ast.unparse(node))
            if is_insert or any(keyword.arg == "state" for keyword in node.keywords):
                yield node.lineno


def test_one_module_writes_the_state():
    engine = ROOT / "celery_tempus/engine"
    writers = {path.name for path in engine.rglob("*.py") if any(state_writes(path.read_text("utf-8")))}
    assert writers == {"transitions.py"}


def test_no_room_but_the_engine_writes_to_runs():
    writes = re.compile(
        r"\bruns\.(update|insert\w*|execute_for)\(|(insert|update_each)\([\w.]*tables\.runs\b"
    )
    paths = (ROOT / "celery_tempus").rglob("*.py")
    rooms = {path.relative_to(ROOT).parts[1] for path in paths if writes.search(path.read_text("utf-8"))}
    assert rooms == {"engine"}


@pytest.mark.parametrize(
    "line",
    [
        "runs.update(tx, rows, state='lost')",
        "table.update().values(state='lost')",
        "values = {'state': 'lost'}",
        "run['state'] = 'lost'",
        "tx.insert(tx.tables.runs, rows)",
    ],
)
def test_each_way_of_writing_the_state_is_noticed(line):
    assert list(state_writes(line)) == [1]


def test_the_table_reaches_every_state_and_no_other():
    assert {state for each in Transition for state in each.after} == set(STATES)
    assert {state for each in Transition for state in each.before} <= {NEW, *STATES}


def test_an_illegal_transition_raises_and_changes_nothing(driver):
    driver.save(every=60)
    [run] = driver.tick(60)
    with pytest.raises(IllegalTransition, match="SEND_AGAIN does not take a run from succeeded to pending"):
        driver.store.write(lambda tx: transitions.send_again(tx, [runs.find(tx, run.id)]))
    assert driver.runs.get(run.id) == run


def test_the_database_refuses_an_unknown_state_and_one_that_disagrees_with_the_times(driver):
    driver.save()
    run = driver.runs.get(driver.jobs.run("job").id)
    table = driver.store.tables.runs
    row = driver.store.read(runs.find, run.id)._asdict() | {"id": "other", "seq": 99}
    for values in (
        {"state": "banana"},
        {"state": "banana", "finished_at": START},
        {"state": "succeeded"},
        {"state": "running"},
        {"finished_at": START},
    ):
        for statement in (table.update().values(values), table.insert().values(row | values)):
            with pytest.raises(StoreError, match="runs_state_agrees"):
                driver.sql(statement)
    assert driver.history() == [run]


def test_a_run_that_the_first_release_made_fires_its_links(driver):
    driver.save("next")
    driver.save(then=["next"])
    driver.jobs.run("job")
    driver.sql(driver.store.tables.runs.update().values(has_links=None))
    assert [run.job for run in driver.work()] == ["job", "next"]


def test_the_manual_shows_the_table():
    assert GENERATED.search(PAGE.read_text("utf-8"))[0] == diagram(), "Run `make docs`."
    drawn = re.findall(r'<g id="(.+?)" class="edge">', PICTURE.read_text("utf-8"))
    assert sorted(drawn) == sorted(map(", ".join, arrows())), "Run `make docs`."


if __name__ == "__main__":
    PAGE.write_text(GENERATED.sub(diagram(), PAGE.read_text("utf-8")), "utf-8")
    draw()
