"""What every producer does, on the broker in memory."""

import asyncio
import itertools
import sqlite3

import pytest

from claimcheck import InvalidItem, StoreUnavailable
from claimcheck.adapters import Producer, Publisher
from claimcheck.testing import MemoryBroker


def received(cc, broker):
    payloads = []
    broker.consumer(cc).run(payloads.append)
    return payloads


def groups():
    return (group for _, group in itertools.groupby(range(9), lambda n: n // 3))


def one_buffer():
    buffer = []
    for start in (0, 3, 6):
        buffer[:] = range(start, start + 3)
        yield buffer


def one_cursor():
    db = sqlite3.connect(":memory:")
    db.row_factory = lambda _, row: row[0]
    cursor = db.cursor()
    for start in (0, 3, 6):
        yield cursor.execute("VALUES (?), (?), (?)", range(start, start + 3))
    db.close()


@pytest.mark.parametrize("payloads", [groups, one_buffer, one_cursor])
@pytest.mark.parametrize("awaits", [False, True])
def test_many_reads_each_payload_before_it_draws_the_next(cc, payloads, awaits):
    def each():
        options = {"header": {}, "tags": {}}
        for n in range(3):
            options["header"]["order"] = options["tags"]["order"] = n
            yield options

    broker = MemoryBroker()
    send = broker.producer(cc)
    asyncio.run(send.aio.many(payloads(), each())) if awaits else send.many(payloads(), each())
    found = [(payload.header["order"], list(payload)) for payload in received(cc, broker)]
    assert found == [(0, [0, 1, 2]), (1, [3, 4, 5]), (2, [6, 7, 8])]
    assert [one.message["tags"]["order"] for one in broker.acked] == [0, 1, 2]


@pytest.mark.parametrize("entries", [2, 4])
@pytest.mark.parametrize("kind", [list, iter])
def test_many_sends_nothing_if_each_has_another_length(cc, entries, kind):
    broker = MemoryBroker()
    with pytest.raises(ValueError, match="one entry for each"):
        broker.producer(cc).many(kind([[1], [2], [3]]), kind([{}] * entries))
    assert broker.backlog == 0


class Down(Publisher):
    limit = 1 << 20

    def publish(self, message):
        raise ConnectionError


@pytest.mark.parametrize(
    ("call", "make"),
    [
        ("__call__", lambda: map(int, range(35))),
        ("pages", lambda: map(int, range(35))),
        ("many", lambda: [map(int, range(35))]),
        ("many", lambda: map(list, [range(35)])),
    ],
)
def test_a_retry_cannot_send_what_a_failed_send_left_of_an_iterator(cc, call, make):
    broker, items = MemoryBroker(), make()
    with pytest.raises(ConnectionError) as caught:
        getattr(Producer(cc, Down()), call)(items)
    with pytest.raises(InvalidItem, match="make a new one"):
        getattr(broker.producer(cc), call)(items)
    broker.producer(cc).many(caught.value.unsent)
    assert [item for payload in received(cc, broker) for item in payload] == list(range(35))


def test_a_retry_of_many_after_a_store_outage_sends_no_remainder(cc, store):
    def third_fails(_):
        if len(store.called("put")) >= 3:
            raise StoreUnavailable("down")

    broker, payloads = MemoryBroker(), ([n] for n in range(5))
    store.before["put"] = third_fails
    with pytest.raises(StoreUnavailable):
        broker.producer(cc).many(payloads)
    store.before.clear()
    with pytest.raises(InvalidItem, match="make a new one"):
        broker.producer(cc).many(payloads)
    assert broker.backlog == 0
