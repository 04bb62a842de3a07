"""The time to import the library, beside boto3's."""

import compileall
import subprocess
import sys
import time
from statistics import median

import claimcheck
from benchmarks.report import table


def _seconds(module):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
    return time.perf_counter() - start


def run():
    compileall.compile_dir(claimcheck.__path__[0], quiet=1)  # as pip has done for boto3
    rounds = [list(map(_seconds, ("sys", "claimcheck", "boto3"))) for _ in range(7)]
    bare, *others = map(median, zip(*rounds, strict=True))
    times = (f"{(seconds - bare) * 1000:.0f}" for seconds in others)
    table(("`import claimcheck`, ms", "`import boto3`, ms"), tuple(times))
