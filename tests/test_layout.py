"""Rules for the source as a whole. They include the adapters, which import-linter cannot see."""

import re
from graphlib import TopologicalSorter

from tests.support.source import MODULES, PACKAGES, ROOT, imports_of


def test_there_is_no_import_cycle():
    graph = {name: set(imports_of(name)) & MODULES.keys() for name in MODULES}
    assert "claimcheck._client" in graph["claimcheck"]
    TopologicalSorter(graph).prepare()  # It raises CycleError, which names the cycle.


def test_the_wheel_gets_every_package():
    listed = re.search(r"^packages = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.S | re.M)
    assert set(re.findall(r'"(.*?)"', listed[1])) == PACKAGES
