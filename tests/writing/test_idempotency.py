"""One ticket and one stored copy per key."""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from multiprocessing import get_context

import pytest

from claimcheck import ClaimCheck, KeyConflict, StoreMisconfigured, StoreUnavailable
from claimcheck._format import layout as keys
from claimcheck.stores import MemoryStore, Store
from tests.support.stores import blob_key, keys_in

ITEMS = list(range(25))


def folders(store):
    return {key.rpartition("/")[0] for key in keys_in(store) if "/keys/" not in key}


@pytest.fixture
def travel(monkeypatch):
    real = time.time
    return lambda days: monkeypatch.setattr(keys.time, "time", lambda: real() + days * 86_400)


@pytest.mark.parametrize("items", [[], [1], ITEMS], ids=["empty", "inline", "stored"])
def test_a_repeat_returns_the_first_ticket_and_other_content_conflicts(store, items):
    cc = ClaimCheck(store, batch_size=10)
    first = cc.put(items, header={"a": 1}, idempotency_key="../箱\n")
    stored = keys_in(store)
    again = ClaimCheck(store, batch_size=7).put(items, header={"a": 1}, idempotency_key="../箱\n")
    assert str(again) == str(first)
    for other, header in (([*items, 0], {"a": 1}), (items, {"a": 2})):
        with pytest.raises(KeyConflict):
            cc.put(other, header=header, idempotency_key="../箱\n")
    assert (keys_in(store), list(cc.open(first))) == (stored, items)
    assert cc.put(items, header={"a": 1}, idempotency_key="other").id != first.id


def test_the_order_of_sets_and_keys_is_not_content(cc):
    one = [{"a": 1, "b": ({"x": 1, "y": 2},)}, {0, 8, 16}, {1: 2, "c": 3}]
    other = [{"b": ({"y": 2, "x": 1},), "a": 1}, {16, 8, 0}, {"c": 3, 1: 2}]
    first = cc.put(one, header={"a": 1, "b": 2}, idempotency_key="k")
    assert cc.put(other, header={"b": 2, "a": 1}, idempotency_key="k") == first


@pytest.mark.parametrize("other", [[1.0, 2], [True, 2], [Decimal(1), 2], [2, 1], [[1, 2]]])
def test_types_and_the_order_of_items_are_content(cc, other):
    cc.put([1, 2], idempotency_key="k")
    with pytest.raises(KeyConflict):
        cc.put(other, idempotency_key="k")


def race(cc):
    with ThreadPoolExecutor(8) as threads:
        return {str(t) for t in threads.map(lambda _: cc.put(ITEMS, idempotency_key="k"), range(8))}


@pytest.mark.parametrize("state", ["new", "lost", "old"])
def test_a_race_ends_in_one_ticket_and_one_copy(cc, store, state, travel):
    store.before["create"] = lambda _: time.sleep(0.02)
    first = None if state == "new" else cc.put(ITEMS, idempotency_key="k")
    if state == "lost":
        store.delete([blob_key(first, 1)])
    travel(40 if state == "old" else 0)
    before = folders(store)
    (message,) = race(cc)
    ticket = cc.ticket(message)
    assert folders(store) - before == {ticket.folder}
    assert list(cc.open(message)) == ITEMS
    assert (ticket.expires - keys.now()).days >= 44
    assert first is None or (ticket.id, ticket.created) == (first.id, first.created)
    assert str(cc.put(ITEMS, idempotency_key="k")) == message


def test_a_renewing_replay_keeps_the_batches(cc, store, travel):
    first = cc.put(ITEMS, idempotency_key="k")
    travel(40)
    again = ClaimCheck(store, batch_size=7).put(ITEMS, idempotency_key="k")
    assert again.expires > first.expires
    assert again.blobs == first.blobs


def test_the_id_outlives_the_record(cc):
    elsewhere = ClaimCheck("memory://").put(ITEMS, idempotency_key="k")
    assert cc.put(ITEMS, idempotency_key="k").id == elsewhere.id


class LosesReplies(MemoryStore):
    losses = 0

    def create(self, key, data):
        created = super().create(key, data)
        if "/keys/" in key and self.losses:
            self.losses -= 1
            raise StoreUnavailable("the reply was lost")
        return created


def test_a_lost_reply_is_no_lost_race():
    cc = ClaimCheck(LosesReplies(), batch_size=10)
    cc.store.losses = 1
    assert list(cc.open(cc.put(ITEMS, idempotency_key="k"))) == ITEMS


def test_blobs_stay_while_it_is_unknown_whether_a_record_names_them():
    cc = ClaimCheck(LosesReplies(), batch_size=10)
    cc.store.losses = 1000
    with pytest.raises(StoreUnavailable):
        cc.put(ITEMS, idempotency_key="k")
    cc.store.losses, (folder,) = 0, folders(cc.store)
    assert cc.put(ITEMS, idempotency_key="k").folder == folder


class HasNoCondition(MemoryStore):
    create = Store.create


class IgnoresTheCondition(MemoryStore):
    def create(self, key, data):
        self.put(key, data)
        return True


@pytest.mark.parametrize("kind", [HasNoCondition, IgnoresTheCondition])
def test_a_store_without_conditional_puts_refuses_the_key(kind):
    cc = ClaimCheck(kind(), batch_size=10)
    with pytest.raises(StoreMisconfigured, match="conditional"):
        cc.put(ITEMS, idempotency_key="k")
    assert keys_in(cc.store) == []


def test_processes_race_on_a_real_server(bucket):
    def send(sdk, barrier, results):
        cc = ClaimCheck(bucket.store(sdk), batch_size=10)
        barrier.wait()
        results.put(str(cc.put([{"a", "b", "c"}] * 25, idempotency_key="k")))

    fork = get_context("fork")
    barrier, results = fork.Barrier(6), fork.Queue()
    senders = [
        fork.Process(target=send, args=(s, barrier, results)) for s in ["boto3", "minio"] * 3
    ]
    for sender in senders:
        sender.start()
    (message,) = {results.get(timeout=120) for _ in senders}
    for sender in senders:
        sender.join()
    assert len(bucket.keys()) == 4
    assert list(ClaimCheck(bucket.store()).open(message)) == [{"a", "b", "c"}] * 25
