"""Run with a store and a queue: python on_sqs_async.py s3://payloads/orders QUEUE_URL"""

import asyncio
import sys

import boto3

from claimcheck import ClaimCheck
from claimcheck.adapters import sqs

cc, client, queue_url = ClaimCheck(sys.argv[1]), boto3.client("sqs"), sys.argv[2]
send, consumer = sqs.producer(cc, client, queue_url), sqs.consumer(cc, client, queue_url)


async def main():
    await send.aio(({"line": n} for n in range(100_000)), header={"order": 42})
    async for delivery in consumer:
        async with delivery as payload:
            lines = sum([len(batch) async for batch in payload.abatches()])
            print(f"order {payload.header['order']}: {lines} lines")
        consumer.stop()


asyncio.run(main())
