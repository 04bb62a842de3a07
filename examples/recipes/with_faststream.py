"""Run with a store and a server: python with_faststream.py s3://payloads/orders amqp://localhost"""

import asyncio
import sys

from faststream.rabbit import Channel, RabbitBroker, RabbitMessage, RabbitQueue

from claimcheck import ClaimCheck

cc = ClaimCheck(sys.argv[1])
channel = Channel(prefetch_count=1, on_return_raises=True)  # or unroutable ones are lost
broker = RabbitBroker(sys.argv[2], default_channel=channel, logger=None)
dead = RabbitQueue("faststream-orders.dead", durable=True)
route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.name}
orders = RabbitQueue("faststream-orders", durable=True, arguments=route)
done = asyncio.Event()


@cc.wrap
async def send(text):
    await broker.publish(text, orders, persist=True)


@broker.subscriber(orders)  # acks when this returns; an error dead-letters the message
async def handle(message: RabbitMessage):
    payload = cc.open(message.body)
    lines = sum([len(batch) async for batch in payload.abatches()])
    print(f"order {payload.header['order']}: {lines} lines")
    done.set()


async def main():
    async with broker:
        await broker.declare_queue(dead)
        await broker.start()
        await send(({"line": n} for n in range(100_000)), header={"order": 42})
        await done.wait()  # a service would go on


asyncio.run(main())
