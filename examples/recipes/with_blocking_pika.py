"""Run with a store and a server: python with_blocking_pika.py s3://payloads amqp://localhost

A BlockingConnection sends heartbeats only while it is being called, so the handler gets a thread.
"""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import pika

from claimcheck import ClaimCheck

cc = ClaimCheck(sys.argv[1])
QUEUE, DEAD = "blocking-pika-orders", "blocking-pika-orders.dead"


def handle(body):
    payload = cc.open(body)
    print(f"order {payload.header['order']}: {sum(map(len, payload.batches()))} lines")


def beside(connection, function, *arguments, **options):
    """Call `function` on a thread, and keep the connection alive until it returns."""
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(function, *arguments, **options)
        call.add_done_callback(lambda _: connection.add_callback_threadsafe(lambda: None))
        while not call.done():
            connection.process_data_events(1)
    return call.result()


with pika.BlockingConnection(pika.URLParameters(sys.argv[2])) as connection:
    channel = connection.channel()
    channel.confirm_delivery()  # with `mandatory`, a message that no queue took is an error
    channel.basic_qos(prefetch_count=1)
    channel.queue_declare(DEAD, durable=True)
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD}
    channel.queue_declare(QUEUE, durable=True, arguments=route)

    lines = ({"line": n} for n in range(100_000))
    ticket = beside(connection, cc.put, lines, header={"order": 42})
    persistent = pika.BasicProperties(delivery_mode=2)
    channel.basic_publish("", QUEUE, str(ticket), persistent, mandatory=True)

    for method, _, body in channel.consume(QUEUE):
        try:
            beside(connection, handle, body)
        except Exception:
            logging.exception("a message goes to %s", DEAD)
            channel.basic_reject(method.delivery_tag, requeue=False)
        else:
            channel.basic_ack(method.delivery_tag)
            break  # a service would go on
