"""`make bench`: the main figures of docs/performance.md, with targets, as Markdown, and the chart.

A figure in bold misses its target. The exit status says whether every section ran.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path

from benchmarks import cpu, files, growth, imports, lists
from benchmarks.report import targets
from benchmarks.rig import rig
from tests.support.servers import isolate_environment

FULL_SIZE = 300_000


def _program(module, *arguments):
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], check=True)


def _sections(servers, size, shapes):
    full = size == FULL_SIZE
    chart = growth.CHART if full else Path(tempfile.gettempdir()) / "claimcheck-chart.svg"
    small = min(size, lists.SMALL_SIZE)
    return {
        "cpu": lambda: cpu.run_both_sizes(shapes or cpu.CASES, size),
        "imports": imports.run,
        "lists": lambda: lists.run(servers(), shapes or lists.SHAPES, size),
        "small": lambda: lists.run_small(servers(), shapes or lists.SMALL_SHAPES, small),
        "memory": lambda: growth.memory(servers(), shapes or growth.SHAPES, size),
        "chart": lambda: growth.chart(servers(), sorted({small, size // 3, size}), chart),
        "files": lambda: files.run(servers(), size * 1000),
        "tables": lambda: import_module("benchmarks.tables").run(servers()),
        "fields": lambda: _program("fields"),
        "ledger": lambda: _program("ledger", "overhead"),
    }


def main():
    names = list(_sections(None, FULL_SIZE, None))
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--shapes", type=lambda text: text.split(","), help="such as flat,model")
    parser.add_argument("--size", type=int, default=FULL_SIZE, help="items in a list")
    asked = parser.parse_args()
    if unknown := set(asked.sections) - set(names):
        parser.error(f"no such section: {', '.join(unknown)}")
    isolate_environment()
    with ExitStack() as stack:
        sections = _sections(cache(lambda: stack.enter_context(rig())), asked.size, asked.shapes)
        for name in asked.sections:
            print(f"\n## {name}", flush=True)
            start = time.monotonic()
            with targets.surviving(name):
                sections[name]()
            print(f"\n({time.monotonic() - start:.0f} s)", flush=True)
        print("\n## targets")
        targets.summary()
    if targets.failures:
        sys.exit(f"failed to run: {'; '.join(targets.failures)}")


if __name__ == "__main__":
    main()
