"""Run with a store and a queue: python on_sqs.py s3://payloads/orders QUEUE_URL"""

import sys

import boto3

from claimcheck import ClaimCheck
from claimcheck.adapters import sqs

cc, client, queue_url = ClaimCheck(sys.argv[1]), boto3.client("sqs"), sys.argv[2]

send = sqs.producer(cc, client, queue_url)
send(({"line": n} for n in range(100_000)), header={"order": 42})


def handle(payload):
    print(f"order {payload.header['order']}: {sum(1 for _ in payload)} lines")
    consumer.stop()


consumer = sqs.consumer(cc, client, queue_url)
consumer.run(handle)
