"""Run with a store and a server: python on_rabbitmq.py s3://payloads/orders amqp://localhost"""

import sys

import pika

from claimcheck import ClaimCheck
from claimcheck.adapters import rabbitmq

cc = ClaimCheck(sys.argv[1])

with pika.Connection(pika.URLParameters(sys.argv[2])) as connection:
    connection.channel().queue_declare("example-orders", durable=True)

    send = rabbitmq.producer(cc, connection, "example-orders")
    send(({"line": n} for n in range(100_000)), header={"order": 42})

    consumer = rabbitmq.consumer(cc, connection, "example-orders")
    for delivery in consumer:
        with delivery as payload:
            print(f"order {payload.header['order']}: {sum(1 for _ in payload)} lines")
        consumer.stop()
