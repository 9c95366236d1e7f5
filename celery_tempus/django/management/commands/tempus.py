"""`manage.py tempus`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from typing import Any

from django.core.management import BaseCommand, CommandError

from celery_tempus.celery_hooks.current_app import current_app
from celery_tempus.cli.main import tempus


class Command(BaseCommand):
    help = "Look at and operate scheduled jobs, their runs and their dead letters."
    requires_system_checks = ()

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Leave the options, the help and the exit code to our own command line."""
        _run(_without_djangos_options(argv[2:]), f"{os.path.basename(argv[0])} tempus")

    def handle(self, *args: str, **options: Any) -> None:
        """Serve `call_command`, which expects an error in place of an exit."""
        out, err = options.get("stdout"), options.get("stderr")
        try:
            with redirect_stdout(out or sys.stdout), redirect_stderr(err or sys.stderr):
                _run(args, "tempus")
        except SystemExit as ending:
            if ending.code:
                raise CommandError(f"tempus exited with {ending.code}.", returncode=ending.code) from None


def _without_djangos_options(words: list[str]) -> list[str]:
    """Drop the options that Django has acted on before it loaded this command."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    return parser.parse_known_args(words)[1]


def _run(words: Sequence[str], name: str) -> None:
    tempus.main(list(words), name, obj=SimpleNamespace(app=current_app()))
