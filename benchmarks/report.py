"""Writes what follows from the figures: the page, its charts, the scorecard and the README's headline."""

import re

from benchmarks import chart, page
from benchmarks.figures import Figures, number, table
from benchmarks.results import OFFICIAL, ROOT
from benchmarks.targets import TARGETS

README = ROOT / "README.md"
HEAD = ["case", "target", "goal", "measured", "verdict", "at"]


def write(cases, place):
    """Returns the targets that have a figure, for the terminal."""
    chart.draw_all(Figures(cases), place.page.parent / "img")
    place.page.write_text(page.render(cases), encoding="utf-8")
    place.scorecard.write_text(scorecard(cases), encoding="utf-8")
    if place == OFFICIAL:
        README.write_text(with_headline(README.read_text(encoding="utf-8"), cases), encoding="utf-8")
    rows = [row for targets in TARGETS.values() for row in _rows(cases, targets) if row[3]]
    return f"\n{table(HEAD, rows)}\n\nWritten to {place.page} and {place.scorecard}"


def with_headline(readme, cases):
    block = f"<!-- bench -->\n{page.render(cases, 'headline.md.j2')}<!-- /bench -->"
    return re.sub(r"<!-- bench -->.*?<!-- /bench -->", lambda _: block, readme, flags=re.DOTALL)


def scorecard(cases):
    parts = [
        "# Scorecard",
        "`make bench` writes this from `results.json`. A target is missed, whatever its figure, if a message"
        " or a task of ours was missing or doubled.",
        *([Figures(cases).setting(*cases)] if cases else []),
        *(f"## {title}\n\n{table(HEAD, _rows(cases, targets))}" for title, targets in TARGETS.items()),
    ]
    return "\n\n".join(parts) + "\n"


def _rows(cases, targets):
    for target in targets:
        figure, verdict, commits = target.judge(cases)
        yield [
            target.what,
            f"{target.relation} {number(target.limit)}{target.unit}",
            "" if target.goal is None else number(target.goal) + target.unit,
            "" if figure is None else number(figure) + target.unit,
            "**missed**" if verdict == "missed" else verdict,
            ", ".join(f"`{commit}`" for commit in commits),
        ]
