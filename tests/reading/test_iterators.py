"""What a reader's iterator holds, and what it does after an error."""

import asyncio
import tracemalloc
from contextlib import suppress
from itertools import chain

import pytest

from claimcheck import ClaimCheck, PayloadMissing
from tests.support.stores import blob_key

MIB = 1 << 20


@pytest.fixture
def broken(cc, store):
    ticket = cc.put(range(50))
    store.delete([blob_key(ticket, 2)])
    return cc.open(ticket)


@pytest.mark.parametrize("begin", [iter, lambda p: p.batches(), lambda p: p.batches(7)])
def test_an_iterator_that_has_raised_raises_again(broken, begin):
    iterator = begin(broken)
    for _ in range(3):
        with pytest.raises(PayloadMissing):
            list(iterator)


@pytest.mark.parametrize("begin", [aiter, lambda p: p.abatches()])
def test_an_async_iterator_that_has_raised_raises_again(broken, begin):
    async def main():
        iterator = begin(broken)
        for _ in range(3):
            with pytest.raises(PayloadMissing):
                [value async for value in iterator]

    asyncio.run(main())


def test_an_iterator_whose_wait_was_cancelled_does_not_pass_for_complete(cc):
    async def main():
        iterator = aiter(cc.open(cc.put(range(50))))
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            [item async for item in iterator]
        with pytest.raises(RuntimeError, match="interrupted"):
            [item async for item in iterator]

    asyncio.run(main())


@pytest.fixture(scope="module")
def small_then_large():
    with ClaimCheck("memory://") as cc:
        yield cc.open(cc.put(chain(range(10_000), (bytes([n]) * MIB for n in range(120)))))


async def count(values, size=len):
    return sum([size(value) async for value in values])


async def length(batch):
    return len(batch)


@pytest.mark.parametrize(
    "read",
    [
        lambda p: sum(1 for _ in p),
        lambda p: sum(map(len, p.batches())),
        lambda p: sum(map(len, p.batches(4))),
        lambda p: sum(map(len, p.batches_at(p.places()))),
        lambda p: sum(p.map(len, size=4, concurrency=2)),
        lambda p: asyncio.run(count(p, lambda _: 1)),
        lambda p: asyncio.run(count(p.abatches())),
        lambda p: sum(asyncio.run(p.amap(length, size=4, concurrency=2))),
    ],
)
def test_memory_is_bounded_when_large_items_follow_small_ones(small_then_large, read):
    tracemalloc.start()
    try:
        assert read(small_then_large) == 10_120
        assert tracemalloc.get_traced_memory()[1] < 48 * MIB
    finally:
        tracemalloc.stop()
