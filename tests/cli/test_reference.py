"""`python -m tests.cli.test_reference` rewrites the generated part of docs/cli.md."""

import inspect
from pathlib import Path

import click

from celery_tempus.cli.main import tempus

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
MARK = "<!-- `make docs` writes the rest of this page. -->\n"


def sections(context):
    group = context.command
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        inner = click.Context(command, context, name)
        yield f"{'##' if group is tempus else '###'} {inner.command_path.removeprefix('tempus ')}"
        yield inspect.cleandoc(command.help)
        if isinstance(command, click.Group):
            yield from sections(inner)
            continue
        yield f"```text\n{inner.command_path} {' '.join(command.collect_usage_pieces(inner))}\n```"
        options = [option for option in command.params if isinstance(option, click.Option)]
        records = filter(None, (option.get_help_record(inner) for option in options))
        if rows := [f"| `{flags.replace('|', ', ')}` | {meaning} |" for flags, meaning in records]:
            yield "\n".join(["| option | |", "| --- | --- |", *rows])


def current_page():
    written = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return "\n".join(
        [written + MARK, *(f"{part}\n" for part in sections(click.Context(tempus, None, "tempus")))]
    )


def test_the_reference_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert page == current_page(), "Run `make docs`."
    assert [option.name for option in tempus.params if option.opts[-1] not in page] == []


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
