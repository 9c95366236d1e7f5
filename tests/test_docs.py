"""Each page's Python blocks run from top to bottom, after the quick start's `app` and `tempus`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import celery_tempus
from celery_tempus import Job
from celery_tempus.settings import Settings
from tests.support.process import clean_environment

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PRELUDE = """\
from celery import Celery
from celery_tempus import Tempus
app = Celery("shop", broker="memory://")
tempus = Tempus(app)
"""
# A page's declarations count as run only when a scheduler has accepted them.
EPILOGUE = """
import logging
from celery_tempus import Scheduler
logging.basicConfig(level=logging.ERROR, format="LOGGED %(message)s")
scheduler = Scheduler(app)
scheduler.tick()
scheduler.close()
"""


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


PAGES = sorted(DOCS.rglob("*.md"))


@pytest.mark.parametrize(
    "page",
    [page for page in [ROOT / "README.md", *PAGES] if python_blocks(page) and page.name != "development.md"],
    ids=lambda page: page.stem,
)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "shop.py").write_text("\n".join([PRELUDE, *python_blocks(page), EPILOGUE]), encoding="utf-8")
    store = f"sqlite:///{tmp_path / 'store.sqlite3'}"
    environment = clean_environment({"TEMPUS_DATABASE_URL": store, "BROKER_URL": "memory://"})
    done = subprocess.run(
        [sys.executable, "-c", "import shop"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "LOGGED" not in done.stderr


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: page.stem
)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_and_job_field_is_documented():
    settings, jobs = (DOCS / "settings.md").read_text(), (DOCS / "jobs.md").read_text()
    assert [name for name in Settings.model_fields if f"`tempus_{name}`" not in settings] == []
    assert [name for name in Job.model_fields if f"`{name}`" not in jobs] == []


def test_the_python_reference_has_every_public_name():
    listed = re.findall(r"^::: celery_tempus\.(\w+)$", (DOCS / "python.md").read_text(), re.MULTILINE)
    assert "errors" in listed
    # Users only name the scheduler to beat.
    assert set(celery_tempus.__all__) - {*listed, *vars(celery_tempus.errors)} == {"Scheduler"}


def test_no_page_needs_the_internet_to_be_shown():
    """The theme would fetch Mermaid to draw such a block."""
    fetching = re.compile(r"```mermaid|!\[[^]]*]\(https?:")
    assert [page.name for page in PAGES if fetching.search(page.read_text(encoding="utf-8"))] == []


def test_nothing_says_to_install_this_package_by_name():
    """No registry has it, so that name would install a stranger's package or none."""
    by_name = re.compile(r"(?i)\b(install|(uv|poetry|pdm) add)\b[\s'\"`]+(-\S+[\s'\"`]+)*celery[-_]tempus\b")
    assert by_name.search("pip install -U 'celery-tempus[solar]'")
    files = [*ROOT.glob("*.md"), *PAGES, *(ROOT / "examples").rglob("*.md")]
    files += [file for kind in ("py", "html", "po") for file in (ROOT / "celery_tempus").rglob(f"*.{kind}")]
    assert [file for file in files if by_name.search(file.read_text(encoding="utf-8"))] == []
