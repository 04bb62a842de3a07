import asyncio
import json
import random

import pytest
from nats.errors import ConnectionClosedError, ConnectionReconnectingError, StaleConnectionError
from nats.js.errors import NotFoundError

from claimcheck import ClaimCheck
from claimcheck.adapters import nats
from tests.adapters.brokers import LIMIT
from tests.support.servers import wait_until

ITEMS = list(range(35))


def test_a_repeat_is_dropped_but_no_page(jetstream, cc):
    send = jetstream.producer(cc)

    def duplicates():
        sent = [send(ITEMS, idempotency_key="k"), *send.pages(ITEMS, idempotency_key="k")]
        return [bool(one.result.duplicate) for one in sent]

    assert duplicates() == [False] * 5
    assert duplicates() == [True] * 5
    by_three, by_two = (send.pages(ITEMS, n, idempotency_key="k") for n in (3, 2))
    assert [bool(one.result.duplicate) for one in by_three + by_two] == [False] * 4
    with pytest.raises(ValueError, match="keep only one"):
        send.pages(ITEMS, headers={"Nats-Msg-Id": "mine"})


def test_body_and_headers_can_fill_the_servers_limit(jetstream, store):
    send = jetstream.producer(ClaimCheck(store, max_message_bytes=LIMIT))
    data, edge = random.Random(1).randbytes(LIMIT), (LIMIT - 9000) * 3 // 4
    options = jetstream.tagged("箱" * 3000)
    tickets = [send([data[:size]], **options).ticket for size in range(edge - 700, edge, 25)]
    assert {ticket.data is None for ticket in tickets} == {True, False}
    assert jetstream.client.stats["reconnects"] == 0


def test_the_streams_own_limit_counts(jetstream, cc):
    settings = {"name": jetstream.name, "subjects": [jetstream.name], "max_msg_size": 4096}
    jetstream.wait(jetstream.js.update_stream(**settings))
    with pytest.raises(ValueError, match="max_message_bytes=4096"):
        jetstream.producer(cc)


@pytest.mark.parametrize("exists", [True, False])
def test_a_poison_message_leaves_only_once_its_dead_letter_is_stored(jetstream, cc, exists, caplog):
    dead, js = f"{jetstream.name}-dead", jetstream.js
    if exists:
        jetstream.wait(js.update_stream(name=jetstream.name, subjects=[jetstream.name, dead]))
    jetstream.wait(js.publish(jetstream.name, b"garbage", headers={"Nats-Msg-Id": "1", "a": "b"}))
    jetstream.subscribe = lambda plain=jetstream.subscribe: plain(filter_subject=jetstream.name)
    with jetstream.consuming(cc, list, dead_letter=dead):
        wait_until(lambda: jetstream.backlog() == 0 or "message stays" in caplog.text)
    assert jetstream.backlog() == (not exists)
    if exists:
        copy = jetstream.wait(js.get_last_msg(jetstream.name, dead))
        assert (copy.data, copy.headers["a"], "Nats-Msg-Id" in copy.headers) == (
            b"garbage",
            "b",
            False,
        )
        assert copy.headers["claimcheck-error-group"] == f"{jetstream.name}/first"


def test_one_pending_ack_keeps_the_order(jetstream, cc):
    jetstream.subscribe = lambda plain=jetstream.subscribe: plain(max_ack_pending=1)
    jetstream.producer(cc).many([[n] for n in range(3)])
    tries = []

    def handle(payload):
        tries.extend(payload)
        assert tries != [0]

    with jetstream.consuming(cc, handle):
        wait_until(lambda: 2 in tries)
    assert tries == [0, 0, 1, 2]


@pytest.mark.parametrize("settings", [{"ack_policy": "all"}, {"deliver_subject": "pushed"}])
def test_a_consumer_that_could_lose_messages_is_refused(jetstream, cc, settings):
    jetstream.subscribe(**settings)
    with pytest.raises(ValueError, match="explicit acks"):
        jetstream.wait(nats.consumer(cc, jetstream.client, jetstream.name, jetstream.durable))


def test_delete_is_refused_beside_a_second_consumer(jetstream, cc):
    jetstream.fan_out(cc)
    with pytest.raises(ValueError, match="several consumers"):
        jetstream.consumer(cc, delete=True)


def test_a_deleted_consumer_ends_the_loop_with_an_error(jetstream, cc, monkeypatch):
    monkeypatch.setattr(nats, "_REPLY_SECONDS", 0.1)
    consumer = jetstream.consumer(cc)
    jetstream.wait(jetstream.js.delete_consumer(jetstream.name, jetstream.durable))
    with pytest.raises(NotFoundError):
        jetstream.run(consumer, list)


def test_a_ticket_reaches_each_subject_that_it_is_sent_to(jetstream, cc):
    subjects = [jetstream.name, f"{jetstream.name}-next"]
    jetstream.wait(jetstream.js.update_stream(name=jetstream.name, subjects=subjects))
    send, ticket = jetstream.producer(cc), cc.put(ITEMS)
    replies = [send(ticket, subject=subject).result for subject in subjects * 2]
    assert [bool(reply.duplicate) for reply in replies] == [False, False, True, True]


@pytest.mark.parametrize(
    ("most", "bad", "poison"),
    [(10, 30, True), (4, 6, False), pytest.param(1000, 1100, True, marks=pytest.mark.slow)],
)
def test_more_failing_messages_than_max_ack_pending_block_no_good_one(
    jetstream, cc, monkeypatch, most, bad, poison
):
    js, name, body = jetstream.js, jetstream.name, b"x" if poison else b"[0]"

    async def flood():
        await asyncio.gather(*(js.publish(name, body) for _ in range(bad)))

    def handle(payload):
        seen.extend([n for n in payload if 1 / n])

    monkeypatch.setattr(nats, "_MANY_ATTEMPTS", 3)
    jetstream.subscribe = lambda plain=jetstream.subscribe: plain(max_ack_pending=most)
    jetstream.wait(flood())
    jetstream.producer(cc)([7])
    seen, options = [], {"retry_delay": 300} if poison else {"plain": json.loads}
    with jetstream.consuming(cc, handle, **options):
        wait_until(lambda: seen == [7], 30)
    assert jetstream.wait(js.consumer_info(name, "first")).config.max_ack_pending == most
    moved = jetstream.wait(js.stream_info(f"{name}_first_dead")).state.messages
    wait_until(lambda: jetstream.backlog() + moved == bad)
    assert jetstream.wait(js.get_msg(f"{name}_first_dead", 1)).data == body


def test_a_message_that_cannot_be_moved_out_of_the_way_stays(jetstream, cc, caplog):
    js, name = jetstream.js, jetstream.name
    jetstream.wait(js.update_stream(name=name, subjects=[name, f"{name}_first_dead"]))  # a loop
    jetstream.subscribe = lambda plain=jetstream.subscribe: plain(max_ack_pending=2)
    for _ in range(2):
        jetstream.wait(js.publish(name, b"x"))
    with jetstream.consuming(cc, list, retry_delay=300):
        wait_until(lambda: "was not moved" in caplog.text)
    assert jetstream.backlog() == 2


def test_the_servers_last_delivery_goes_to_on_error(jetstream, cc, monkeypatch):
    # NATS 2.9 miscounts a redelivery that falls on the end of a pull request, so none may end then.
    monkeypatch.setattr(nats, "_WAIT_SECONDS", 4)
    jetstream.subscribe = lambda plain=jetstream.subscribe: plain(max_deliver=2)
    jetstream.producer(cc)(ITEMS)
    taken = []
    with jetstream.consuming(cc, lambda _: 1 / 0, on_error=lambda d, _: taken.append(d.attempt)):
        wait_until(lambda: taken, 20)
    assert taken == [2]


def test_a_closed_client_ends_the_loop_with_an_error(jetstream, cc):
    jetstream.producer(cc)(ITEMS)
    with pytest.raises(ConnectionClosedError):
        jetstream.wait(jetstream.consumer(cc).arun(lambda _: jetstream.client.close()))


def test_a_prefetch_above_the_consumers_max_batch_is_lowered(jetstream, cc):
    config = {"durable_name": "first", "ack_policy": "explicit", "max_batch": 3}
    request = json.dumps({"stream_name": jetstream.name, "config": config}).encode()
    subject = f"$JS.API.CONSUMER.DURABLE.CREATE.{jetstream.name}.first"
    assert b"error" not in jetstream.wait(jetstream.client.request(subject, request, 30)).data
    jetstream.subscribe = lambda: None
    jetstream.producer(cc).many([[n] for n in range(10)])
    seen = []
    with jetstream.consuming(cc, seen.extend, prefetch=50):
        wait_until(lambda: len(seen) == 10, 20)


@pytest.mark.parametrize("stream_limit", [-1, 1000])
def test_a_message_that_fills_a_limit_is_dead_lettered_without_more_headers(
    jetstream, cc, stream_limit
):
    dead, body = f"{jetstream.name}-dead", "x" * (LIMIT if stream_limit < 0 else stream_limit)
    jetstream.wait(jetstream.js.add_stream(name=dead, subjects=[dead], max_msg_size=stream_limit))
    jetstream.publish(body)
    with jetstream.consuming(cc, list, dead_letter=dead):
        assert wait_until(jetstream.dead_letters, 20) == [(body.encode(), [])]
    assert jetstream.client.stats["reconnects"] == 0


def test_workers_that_wait_for_the_same_message_do_not_spin(jetstream, cc, monkeypatch):
    monkeypatch.setattr(nats, "_WAIT_SECONDS", 5)
    jetstream.subscribe = lambda plain=jetstream.subscribe: plain(max_ack_pending=1)
    jetstream.producer(cc).many([[0], [1]])
    requests, pulls = [], f"$JS.API.CONSUMER.MSG.NEXT.{jetstream.name}.first"

    async def count(message):
        requests.append(message)

    async def main():
        await jetstream.client.subscribe(pulls, cb=count)
        tasks = [asyncio.create_task(one.arun(lambda _: asyncio.sleep(60))) for one in consumers]
        while len(requests) < 3:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    consumers = [jetstream.consumer(cc, concurrency=8) for _ in range(3)]
    jetstream.wait(asyncio.wait_for(main(), 30))
    assert len(requests) < 12


def test_equal_dicts_are_two_messages_unless_they_share_a_key(jetstream, store):
    send = jetstream.producer(ClaimCheck(store))
    sent = [send({"a": 1}, **options) for options in [{}, {}, *[{"idempotency_key": "k"}] * 2]]
    assert [bool(one.result.duplicate) for one in sent] == [False, False, False, True]
    assert not jetstream.wait(jetstream.js.get_msg(jetstream.name, 1)).headers


def test_a_message_does_not_wait_after_the_server_refused_a_batch(jetstream, cc, monkeypatch):
    """The server refuses a batch while another worker waits, and we then ask for one message."""
    monkeypatch.setattr(nats, "_WAIT_SECONDS", 300)
    jetstream.subscribe = lambda plain=jetstream.subscribe: plain(max_ack_pending=1)
    jetstream.producer(cc).many([[0], [1]])
    client, pulls = jetstream.client, f"$JS.API.CONSUMER.MSG.NEXT.{jetstream.name}.first"
    consumer = jetstream.consumer(cc, prefetch=8)

    async def main():
        other_worker, requests = await client.subscribe(client.new_inbox()), asyncio.Queue()
        await client.publish(pulls, b"1", other_worker.subject)
        first = await other_worker.next_msg(30)
        await client.publish(pulls, b"5", other_worker.subject)
        await client.subscribe(pulls, cb=requests.put)
        running = asyncio.create_task(consumer.arun(lambda _: consumer.stop()))
        assert [json.loads((await requests.get()).data)["batch"] for _ in range(2)] == [8, 1]
        await other_worker.unsubscribe()
        await first.ack()
        await running

    jetstream.wait(asyncio.wait_for(main(), 20))
    wait_until(lambda: jetstream.backlog() == 0, 20)


@pytest.mark.parametrize("error", [ConnectionReconnectingError, StaleConnectionError])
def test_a_consumer_goes_on_while_its_client_reconnects(jetstream, cc, monkeypatch, caplog, error):
    jetstream.producer(cc)(ITEMS)
    publish, errors, seen = jetstream.client.publish, [error], []

    async def fail_the_first_pull(subject, *arguments, **options):
        if "MSG.NEXT" in subject and errors:
            raise errors.pop()
        await publish(subject, *arguments, **options)

    monkeypatch.setattr("claimcheck._messaging.loop._RECONNECT_SECONDS", 0)
    monkeypatch.setattr(jetstream.client, "publish", fail_the_first_pull)
    consumer = jetstream.consumer(cc)
    jetstream.run(consumer, lambda payload: (seen.extend(payload), consumer.stop()))
    assert seen == ITEMS and error.__name__ in caplog.text
