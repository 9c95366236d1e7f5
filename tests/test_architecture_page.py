"""The architecture page names what there is."""

import re
from pathlib import Path

from celery_tempus.db.tables import tables_for

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "celery_tempus"
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
NAMED = set(re.findall(r"`([^`\n]+)`", PAGE))


def test_every_file_that_it_names_exists():
    paths = {name for name in NAMED if re.fullmatch(r"[\w/]+(\.py|/)", name)}
    assert len(paths) > 30
    assert {path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())} == set()


def test_it_names_every_package_table_hook_and_thread():
    packages = {f"{init.parent.name}/" for init in PACKAGE.glob("*/__init__.py")}
    tables = {table.name.removeprefix("t_") for table in tables_for("t_").metadata.sorted_tables}
    hooks = {f"celery_hooks/{module.name}" for module in PACKAGE.glob("celery_hooks/[a-z]*.py")}
    sources = (path for path in PACKAGE.rglob("*.py") if "flower" not in path.parts)
    threads = {name for path in sources for name in re.findall(r'"tempus-([a-z]+)"', path.read_text())}
    assert (packages | tables | hooks | threads) - NAMED == set()
