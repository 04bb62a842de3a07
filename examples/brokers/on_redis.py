"""Run with a store and a server: python on_redis.py s3://payloads/orders redis://localhost"""

import sys

import redis

from claimcheck import ClaimCheck
from claimcheck.adapters import redis_streams

cc, client = ClaimCheck(sys.argv[1]), redis.Redis.from_url(sys.argv[2])

send = redis_streams.producer(cc, client, "example-orders")
send(({"line": n} for n in range(100_000)), header={"order": 42})


def handle(payload):
    print(f"order {payload.header['order']}: {sum(1 for _ in payload)} lines")
    consumer.stop()


consumer = redis_streams.consumer(cc, client, "example-orders", "billing")
consumer.run(handle)
