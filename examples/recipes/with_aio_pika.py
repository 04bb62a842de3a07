"""Run with a store and a server: python with_aio_pika.py s3://payloads/orders amqp://localhost"""

import asyncio
import logging
import sys

import aio_pika

from claimcheck import ClaimCheck

cc = ClaimCheck(sys.argv[1])
QUEUE, DEAD = "aio-pika-orders", "aio-pika-orders.dead"


async def handle(payload):
    lines = sum([len(batch) async for batch in payload.abatches()])
    print(f"order {payload.header['order']}: {lines} lines")


async def main():
    async with await aio_pika.connect_robust(sys.argv[2]) as connection:
        channel = await connection.channel(on_return_raises=True)  # or unroutable ones are lost
        await channel.set_qos(prefetch_count=1)
        await channel.declare_queue(DEAD, durable=True)
        route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD}
        queue = await channel.declare_queue(QUEUE, durable=True, arguments=route)

        @cc.wrap
        async def send(text):
            message = aio_pika.Message(text.encode(), delivery_mode=2)
            await channel.default_exchange.publish(message, QUEUE)

        await send(({"line": n} for n in range(100_000)), header={"order": 42})

        async with queue.iterator() as messages:
            async for message in messages:
                try:
                    async with message.process():  # acks last; an error dead-letters the message
                        await handle(cc.open(message.body))
                except Exception:
                    logging.exception("a message went to %s", DEAD)
                else:
                    break  # a service would go on


asyncio.run(main())
