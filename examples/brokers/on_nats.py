"""Run with a store and a server: python on_nats.py s3://payloads/orders nats://localhost"""

import asyncio
import sys

from nats import connect

from claimcheck import ClaimCheck
from claimcheck.adapters import nats


async def main(cc, url):
    async with await connect(url) as client:
        await client.jetstream().add_stream(name="EXAMPLE", subjects=["example.orders"])
        await client.jetstream().add_consumer("EXAMPLE", durable_name="billing")

        send = await nats.producer(cc, client, "example.orders")
        await send(({"line": n} for n in range(100_000)), header={"order": 42})

        consumer = await nats.consumer(cc, client, "EXAMPLE", "billing")
        async for delivery in consumer:
            async with delivery as payload:
                lines = sum([len(batch) async for batch in payload.abatches()])
                print(f"order {payload.header['order']}: {lines} lines")
            consumer.stop()


asyncio.run(main(ClaimCheck(sys.argv[1]), sys.argv[2]))
