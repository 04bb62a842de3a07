"""The shared rules, on a broker that only records what it is told."""

import asyncio
import threading
import time

import pytest

from claimcheck import InvalidItem, PayloadMissing, StoreUnavailable
from claimcheck._messaging import loop
from claimcheck.adapters import Consumer, Incoming, Receiver, current_delivery
from tests.support.servers import wait_until
from tests.support.stores import blob_key, keys_in

ITEMS = list(range(35))


class Recorder(Receiver):
    """Delivers its bodies at once, then ends. Messages are known by their position."""

    broker = "recorder"
    queue = "orders"
    renew_every = 0.01

    def __init__(self, *bodies, groups=None, attempt=1):
        groups = groups or [None] * len(bodies)
        self.ahead = [
            Incoming(n, str(body), f"m{n}", attempt, groups[n]) for n, body in enumerate(bodies)
        ]
        self.told, self.renewed, self.closed = [], set(), False

    def receive(self):
        self.exhausted = True
        return self.ahead

    def renew(self, incoming):
        self.renewed |= {one.message for one in incoming}

    def ack(self, incoming):
        self.told.append((incoming.message, "ack"))

    def nack(self, incoming, delay):
        self.told.append((incoming.message, delay))

    def close(self):
        self.closed = True


def consumer_of(cc, receiver, **options):
    return Consumer(cc, lambda: receiver, **options)


def told(cc, handle, *bodies, attempt=1, groups=None, **options):
    receiver = Recorder(*bodies, attempt=attempt, groups=groups)
    consumer_of(cc, receiver, **options).run(handle)
    assert receiver.closed
    return receiver.told


def fail(*_):
    raise KeyError("secret")


def first_then_ack(payload):
    next(iter(payload))
    current_delivery().ack()


def ack_then_fail(payload):
    current_delivery().ack()
    fail()


@pytest.mark.parametrize(
    ("handle", "outcome"),
    [
        (list, "ack"),
        (len, "ack"),
        (lambda payload: list(payload.batches(start=30)), "ack"),
        (lambda payload: list(payload.batches_at(payload.places()[:1])), "ack"),
        (first_then_ack, "ack"),
        (lambda payload: next(payload.batches()), 5),
        (fail, 5),
        (ack_then_fail, 5),
    ],
)
def test_only_success_is_acked(cc, handle, outcome):
    assert told(cc, handle, cc.put(ITEMS)) == [(0, outcome)]


@pytest.mark.parametrize(("attempt", "delay"), [(2, 10), (4, 40), (9, 900), (10**9, 900)])
def test_the_delay_doubles_up_to_a_quarter_of_an_hour(cc, attempt, delay):
    assert told(cc, fail, cc.put(ITEMS), attempt=attempt) == [(0, delay)]


def test_a_store_outage_is_no_bad_message(cc, store):
    def outage(payload):
        raise StoreUnavailable("down")

    assert told(cc, outage, cc.put(ITEMS), on_error=lambda *_: None) == [(0, 5)]


def test_the_last_attempt_goes_to_on_error_and_keeps_its_blobs(cc, store):
    ticket, errors = cc.put(ITEMS), []
    options = {"max_attempts": 3, "delete": True, "on_error": lambda _, error: errors.append(error)}
    assert told(cc, fail, ticket, attempt=2, **options) == [(0, 10)]
    assert told(cc, fail, ticket, attempt=3, **options) == [(0, "ack")]
    assert [type(error) for error in errors] == [KeyError]
    cc.verify(ticket)


def test_an_item_of_the_wrong_type_is_a_bad_message(cc):
    errors = []
    told(cc, list, cc.put(["x"]), item_type=int, on_error=lambda _, error: errors.append(error))
    assert [type(error) for error in errors] == [InvalidItem]


async def async_nothing(*_):
    pass


@pytest.mark.parametrize("on_error", [fail, async_nothing])
def test_a_message_stays_unless_on_error_ran_to_its_end(cc, on_error):
    assert told(cc, list, "garbage", cc.put(ITEMS), on_error=on_error) == [(0, 5), (1, "ack")]


def test_a_failure_gives_back_the_rest_of_its_group_only(cc):
    good = cc.put(ITEMS)
    outcomes = told(cc, list, "garbage", good, good, good, groups=["a", "b", "a", None])
    assert outcomes == [(0, 5), (2, 0), (1, "ack"), (3, "ack")]


def generator(payload):
    yield


@pytest.mark.parametrize("handle", [async_nothing, generator, lambda p: async_nothing()])
def test_a_handler_that_never_ran_acks_nothing(cc, handle):
    receiver = Recorder(cc.put(ITEMS), cc.put(ITEMS))
    with pytest.raises(TypeError, match="never ran"):
        consumer_of(cc, receiver).run(handle)
    assert receiver.told == [(0, 5), (1, 0)]


def test_an_interrupt_gives_everything_back_and_ends_the_threads(cc):
    def interrupt(payload):
        raise KeyboardInterrupt

    receiver = Recorder(cc.put(ITEMS), cc.put(ITEMS))
    with pytest.raises(KeyboardInterrupt):
        consumer_of(cc, receiver, max_attempts=1, on_error=print).run(interrupt)
    assert receiver.told == [(0, 5), (1, 0)]
    assert "claimcheck-lease" not in [thread.name for thread in threading.enumerate()]


def test_waiting_messages_keep_their_lease(cc):
    receiver = Recorder(*[cc.put(ITEMS)] * 3)
    consumer_of(cc, receiver).run(lambda _: wait_until(lambda: receiver.renewed == {0, 1, 2}, 10))
    assert receiver.told == [(n, "ack") for n in range(3)]


def test_a_lapsed_lease_deletes_no_blob_and_skips_what_waits(cc, store):
    receiver = Recorder(cc.put(ITEMS), cc.put(ITEMS))
    receiver.lease, receiver.renew = 0.3, fail
    before = keys_in(store)
    consumer_of(cc, receiver, delete=True).run(lambda _: time.sleep(0.4))
    assert receiver.told == [(0, "ack")]
    assert keys_in(store) == before


def test_a_failed_ack_deletes_no_blob(cc):
    receiver = Recorder(ticket := cc.put(ITEMS))
    receiver.ack = fail
    consumer_of(cc, receiver, delete=True).run(list)
    cc.verify(ticket)


def test_by_hand(cc, store):
    lost, good = cc.put(ITEMS), cc.put(ITEMS)
    store.delete([blob_key(lost, 0)])
    receiver = Recorder("garbage", lost, good, good, good, good, good)
    deliveries = iter(consumer_of(cc, receiver))
    with pytest.raises(PayloadMissing), next(deliveries) as payload:
        list(payload)
    with next(deliveries) as payload:
        assert list(payload) == ITEMS
    ignored = next(deliveries)
    next(deliveries).ack()
    next(deliveries)
    deliveries.close()
    assert receiver.told == [(0, 5), (1, 5), (2, "ack"), (3, 5), (4, "ack"), (5, 5), (6, 0)]
    with pytest.raises(RuntimeError, match="already settled"), ignored:
        pass


def test_async_by_hand_and_cancelled(cc):
    receiver = Recorder("garbage", *[cc.put(ITEMS)] * 3)
    seen, bad = [], []

    async def on_error(delivery, error):
        bad.append(delivery.body)

    async def consume():
        async for delivery in consumer_of(cc, receiver, on_error=on_error):
            with pytest.raises(TypeError, match="async with"), delivery:
                pass
            async with delivery as payload:
                seen.append([item async for item in payload])
                if len(seen) == 2:
                    asyncio.current_task().cancel()
                    await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(consume())
    assert (seen, bad) == ([ITEMS, ITEMS], ["garbage"])
    wait_until(lambda: receiver.closed, 10)
    assert receiver.told == [(0, "ack"), (1, "ack"), (2, 5), (3, 0)]


def test_what_arrives_during_a_cancelled_receive_is_given_back(cc):
    receiver, receiving, cancelled = Recorder(cc.put(ITEMS)), threading.Event(), threading.Event()

    def slowly(receive=receiver.receive):
        receiving.set()
        cancelled.wait(30)
        return receive()

    async def cancel():
        task = asyncio.create_task(consumer_of(cc, receiver).arun(fail))
        await asyncio.to_thread(receiving.wait, 30)
        task.cancel()
        await asyncio.sleep(0.05)
        cancelled.set()
        await asyncio.wait([task])

    receiver.receive = slowly
    asyncio.run(cancel())
    assert receiver.told == [(0, 0)]


def test_a_passing_broker_error_is_outlived_and_another_is_raised(cc, monkeypatch):
    monkeypatch.setattr(loop, "_RECONNECT_SECONDS", 0)
    receiver, errors = Recorder(), [PermissionError(), TimeoutError()]

    def receive():
        raise errors.pop()

    receiver.receive, receiver.recovers = receive, lambda error: isinstance(error, TimeoutError)
    with pytest.raises(PermissionError):
        consumer_of(cc, receiver).run(list)
    assert receiver.closed


def test_outcomes_are_counted_and_the_log_quotes_no_data(cc, monkeypatch, caplog):
    counted = []
    monkeypatch.setattr(loop, "count", lambda name, **labels: counted.append((name, labels)))
    word = "sec" + "ret"
    told(cc, lambda payload: {1: 1}[next(iter(payload))], cc.put([1]), cc.put([word]), word)
    assert counted == [
        ("deliveries", {"outcome": outcome, "broker": "recorder"})
        for outcome in ("acked", "returned", "rejected")
    ]
    assert "KeyError" in caplog.text and word not in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"retry_delay": 0},
        {"retry_delay": "5s"},
        {"max_attempts": 0},
        {"on_error": 1},
        {"colour": 1},
    ],
)
def test_bad_options_are_named(cc, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        consumer_of(cc, Recorder(), **options)
