"""The figures on disk: case, then subject, then measure, then a list of samples.

Each subject's figures carry the commit that they were measured at. Those of earlier releases lie in
`benchmarks/releases`, which no report reads.
"""

import json
import os
import platform
import re
import subprocess
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parent.parent
PACKAGES = ("celery", "celery-redbeat", "django-celery-beat", "sqlalchemy-celery-beat")
PACKAGES += ("dbos", "pgqueuer", "procrastinate")


class Place(NamedTuple):
    results: Path
    page: Path
    scorecard: Path


OFFICIAL = Place(
    ROOT / "benchmarks/results.json", ROOT / "docs/performance.md", ROOT / "benchmarks/scorecard.md"
)
SCRATCH = Place(*(ROOT / "benchmarks/quick" / path.name for path in OFFICIAL))


class Results:
    def __init__(self, path, commit):
        self._path, self._commit = path, commit

    def load(self):
        return json.loads(self._path.read_text()) if self._path.exists() else {}

    def save(self, case, subject, figures, scale, servers):
        """Replace one subject's figures. Those taken at another size or elsewhere no longer compare."""
        cases, setting = self.load(), {"scale": scale, "machine": describe_machine()}
        if any(cases.get(case, {}).get(key) != value for key, value in setting.items()):
            cases[case] = {**setting, "versions": {}, "commits": {}, "subjects": {}}
        installed = {each.name.replace("_", "-").lower(): each for each in distributions()}
        cases[case]["versions"] |= {name: installed[name].version for name in PACKAGES if name in installed}
        cases[case]["versions"] |= servers
        cases[case]["commits"][subject] = self._commit
        cases[case]["subjects"][subject] = figures
        self._write(cases)

    def drop(self, case, subject):
        cases = self.load()
        if subject in cases.get(case, {}).get("subjects", {}):
            del cases[case]["subjects"][subject], cases[case]["commits"][subject]
            self._write({name: each for name, each in cases.items() if each["subjects"]})

    def _write(self, cases):
        text = json.dumps(cases, indent=1)
        text = re.sub(r"\[\n[^]]*]", lambda samples: json.dumps(json.loads(samples[0])), text)  # on one line
        self._path.parent.mkdir(exist_ok=True)
        self._path.write_text(text + "\n")


def describe_commit():
    """It ends in `+` if the package has changes that are not committed."""

    def git(*args):
        return subprocess.check_output(["git", *args], cwd=ROOT, text=True).strip()

    return git("rev-parse", "--short", "HEAD") + (
        "+" if git("status", "--porcelain", "celery_tempus") else ""
    )


def describe_machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return (
        f"{os.cpu_count()} cores of {next(models, platform.machine())}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
