import asyncio

import pytest

from claimcheck import InvalidItem

BAD = {0, 7, *range(10, 20), 34}
ITEMS = [f"bad {n}" if n in BAD else n for n in range(35)]
GOOD = [n for n in range(35) if n not in BAD]


async def drained(values):
    return [value async for value in values]


async def same(batch):
    return batch


def joined(batches):
    assert all(batches)
    return [item for batch in batches for item in batch]


READINGS = {
    "for": list,
    "batches": lambda payload: joined(list(payload.batches())),
    "batches of 4": lambda payload: joined(list(payload.batches(4))),
    "map": lambda payload: joined(payload.map(list, size=4, concurrency=2)),
    "async for": lambda payload: asyncio.run(drained(payload)),
    "abatches": lambda payload: joined(asyncio.run(drained(payload.abatches(4)))),
    "amap": lambda payload: joined(asyncio.run(payload.amap(same, size=4, concurrency=2))),
}


@pytest.mark.parametrize("way", READINGS)
def test_invalid_items_are_set_aside_and_reading_goes_on(cc, way):
    aside = {}
    payload = cc.open(cc.put(ITEMS), int, on_invalid=aside.__setitem__)
    assert READINGS[way](payload) == GOOD and not payload.unfinished
    assert {item: error.index for item, error in aside.items()} == {f"bad {n}": n for n in BAD}


@pytest.mark.parametrize("way", ["async for", "abatches", "amap"])
def test_an_async_function_is_awaited_and_refused_in_sync_reading(cc, way):
    aside = []

    async def set_aside(item, error):
        await asyncio.sleep(0)
        aside.append(error.index)

    ticket = cc.put(ITEMS)
    assert READINGS[way](cc.open(ticket, int, on_invalid=set_aside)) == GOOD
    for function in set_aside, lambda *both: set_aside(*both):
        with pytest.raises(TypeError, match="async"):
            list(cc.open(ticket, int, on_invalid=function))
    assert aside == sorted(BAD)


def test_batches_at_gives_one_list_for_each_place(cc):
    payload = cc.open(cc.put(ITEMS), int, on_invalid=lambda *_: None)
    assert list(map(len, payload.batches_at(payload.places()))) == [8, 0, 10, 4]


def test_a_reading_that_stops_before_a_last_invalid_item_is_unfinished(cc):
    payload = cc.open(cc.put([1, "bad"]), int, on_invalid=lambda *_: None)
    assert next(iter(payload)) == 1 and payload.unfinished


def test_an_index_counts_from_the_start_of_the_whole_payload(cc):
    aside, page = {}, cc.pages(cc.put(ITEMS))[3]
    assert list(cc.open(page, int, on_invalid=aside.__setitem__).batches(start=2)) == [[32, 33]]
    assert aside["bad 34"].index == 34


def test_an_error_in_on_invalid_ends_the_reading(cc):
    def give_up(item, error):
        raise error

    for on_invalid in give_up, None:
        payload, got = cc.open(cc.put([1, "bad", 3]), int, on_invalid=on_invalid), []
        with pytest.raises(InvalidItem):
            got.extend(payload)
        assert got == [1] and payload.unfinished
