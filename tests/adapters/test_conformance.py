"""The same promises on every broker."""

import copy
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from claimcheck import ClaimCheck, InvalidTicket, PayloadMissing, TooLarge
from claimcheck.adapters import current_delivery
from tests.adapters.brokers import ALL, LIMIT
from tests.adapters.orders import Order, contents, order
from tests.support.servers import wait_until
from tests.support.stores import blob_key, keys_in

ITEMS = list(range(35))
with_retries = pytest.mark.parametrize(  # SQS delays a message by whole seconds
    "broker",
    [pytest.param(name, marks=[pytest.mark.slow] * ("Sqs" in name)) for name in ALL],
    indirect=True,
)


def collecting(seen):
    return lambda payload: seen.append(list(payload))


def test_a_payload_over_the_limit_arrives_with_its_attributes(broker, store):
    cc, chance = ClaimCheck(store, batch_size=500), random.Random(1)
    items = [chance.randbytes(1000) for _ in range(3 * LIMIT // 1000)]
    options, seen = broker.tagged("étiquette"), []
    before = repr(copy.deepcopy(options))

    def handle(payload):
        seen.append((list(payload), payload.header, broker.tag_of(current_delivery().message)))

    broker.producer(cc)(iter(items), header={"order": 42}, **options)
    with broker.consuming(cc, handle):
        wait_until(lambda: seen)
    assert seen == [(items, {"order": 42}, "étiquette")]
    assert repr(options) == before
    assert wait_until(lambda: broker.backlog() == 0)
    assert keys_in(store), "reading deletes nothing"


@pytest.mark.slow
def test_a_handler_twice_as_slow_as_the_lease_runs_once(broker, cc):
    broker.shorten_lease()
    attempts, done = [], []

    def handle(payload):
        attempts.append(current_delivery().attempt)
        time.sleep(2 * broker.lease)
        done.append(list(payload))

    with broker.consuming(cc, handle), broker.consuming(cc, handle):
        broker.await_members()
        broker.producer(cc)(ITEMS)
        wait_until(lambda: done)
        # Before either stops: Kafka's mock refuses commits while a member leaves the group.
        assert wait_until(lambda: broker.backlog() == 0)
    assert (attempts, done) == ([1], [ITEMS])


@pytest.mark.slow
def test_a_message_comes_again_whole_after_kill_9(broker, tmp_path):
    broker.shorten_lease()
    cc, seen = ClaimCheck(tmp_path, batch_size=10, inline=False), []
    broker.producer(cc)(ITEMS)
    worker = ["-m", "tests.adapters.stalling_worker", type(broker).__name__]
    command = [sys.executable, *worker, broker.url, broker.name, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
        try:
            assert child.stdout.readline() == b"midway\n"
        finally:
            child.kill()
    with broker.consuming(cc, collecting(seen)):
        wait_until(lambda: seen)
    assert seen == [ITEMS]
    assert wait_until(lambda: broker.backlog() == 0)


def send_nine_and_a_lost_one(broker, cc, store):
    send = broker.producer(cc)
    tickets = [send([n] * 25).ticket for n in range(10)]
    store.delete([blob_key(tickets[3], 1)])
    return tickets[3], [[n] * 25 for n in range(10) if n != 3]


def test_a_lost_blob_and_garbage_go_to_on_error_and_nine_others_pass(broker, cc, store):
    broker.publish("garbage")
    lost, healthy = send_nine_and_a_lost_one(broker, cc, store)
    seen, bad = [], {}

    def on_error(delivery, error):
        bad[type(error)] = delivery.body if type(delivery.body) is str else delivery.body.decode()

    with broker.consuming(cc, collecting(seen), on_error=on_error):
        wait_until(lambda: len(seen) == 9 and len(bad) == 2)
    assert (seen if broker.ordered else sorted(seen)) == healthy
    assert bad == {InvalidTicket: "garbage", PayloadMissing: str(lost)}
    assert wait_until(lambda: broker.backlog() == 0)


@with_retries
def test_a_poison_message_with_nowhere_to_go_runs_once_and_stays(broker, cc, store, caplog):
    lost, healthy = send_nine_and_a_lost_one(broker, cc, store)
    expected, seen, runs = healthy[:3] if broker.ordered else healthy, [], []

    def handle(payload):
        runs.append(payload.ticket.id)
        seen.append(list(payload))

    def failures():
        return [one for one in caplog.records if getattr(one, "payload_id", None) == lost.id]

    with broker.consuming(cc, handle, retry_delay=0.3):
        wait_until(lambda: len(seen) >= len(expected) and len(failures()) >= 3)
    assert (sorted(seen), runs.count(lost.id)) == (expected, 1)
    first, second, third, *_ = failures()
    assert [one.attempt for one in (first, second, third)] == [1, 2, 3]
    assert broker.name in first.queue and first.message_id and first.message_id == third.message_id
    assert second.created - first.created > 0.25 and third.created - second.created > 0.55
    assert wait_until(lambda: broker.backlog() == 10 - len(expected))


def test_two_subscribers_each_get_the_payload(broker, cc):
    send, other = broker.fan_out(cc)
    first, second = [], []
    send(ITEMS)
    with broker.consuming(cc, collecting(first)):
        wait_until(lambda: first)
    with other.consuming(cc, collecting(second)):
        wait_until(lambda: second)
    assert first == second == [ITEMS]


@with_retries
def test_pages_that_fail_come_again(broker, cc):
    sent = broker.producer(cc).pages(ITEMS, header={"order": 42})
    assert [(one.ticket.page, one.ticket.page_count) for one in sent] == [(n, 4) for n in range(4)]
    tries, pages = [], {}

    def handle(payload):
        page = payload.ticket.page
        tries.append(page)
        if tries.count(page) == 1 and page in (1, 2):
            next(iter(payload))
            raise RuntimeError
        pages[page] = list(payload)

    with broker.consuming(cc, handle):
        wait_until(lambda: len(pages) == 4)
    assert (tries if broker.ordered else sorted(tries)) == [0, 1, 1, 2, 2, 3]
    assert [item for page in sorted(pages) for item in pages[page]] == ITEMS
    assert wait_until(lambda: broker.backlog() == 0)


def test_stopping_finishes_the_message_in_hand_and_leaves_the_rest(broker, cc):
    broker.producer(cc).many([[n] for n in range(3)])
    consumer, seen = broker.consumer(cc), []

    def handle(payload):
        consumer.stop()
        seen.append(list(payload))

    broker.run(consumer, handle)
    assert len(seen) == 1
    assert wait_until(lambda: broker.backlog() == 2)


@with_retries
def test_blobs_are_deleted_on_request_after_the_ack(broker, cc, store):
    if broker.server == "kafka":
        with pytest.raises(ValueError, match="other readers"):
            broker.consumer(cc, delete=True)
        return
    broker.producer(cc)(ITEMS)
    seen = []

    def handle(payload):
        seen.append(list(payload))
        assert len(seen) > 1, "the first attempt fails, and must keep the blobs"

    with broker.consuming(cc, handle, delete=True):
        wait_until(lambda: not keys_in(store))
    assert seen == [ITEMS, ITEMS]
    assert broker.backlog() == 0


def test_a_budget_above_the_limit_fails_at_construction(broker, store):
    cc = ClaimCheck(store, max_message_bytes=LIMIT + 1)
    if broker.server == "redis":
        assert broker.producer(cc)([1]).result, "Redis takes 512 MiB"
        return
    with pytest.raises(ValueError, match="this broker takes"):
        broker.producer(cc)


def test_an_unknown_option_is_an_error(broker, cc):
    with pytest.raises(Exception, match="colour"):
        broker.producer(cc)(ITEMS, colour="red")


def test_attributes_past_the_limit_are_refused_before_any_upload(broker, cc, store):
    with pytest.raises(TooLarge):
        broker.producer(cc)(ITEMS, **broker.tagged("é" * 70_000))
    assert store.calls == []


def test_a_model_arrives_with_its_lists(broker, cc):
    seen = []
    broker.producer(cc)(order(), **broker.tagged("étiquette"))
    with broker.consuming(cc, lambda one: seen.append(contents(one)), model=Order):
        wait_until(lambda: seen)
    assert seen == [contents(order())]
    assert wait_until(lambda: broker.backlog() == 0)
