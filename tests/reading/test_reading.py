"""Lazy, ordered, checked reading, which deletes nothing."""

import json
import os
import subprocess
import sys
import threading
import time
from itertools import islice

import pytest

from claimcheck import (
    ClaimCheck,
    InvalidTicket,
    PayloadCorrupt,
    PayloadExpired,
    PayloadMissing,
    StoreMisconfigured,
    StoreUnavailable,
)
from claimcheck._format import layout as keys
from tests.support.servers import wait_until
from tests.support.stores import blob_key, keys_in

ITEMS = list(range(100, 135))


def test_open_makes_no_request(store):
    cc = ClaimCheck(store, batch_size=1, max_message_bytes=700)
    ticket = cc.put(ITEMS, header={"order": 42})
    store.calls.clear()
    payload = cc.open(str(ticket), int)
    assert ticket.index
    assert (len(payload), payload.header, store.calls) == (35, {"order": 42}, [])


def test_reading_twice_gives_the_same_and_deletes_nothing(cc, store):
    payload = cc.open(cc.put(ITEMS))
    assert list(payload) == list(payload) == ITEMS
    assert len(keys_in(store)) == 4


def test_batches_recut_and_skip_without_fetching(cc, store):
    payload = cc.open(cc.put(ITEMS))
    assert list(payload.batches(start=23)) == [ITEMS[23:30], ITEMS[30:]]
    assert sorted(key[-1] for key in store.called("get")) == ["2", "3"]
    assert list(payload.batches(12, 5)) == [ITEMS[5:17], ITEMS[17:29], ITEMS[29:]]
    assert list(payload.batches(start=35)) == []
    with pytest.raises(ValueError, match="size"):
        payload.batches(0)


def test_a_batch_is_the_callers_to_change(cc):
    seen = []
    for batch in cc.open(cc.put(ITEMS)).batches():
        seen += batch
        batch.clear()
    assert seen == ITEMS


def test_order_holds_when_later_blobs_arrive_first(cc, store):
    store.before["get"] = lambda key: time.sleep(0.1 if key.endswith("0") else 0)
    assert list(cc.open(cc.put(ITEMS))) == ITEMS


def test_fetching_runs_ahead_within_bounds_and_stops_when_abandoned(store):
    cc = ClaimCheck(store, batch_size=1, concurrency=4)
    items = iter(cc.open(cc.put(range(100))))
    assert list(islice(items, 2)) == [0, 1]
    wait_until(lambda: len(store.called("get")) >= 4)
    del items
    time.sleep(0.1)
    assert len(store.called("get")) <= 6


def test_fetching_runs_further_ahead_only_for_a_reader_that_waits(store):
    cc = ClaimCheck(store, batch_size=1)
    ticket = cc.put(range(100))

    def lead(after, pause):
        store.calls.clear()
        items = iter(cc.open(ticket))
        for _ in islice(items, after):
            time.sleep(pause)
        time.sleep(0.2)
        return len(store.called("get")) - after

    assert lead(after=10, pause=0.05) <= 4
    store.before["get"] = lambda key: time.sleep(0.05)
    assert lead(after=80, pause=0) == 9


def test_prefetch_keeps_to_a_byte_budget(store):
    cc = ClaimCheck(store)
    items = iter(cc.open(cc.put([os.urandom(7 << 20)] * 8)))
    next(items)
    time.sleep(0.1)
    assert len(store.called("get")) <= 3


def test_an_abandoned_read_does_not_hold_up_exit():
    program = """if True:
        import time
        from claimcheck import ClaimCheck
        from tests.support.stores import SpyStore
        cc = ClaimCheck(SpyStore(), batch_size=1)
        cc.store.before["get"] = lambda key: key.endswith("0") or time.sleep(600)
        items = iter(cc.open(cc.put(range(9))))
        print(next(items))
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"0\n"


def lose(store, ticket):
    store.delete([blob_key(ticket, 2)])


def rewrite(change):
    def damage(store, ticket):
        data, other = (store.get(blob_key(ticket, n), 1000) for n in (2, 1))
        store.put(blob_key(ticket, 2), change(data, other))

    return damage


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (lose, PayloadMissing),
        (rewrite(lambda data, other: data[:-1]), PayloadCorrupt),
        (rewrite(lambda data, other: b""), PayloadCorrupt),
        (rewrite(lambda data, other: data + b"\0"), PayloadCorrupt),
        (rewrite(lambda data, other: other), PayloadCorrupt),
        (rewrite(lambda data, other: data[:-1] + b"\1"), PayloadCorrupt),
    ],
    ids=["missing", "cut", "emptied", "longer", "swapped", "altered"],
)
def test_a_damaged_blob_yields_none_of_its_items(cc, store, damage, error):
    ticket, seen = cc.put(range(35)), []
    damage(store, ticket)
    with pytest.raises(error, match=f"payload {ticket.id}, batch 2"):
        seen.extend(cc.open(ticket))
    assert seen == list(range(20))


def test_a_wrong_item_count_yields_nothing(cc):
    members, seen = json.loads(str(cc.put(range(10)))), []
    members["count"] = members["blobs"][0][1] = 9
    with pytest.raises(PayloadCorrupt, match="10 items"):
        seen.extend(cc.open(json.dumps(members)))
    assert seen == []


def test_altered_inline_data_is_corrupt(store):
    cc = ClaimCheck(store)
    members = json.loads(str(cc.put([1]))) | {"data": json.loads(str(cc.put([2])))["data"]}
    with pytest.raises(PayloadCorrupt):
        list(cc.open(json.dumps(members)))


def test_verify_downloads_nothing(cc, store):
    payload = cc.open(cc.put(ITEMS))
    payload.verify()
    assert store.called("get") == []
    store.put(blob_key(payload.ticket, 3), b"x")
    with pytest.raises(PayloadCorrupt, match="batch 3"):
        payload.verify()
    lose(store, payload.ticket)
    with pytest.raises(PayloadMissing, match="batch 2"):
        payload.verify()


def test_expiry_matters_only_once_a_blob_is_gone(cc, store, monkeypatch):
    ticket = cc.put(ITEMS)
    monkeypatch.setattr(keys, "now", lambda: ticket.expires + keys.DAY)
    assert list(cc.open(ticket)) == ITEMS
    lose(store, ticket)
    with pytest.raises(PayloadExpired, match="expired on"):
        list(cc.open(ticket))


def test_another_store_is_a_fault_of_the_settings(cc):
    with pytest.raises(StoreMisconfigured, match=cc.store.url):
        list(ClaimCheck("memory://").open(cc.put(ITEMS)))


def test_unfinished_says_whether_reading_stopped_short(cc):
    def after(read):
        payload = cc.open(cc.put(ITEMS))
        read(payload)
        return payload.unfinished

    assert not any(map(after, (len, list, lambda p: list(islice(p, 35)))))
    assert not after(lambda p: list(islice(p.batches(7), 5)))
    assert not after(lambda p: list(p.batches_at(p.places()[1:2])))
    assert all(map(after, (iter, lambda p: list(islice(p, 34)))))
    assert after(lambda p: list(islice(p.batches(2), 17)))


def test_plain_messages_need_a_parser_that_gives_a_list(cc):
    payload = cc.open('["1", "2"]', int, plain=json.loads)
    assert (list(payload), list(payload), len(payload), payload.ticket) == ([1, 2], [1, 2], 2, None)
    for message, plain in [
        ("[1]", None),
        ('{"a": 1}', json.loads),
        ("[1", json.loads),
        (None, len),
    ]:
        with pytest.raises(InvalidTicket):
            cc.open(message, plain=plain)


def test_close_ends_the_threads():
    before = set(threading.enumerate())
    with ClaimCheck("memory://", batch_size=1) as cc:
        assert list(cc.open(cc.put(ITEMS))) == ITEMS
        assert set(threading.enumerate()) - before
    wait_until(lambda: not set(threading.enumerate()) - before, 5)


def test_damage_on_the_way_is_told_from_damage_in_the_store(cc, store):
    ticket = cc.put([1])
    right = store.get(blob_key(ticket, 0), 1000)

    def read_through(*replies):
        arriving = iter(replies)
        store.get = lambda *_: next(arriving)
        return list(cc.open(ticket))

    assert read_through(b"a", b"a", b"b", right) == [1]
    with pytest.raises(PayloadCorrupt):
        read_through(b"a", b"b", b"a", b"c", b"a")
    with pytest.raises(StoreUnavailable):
        read_through(*(bytes([n]) for n in range(8)))
