import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pika
import pytest

from claimcheck import ClaimCheck
from claimcheck.adapters import NotSent, _rabbitmq_receiver, current_delivery, rabbitmq
from tests.adapters.brokers import LIMIT, running
from tests.support.servers import wait_until
from tests.support.signals import slow_signal
from tests.support.stores import keys_in

ITEMS = list(range(35))


def redeclare(rabbit, **arguments):
    rabbit.channel.queue_delete(rabbit.name)
    arguments = {f"x-{name}".replace("_", "-"): value for name, value in arguments.items()}
    rabbit.channel.queue_declare(rabbit.name, durable=True, arguments=arguments)


def test_a_slow_signal_handler_stops_an_idle_consumer(rabbit, cc):
    consumer, send = rabbit.consumer(cc), rabbit.producer(cc)
    send(ITEMS)
    with ExitStack() as stack:
        soon = slow_signal(rescue=lambda: send(ITEMS), then=consumer.stop)
        consumer.run(lambda _: stack.enter_context(soon))


def test_a_send_that_no_queue_took_is_an_error_and_the_next_one_works(rabbit, cc):
    redeclare(rabbit, max_length=1, overflow="reject-publish")
    send = rabbit.producer(cc)
    with pytest.raises(NotSent, match="no queue takes") as caught:
        send(ITEMS, routing_key="nowhere")
    ticket = send(caught.value.ticket).ticket
    with pytest.raises(NotSent, match="full queue"):
        send(ITEMS)
    with pytest.raises(NotSent, match="closed the channel"):
        rabbitmq.producer(cc, rabbit.connection, "", exchange="missing")(ITEMS)
    _, properties, body = rabbit.channel.basic_get(rabbit.name)
    assert (properties.delivery_mode, properties.message_id) == (2, f"{ticket.id}-0-1-0-35")
    assert list(cc.open(body)) == ITEMS


def test_a_message_can_fill_the_servers_limit(rabbit, store):
    send = rabbit.producer(ClaimCheck(store, max_message_bytes=LIMIT))
    data = random.Random(1).randbytes(LIMIT)
    sizes = range(LIMIT * 3 // 4 - 700, LIMIT * 3 // 4, 50)
    tickets = [send([data[:size]], **rabbit.tagged("x" * 9000)).ticket for size in sizes]
    assert LIMIT - 100 < max(len(str(ticket)) for ticket in tickets) <= LIMIT
    assert rabbit.backlog() == len(sizes)


def test_threads_share_a_producer(rabbit, cc):
    send = rabbit.producer(cc)

    def reached(n):
        try:
            return bool(send([n], routing_key="nowhere" if n % 5 == 0 else rabbit.name))
        except NotSent:
            return False

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reached, range(40))) == [n % 5 != 0 for n in range(40)]
    send.close()
    assert rabbit.backlog() == 32


def test_threads_share_a_consumer(rabbit, cc):
    rabbit.producer(cc).pages(ITEMS)
    consumer, both_busy, seen = rabbit.consumer(cc), threading.Barrier(2, timeout=30), []

    def handle(payload):
        both_busy.wait()
        seen.extend(payload)

    def work():
        consumer.run(handle)

    with running(work, consumer.stop), running(work, consumer.stop):
        wait_until(lambda: len(seen) == len(ITEMS))
    assert sorted(seen) == ITEMS


@pytest.mark.parametrize("kind", ["classic", "quorum"])
@pytest.mark.slow
def test_failures_are_counted_and_end_in_the_dead_letter_exchange(rabbit, cc, kind):
    dead = f"{rabbit.name}-dead"
    rabbit.channel.queue_declare(dead, durable=True)
    redeclare(rabbit, queue_type=kind, dead_letter_exchange="", dead_letter_routing_key=dead)
    rabbit.publish("garbage")
    rabbit.producer(cc).many([[0], [1], [2]])
    tries = []

    def handle(payload):
        tries.append((*payload, current_delivery().attempt))
        assert tries[-1][0] != 0

    with rabbit.consuming(cc, handle, dead_letter=True, max_attempts=3, retry_delay=0.5):
        wait_until(lambda: rabbit.backlog(dead) == 2)
    assert sorted(tries) == [(0, 1), (0, 2), (0, 3), (1, 1), (2, 1)]
    assert tries[-1] == (0, 3), "healthy messages do not wait for a delayed one"


def test_an_ordered_consumer_waits_for_a_failed_message(rabbit, cc):
    rabbit.producer(cc).many([[n] for n in range(3)])
    tries = []

    def handle(payload):
        tries.extend(payload)
        assert tries not in ([0], [0, 0])

    with rabbit.consuming(cc, handle, ordered=True):
        wait_until(lambda: 2 in tries)
    assert tries == [0, 0, 0, 1, 2]


def test_blobs_that_came_through_an_exchange_are_not_deleted(rabbit, cc, store):
    send, _ = rabbit.fan_out(cc)
    send(ITEMS)
    before, seen = keys_in(store), []
    with rabbit.consuming(cc, lambda payload: seen.extend(payload), delete=True):
        wait_until(lambda: seen)
    assert keys_in(store) == before


def test_a_deleted_queue_ends_the_loop_with_an_error(rabbit, cc):
    rabbit.producer(cc)(ITEMS)
    with pytest.raises(ConnectionError, match="cancelled the consumer"):
        rabbit.consumer(cc).run(lambda _: rabbit.channel.queue_delete(rabbit.name))


def test_a_lost_connection_ends_the_loop_and_deletes_no_blob(rabbit, cc):
    ticket, connection = rabbit.producer(cc)(ITEMS).ticket, rabbit.open()
    with pytest.raises(ConnectionError, match="reconnect"):
        rabbitmq.consumer(cc, connection, rabbit.name, delete=True).run(
            lambda _: connection.close()
        )
    cc.verify(ticket)
    assert wait_until(lambda: rabbit.backlog() == 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_blocking_connection_is_refused(rabbit, cc):
    with (
        pika.BlockingConnection(pika.URLParameters(rabbit.url)) as connection,
        pytest.raises(TypeError, match="heartbeat"),
    ):
        rabbitmq.consumer(cc, connection, rabbit.name)


@pytest.mark.parametrize(("mode", "stored"), [(None, 2), (1, 1)])
def test_a_message_with_properties_is_persistent_unless_they_say_not(rabbit, cc, mode, stored):
    given = pika.BasicProperties(headers={"a": "b"}, delivery_mode=mode)
    rabbit.producer(cc)(ITEMS, properties=given)
    _, properties, _ = rabbit.channel.basic_get(rabbit.name)
    assert (properties.delivery_mode, properties.headers) == (stored, {"a": "b"})
    assert (given.delivery_mode, given.message_id) == (mode, None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_over_a_thousand_poison_messages_block_no_good_one(rabbit, cc, kind):
    redeclare(rabbit, queue_type=kind)
    for n in range(1100):
        rabbit.channel.basic_publish("", rabbit.name, f"garbage {n}")
    wait_until(lambda: rabbit.backlog() == 1100)
    rabbit.producer(cc)(ITEMS)
    seen = []
    with rabbit.consuming(cc, seen.extend, retry_delay=300):
        wait_until(lambda: seen == ITEMS)
    assert wait_until(lambda: rabbit.backlog() == 1100)


def test_attempts_follow_the_count_of_rabbitmq_4_3(rabbit, cc):
    """That server writes the header, where a classic queue here only passes it on."""
    counted = pika.BasicProperties(headers={"x-acquired-count": 6})
    rabbit.producer(cc)(ITEMS, properties=counted)
    rabbit.channel.basic_nack(rabbit.channel.basic_get(rabbit.name)[0].delivery_tag)
    attempts = []
    with rabbit.consuming(cc, lambda _: attempts.append(current_delivery().attempt)):
        wait_until(lambda: attempts)
    assert attempts == [7]


@pytest.mark.parametrize("poison", [False, True])
@pytest.mark.slow
def test_a_quorum_queues_default_delivery_limit_drops_nothing(rabbit, cc, caplog, poison):
    redeclare(rabbit, queue_type="quorum", delivery_limit=20)
    rabbit.producer(cc)(ITEMS, **rabbit.tagged("kept"))
    tags = []

    def handle(payload):
        tags.append(rabbit.tag_of(current_delivery().message))
        return any(payload) if poison else 1 / 0

    def failures():
        return [one for one in caplog.records if one.name == "claimcheck.adapters"]

    with rabbit.consuming(cc, handle, retry_delay=1e-12):
        wait_until(lambda: len(failures()) >= 35, 20)
    assert [one.attempt for one in failures()[:35]] == list(range(1, 36))
    assert set(tags) == {"kept"} and (len(tags) == 1) == poison
    assert wait_until(lambda: rabbit.backlog() == 1)


def test_a_consumer_that_the_server_cancels_goes_on_if_its_queue_is_there(rabbit, cc):
    send, seen = rabbit.producer(cc), []

    def handle(payload):
        seen.extend(payload)
        if seen == [1]:
            redeclare(rabbit)
            send([2])

    send([1])
    with rabbit.consuming(cc, handle):
        wait_until(lambda: seen == [1, 2], 20)


def test_retries_that_cannot_wait_long_enough_go_behind_new_messages(rabbit, cc, monkeypatch):
    monkeypatch.setattr(_rabbitmq_receiver, "_LONGEST_HOLD", 0.001)
    rabbit.producer(cc).many([[0]] * 4 + [[1]] * 20)
    good = []

    def handle(payload):
        time.sleep(0.01)
        good.append(1 / sum(payload))

    with rabbit.consuming(cc, handle):
        wait_until(lambda: len(good) == 20, 20)
    assert wait_until(lambda: rabbit.backlog() == 4)


@pytest.mark.parametrize(
    "broker", ["RabbitMq", pytest.param("RabbitMq4X8", marks=pytest.mark.slow)], indirect=True
)
def test_a_stream_is_refused_but_not_a_message_that_came_from_one(broker, cc):
    send, seen = broker.producer(cc), []
    send([1], properties=pika.BasicProperties(headers={"x-stream-offset": 7}))
    with broker.consuming(cc, seen.extend):
        wait_until(lambda: seen)

    redeclare(broker, queue_type="stream")
    consumer, ended = broker.consumer(cc), threading.Event()

    def run():
        with pytest.raises(ValueError, match="is a stream"):
            consumer.run(seen.extend)
        ended.set()

    with running(run, consumer.stop):
        wait_until(lambda: send([2]) and ended.is_set(), 20, pause=0.2)
    assert seen == [1]


def test_a_pika_that_is_too_old_is_named(cc, monkeypatch):
    monkeypatch.delattr(pika, "Connection")
    with pytest.raises(ImportError, match=r"pika>=1\.5"):
        rabbitmq.consumer(cc, object(), "orders")


def test_only_json_is_labelled_as_json(rabbit, store):
    send = rabbit.producer(ClaimCheck(store))
    for message in ([1], {"a": 1}, "text", b"\xff"):
        send(message)
    labels = [rabbit.channel.basic_get(rabbit.name)[1].content_type for _ in range(4)]
    assert labels == ["application/json", "application/json", None, None]


@pytest.mark.parametrize("held_by", ["a retry", "a slow handler"])
def test_a_batch_of_acks_spares_an_earlier_message_that_is_still_open(rabbit, cc, held_by):
    rabbit.producer(cc).many([[n] for n in range(40)])
    consumer, done = rabbit.consumer(cc, prefetch=40, concurrency=2, retry_delay=60), []

    def handle(payload):
        (number,) = payload
        if number == 12:
            if held_by == "a slow handler":
                wait_until(lambda: len(done) == 39)
                time.sleep(0.2)
            raise ConnectionError
        done.append(number)
        if len(done) == 39:
            consumer.stop()

    consumer.run(handle)
    assert wait_until(lambda: rabbit.backlog() == 1, 20)
    assert list(cc.open(rabbit.channel.basic_get(rabbit.name)[2])) == [12]
