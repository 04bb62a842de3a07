"""A longer run of the fuzz tests: python -m benchmarks.fuzz [--cases N] [--seed N] [NAME ...]"""

import argparse

from tests.fuzz import confined
from tests.fuzz.extremes import EXTREMES
from tests.fuzz.targets import TARGETS


def report(name, cases, seed):
    """Whether the target or extreme case called `name` held."""
    try:
        if name in TARGETS:
            found = confined.run("generated", name, cases, seed)
        else:
            found = confined.run("extreme", name)
    except AssertionError as failure:
        print(f"{name:38} FAILED {failure}", flush=True)
        return False
    held = name in TARGETS or set(found["outcomes"]) <= set(EXTREMES[name][0])
    outcomes = ", ".join(f"{count:,} {kind}" for kind, count in sorted(found["outcomes"].items()))
    cost = f"{found['slowest']:6.2f} s {found['peak_mib']:5} MiB"
    print(f"{name:38} {cost}  {'' if held else 'FAILED '}{outcomes}", flush=True)
    return held


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2_500, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("names", nargs="*", default=[*TARGETS, *EXTREMES], metavar="NAME")
    options = parser.parse_args()
    print(f"{'':38} slowest case, peak memory, outcomes")
    failed = [name for name in options.names if not report(name, options.cases, options.seed)]
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
