"""Adds the files of docs/nightly-workflow.md to the example site, and runs the page's own tests."""

import re

from tests.deployment.asking import ROOT
from tests.examples.test_django import Example

PAGE = ROOT / "docs/nightly-workflow.md"


def test_the_pages_site_passes_the_pages_tests(cluster):
    site = Example(cluster)
    site.manage("startapp", "billing")
    for path, code in re.findall(r"^```py\n# (\S+)\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M):
        with (cluster.folder / path).open("a", encoding="utf-8") as file:
            file.write(code)
    assert "Ran 2 tests" in site.manage("test", "billing")
