"""40,000 calls of 15 ms through `map` and `amap`, against the same calls in series."""

import asyncio
import tempfile
import time

from claimcheck import ClaimCheck
from claimcheck.mapping import amap_batches, map_batches

CALLS, SECONDS, SIZE, CONCURRENCY = 40_000, 0.015, 10, 128


def call(page):
    time.sleep(SECONDS)
    return page[0]["id"]


async def acall(page):
    await asyncio.sleep(SECONDS)
    return page[0]["id"]


async def nothing(page):
    pass


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main():
    series = CALLS * SECONDS
    print(f"{CALLS:,} calls of {SECONDS * 1000:.0f} ms take at least {series:.0f} s in series")
    options = {"size": SIZE, "concurrency": CONCURRENCY}
    with tempfile.TemporaryDirectory() as folder, ClaimCheck(folder) as cc:
        payload = cc.open(cc.put({"id": n, "sku": f"SKU-{n}"} for n in range(CALLS * SIZE)))
        for name, work in {
            "map": lambda: payload.map(call, **options),
            "amap": lambda: asyncio.run(payload.amap(acall, **options)),
        }.items():
            seconds, results = timed(work)
            assert results == list(range(0, CALLS * SIZE, SIZE))
            print(f"{name:5} {seconds:5.2f} s  {series / seconds:4.0f}x (target 50x)")
    items = range(CALLS * SIZE)
    for name, work in {
        "map": lambda: map_batches(items, len, **options),
        "amap": lambda: asyncio.run(amap_batches(items, nothing, **options)),
    }.items():
        print(f"{name:5} {timed(work)[0] / CALLS * 1e6:5.0f} µs a page, when calls take no time")


if __name__ == "__main__":
    main()
