"""Send plus consume, beside the peers. Arguments such as `nested:20000` pick cases."""

import json
import sys
import time
from contextlib import ExitStack
from statistics import median

from benchmarks import shapes, sides
from benchmarks.rig import Pair, Round, own_process, rig, table

CASES = [
    *((shape, 300_000) for shape in ("nested", "flat", "cities", "rich", "models")),
    *((shape, 20_000) for shape in ("nested", "flat", "cities")),
]


def interleaved(pairs, rounds):
    """Each side's median round, after a checked round and a warm-up."""
    results = {name: [] for name in pairs}
    for pair in pairs.values():
        pair.round(check=True)
        pair.round()
    names = list(pairs)
    for number in range(rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            results[name].append(pairs[name].round())
    return {name: Round(*map(median, zip(*r, strict=True))) for name, r in results.items()}


def _in_memory(shape, size):
    """Seconds for our bare codec, and for a whole-JSON round trip where JSON can hold the items."""
    items = list(shapes.generate(shape, size))
    floor = median(sides.floor(items, shape) for _ in range(3))
    if shape in shapes.ITEM_TYPES:
        return floor, None
    start = time.perf_counter()
    json.loads(json.dumps(items))
    return floor, time.perf_counter() - start


def measure(servers, shape, size):
    with own_process() as process:
        floor, whole_json = process.submit(_in_memory, shape, size).result()
    with ExitStack() as stack:
        pairs = {name: stack.enter_context(Pair(servers, name, shape)) for name in sides.SIDES}
        for pair in pairs.values():
            pair.load(size)
        for link in servers.buckets:
            for pair in pairs.values():
                pair.use_link(link)
            results = interleaved(pairs, 5 if size > 100_000 else 21)
            yield f"{size:,} {shape}", link, floor, whole_json, results


def report(measured):
    against_peers, faces = [], []
    for case, link, floor, whole_json, results in measured:
        ours, aws, blob = (results[name] for name in ("claimcheck", "AWS client", "tuned blob"))
        times = (f"{seconds * 1000:,.0f}" for seconds in (ours[0], aws[0], blob[0], floor))
        ratios = (f"{peer.seconds / ours.seconds:.2f}x" for peer in (aws, blob))
        first = f"{ours.first_item * 1000:.1f} ms, {aws.first_item / ours.first_item:.0f}x"
        against_peers.append((case, link, *times, *ratios, first))
        others = (results[name].seconds for name in ("batches()", "async", "encrypted"))
        stall = results["async"].stall
        share = f", 1/{whole_json / stall:.0f}" if whole_json and stall else ""
        costs = (f"{seconds / ours.seconds - 1:+.0%}" for seconds in others)
        faces.append((case, link, *costs, f"{stall * 1000:.1f} ms{share}"))
    times = ("claimcheck, ms", "AWS client, ms", "Tuned blob, ms", "Floor, ms")
    table(("Items", "Link", *times, "vs AWS", "vs blob", "First item, vs AWS"), *against_peers)
    table(("Items", "Link", "`batches()`", "async", "Encrypted", "Longest loop stall"), *faces)


def run(servers, cases=CASES):
    report([row for case in cases for row in measure(servers, *case)])


def main():
    picked = [(shape, int(size)) for shape, size in (case.split(":") for case in sys.argv[1:])]
    with rig() as servers:
        run(servers, picked or CASES)


if __name__ == "__main__":
    main()
