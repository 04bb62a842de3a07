import asyncio

from claimcheck import InvalidTicket
from claimcheck.adapters import current_delivery
from claimcheck.testing import MemoryBroker


def test_a_retry_comes_after_the_other_messages_with_no_waiting(cc):
    broker, tries = MemoryBroker(), []
    broker.producer(cc).many([["flaky"], ["good"]], key="k")

    def handle(payload):
        delivery = current_delivery()
        tries.append((*payload, delivery.attempt, delivery.message))
        assert tries[-1][0] == "good" or delivery.attempt == 3

    broker.consumer(cc, retry_delay=300).run(handle)
    order = [("flaky", 1), ("good", 1), ("flaky", 2), ("flaky", 3)]
    assert tries == [(*one, {"key": "k"}) for one in order]
    assert [(one.attempt, type(one.error)) for one in broker.nacked] == [
        (1, AssertionError),
        (2, AssertionError),
    ]
    assert (len(broker.acked), broker.backlog, broker.clock) == (2, 0, 900)


def test_messages_that_never_succeed_end_as_dead_letters(cc):
    broker = MemoryBroker(max_deliveries=4)
    broker.publish("garbage")
    broker.producer(cc)([0])

    async def handle(payload):
        return [1 / item async for item in payload]

    asyncio.run(broker.consumer(cc).arun(handle))
    found = [(one.attempt, type(one.error)) for one in broker.dead_letters]
    assert found == [(1, InvalidTicket), (4, ZeroDivisionError)]
    assert broker.acked == []
