"""Fixed costs: ten items inside the ticket, and the time to import."""

import compileall
import json
import subprocess
import sys
import time
from statistics import median
from timeit import timeit

import claimcheck
from benchmarks import shapes
from benchmarks.rig import own_process, table
from claimcheck import ClaimCheck


def _inline(shape):
    cc, items = ClaimCheck("memory://"), list(shapes.generate(shape, 10))
    trips = (lambda: list(cc.open(str(cc.put(items)))), lambda: json.loads(json.dumps(items)))
    if any(trip() != items for trip in trips):
        raise AssertionError("the items changed")
    rounds = [[timeit(trip, number=500) / 500 * 1e6 for trip in trips] for _ in range(15)]
    return tuple(map(median, zip(*rounds, strict=True)))


def _import_seconds(module):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
    return time.perf_counter() - start


def main():
    rows = []
    for shape in ("nested", "flat", "cities"):
        with own_process() as process:
            ours, plain = process.submit(_inline, shape).result()
        rows.append((f"10 {shape}", *(f"{us:.0f}" for us in (ours, plain, 3 * plain + 50))))
    table(("Items", "claimcheck, µs", "`json`, µs", "Target, µs"), *rows)
    compileall.compile_dir(claimcheck.__path__[0], quiet=1)  # as pip has done for boto3
    modules = ("sys", "claimcheck", "boto3")
    rounds = [list(map(_import_seconds, modules)) for _ in range(11)]
    bare, *others = map(median, zip(*rounds, strict=True))
    times = (f"{(seconds - bare) * 1000:.0f}" for seconds in others)
    table(("`import claimcheck`, ms", "`import boto3`, ms"), tuple(times))


if __name__ == "__main__":
    main()
