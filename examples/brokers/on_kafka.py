"""Run with a store and a server: python on_kafka.py s3://payloads/orders localhost:9092"""

import sys
from contextlib import closing

from confluent_kafka import Consumer, Producer

from claimcheck import ClaimCheck
from claimcheck.adapters import kafka

cc, server = ClaimCheck(sys.argv[1]), {"bootstrap.servers": sys.argv[2]}

send = kafka.producer(cc, Producer(server), "example-orders")
send(({"line": n} for n in range(100_000)), header={"order": 42}, key="42")

group = {"group.id": "billing", "auto.offset.reset": "earliest", "enable.auto.offset.store": False}
with closing(Consumer(server | group)) as client:
    consumer = kafka.consumer(cc, client, "example-orders")
    for delivery in consumer:
        with delivery as payload:
            print(f"order {payload.header['order']}: {sum(1 for _ in payload)} lines")
        consumer.stop()
