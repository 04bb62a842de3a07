"""Each adapter beside its bare client plus `put` and `open`: send, receive, read and ack.

The bare side confirms each send too, but keeps no lease and handles no failure.
`python -m benchmarks.adapters redis nats` runs only those.
"""

import asyncio
import queue
import statistics
import sys
import time
import uuid
from contextlib import ExitStack
from functools import cache

from benchmarks import shapes
from benchmarks.report import table
from claimcheck import ClaimCheck
from claimcheck.adapters import aws_lambda, kafka, nats, rabbitmq, redis_streams, sns, sqs
from tests.support import servers

SMALL, LARGE = 10, 50_000
SECONDS_EACH, SECONDS_A_ROUND = 3, 0.03


def name():
    return uuid.uuid4().hex


def read(payload):
    return sum(1 for _ in payload)


def side(send, consume):
    """A side sends a list `times` times, then consumes them and counts the items."""

    def run(items, times):
        for _ in range(times):
            send(items)
        return sum(consume() for _ in range(times))

    return run


def ours(stack, send, consumer):
    deliveries = iter(consumer)
    stack.callback(deliveries.close)

    def consume():
        with next(deliveries) as payload:
            return read(payload)

    return side(send, consume)


def bare_sqs_consumer(cc, client, url):
    def consume():
        (message,) = client.receive_message(QueueUrl=url, WaitTimeSeconds=5)["Messages"]
        count = read(cc.open(message["Body"]))
        client.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
        return count

    return consume


def on_sqs(stack, cc, server):
    client = servers.aws_client("sqs", server("moto"))
    a, b = (client.create_queue(QueueName=name())["QueueUrl"] for _ in "ab")

    def send(items):
        client.send_message(QueueUrl=a, MessageBody=str(cc.put(items)))

    bare = side(send, bare_sqs_consumer(cc, client, a))
    return bare, ours(stack, sqs.producer(cc, client, b), sqs.consumer(cc, client, b))


def on_sns(stack, cc, server):
    queues, topics = (servers.aws_client(service, server("moto")) for service in ("sqs", "sns"))

    def subscribed():
        url = queues.create_queue(QueueName=name())["QueueUrl"]
        facts = queues.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
        arn = topics.create_topic(Name=name())["TopicArn"]
        topics.subscribe(TopicArn=arn, Protocol="sqs", Endpoint=facts["Attributes"]["QueueArn"])
        return arn, url

    (a, a_queue), (b, b_queue) = subscribed(), subscribed()

    def send(items):
        topics.publish(TopicArn=a, Message=str(cc.put(items)))

    bare = side(send, bare_sqs_consumer(cc, queues, a_queue))
    return bare, ours(stack, sns.producer(cc, topics, b), sqs.consumer(cc, queues, b_queue))


def on_lambda(stack, cc, server):
    """Events of ten small records, or of one large."""
    counts = []

    def bare(event, context):
        for record in event["Records"]:
            counts.append(read(cc.open(record["body"])))

    def invoking(function):
        def run(items, times):
            counts.clear()
            for start in range(0, times, 10):
                bodies = [str(cc.put(items)) for _ in range(min(10, times - start))]
                records = [{"eventSource": "aws:sqs", "messageId": "", "body": b} for b in bodies]
                function({"Records": records}, None)
            return sum(counts)

        return run

    return invoking(bare), invoking(aws_lambda.handler(cc)(lambda p: counts.append(read(p))))


def on_rabbitmq(stack, cc, server):
    import pika

    connection = stack.enter_context(pika.Connection(pika.URLParameters(server("rabbitmq"))))
    out, into, a, b = connection.channel(), connection.channel(), name(), name()
    confirms, arrived = queue.SimpleQueue(), queue.SimpleQueue()
    for one in (a, b):
        out.queue_declare(one, durable=True)
    out.confirm_delivery(confirms.put)
    into.basic_qos(prefetch_count=1)
    into.basic_consume(a, lambda *message: arrived.put(message))
    persistent = pika.BasicProperties(delivery_mode=2)

    def send(items):
        out.basic_publish("", a, str(cc.put(items)), persistent, True)
        confirms.get()

    def consume():
        _, method, _, body = arrived.get()
        count = read(cc.open(body))
        into.basic_ack(method.delivery_tag)
        return count

    adapter = rabbitmq.producer(cc, connection, b), rabbitmq.consumer(cc, connection, b)
    return side(send, consume), ours(stack, *adapter)


def on_redis(stack, cc, server):
    import redis

    client, a, b = stack.enter_context(redis.Redis.from_url(server("redis"))), name(), name()
    client.xgroup_create(a, "g", mkstream=True)

    def consume():
        ((_, ((entry, fields),)),) = client.xreadgroup("g", "c", {a: ">"}, 1, 500)
        count = read(cc.open(fields[b"ticket"]))
        client.xack(a, "g", entry)
        return count

    bare = side(lambda items: client.xadd(a, {"ticket": str(cc.put(items))}), consume)
    adapter = redis_streams.producer(cc, client, b), redis_streams.consumer(cc, client, b, "g")
    return bare, ours(stack, *adapter)


def on_nats(stack, cc, server):
    from nats import connect

    loop = asyncio.new_event_loop()
    stack.callback(loop.close)
    wait, a, b = loop.run_until_complete, name(), name()
    client = wait(connect(server("nats")))
    stack.callback(lambda: wait(client.close()))
    js = client.jetstream()
    for one in (a, b):
        wait(js.add_stream(name=one, subjects=[one]))
        wait(js.add_consumer(one, durable_name="g"))
    subscription, send = wait(js.pull_subscribe_bind("g", a)), wait(nats.producer(cc, client, b))
    deliveries = aiter(wait(nats.consumer(cc, client, b, "g")))
    stack.callback(lambda: wait(deliveries.aclose()))

    async def aread(payload):
        return sum([len(batch) async for batch in payload.abatches()])

    async def bare(items, times):
        count = 0
        for _ in range(times):
            await js.publish(a, str(await cc.aput(items)).encode())
        for _ in range(times):
            (message,) = await subscription.fetch(1)
            count += await aread(cc.open(message.data))
            await message.ack()
        return count

    async def adapter(items, times):
        count = 0
        for _ in range(times):
            await send(items)
        for _ in range(times):
            async with await anext(deliveries) as payload:
                count += await aread(payload)
        return count

    return (lambda *job: wait(bare(*job))), (lambda *job: wait(adapter(*job)))


def on_kafka(stack, cc, server):
    from confluent_kafka import Consumer, Producer

    common, a, b = {"bootstrap.servers": server("kafka-mock"), "log_level": 0}, name(), name()
    client = Producer(common)

    def reader(topic):
        client.list_topics(topic)
        settings = {"auto.offset.reset": "earliest", "enable.auto.offset.store": False}
        made = Consumer(common | settings | {"group.id": topic, "fetch.wait.max.ms": 1})
        stack.callback(made.close)
        return made

    bare_reader = reader(a)
    bare_reader.subscribe([a])

    def send(items):
        client.produce(a, str(cc.put(items)), on_delivery=lambda error, message: None)
        client.flush()

    def consume():
        message = bare_reader.poll(30)
        count = read(cc.open(message.value()))
        bare_reader.store_offsets(message)
        return count

    adapter = kafka.producer(cc, client, b), kafka.consumer(cc, reader(b), b)
    return side(send, consume), ours(stack, *adapter)


BROKERS = {
    on.__name__.removeprefix("on_"): on
    for on in (on_sqs, on_sns, on_lambda, on_rabbitmq, on_redis, on_nats, on_kafka)
}


def timed(run, items, times):
    start = time.perf_counter()
    if run(items, times) != len(items) * times:
        raise AssertionError("items were lost")
    return (time.perf_counter() - start) / times


def compare(bare, adapter, items):
    """The sides take turns, and the ratio is the median over those pairs."""
    for run in (adapter, bare, adapter):
        timed(run, items, 1)
    times = max(1, round(SECONDS_A_ROUND / timed(bare, items, 1)))
    pairs, end = [], time.monotonic() + SECONDS_EACH
    while time.monotonic() < end or len(pairs) < 5:
        order = 1 if len(pairs) % 2 else -1
        pairs.append([timed(run, items, times) for run in (bare, adapter)[::order]][::order])
    milliseconds = statistics.median(first for first, _ in pairs) * 1000
    return f"{milliseconds:.3g}", f"{statistics.median(b / a for a, b in pairs):.2f}"


def main(chosen=()):
    servers.isolate_environment()
    lists = [list(shapes.generate("flat", size)) for size in (SMALL, LARGE)]
    rows = [("Adapter", f"{SMALL} items: bare, ms", "ratio", f"{LARGE:,} items: bare, ms", "ratio")]
    with servers.running("rgw", RGW_DAY_SECONDS=0) as s3:
        cc = ClaimCheck(servers.Bucket.create(s3).store())
        for broker in chosen or BROKERS:
            with ExitStack() as stack:

                @cache
                def server(kind, stack=stack):
                    started = servers.moto() if kind == "moto" else servers.running(kind)
                    return stack.enter_context(started)

                sides = BROKERS[broker](stack, cc, server)
                rows.append((broker, *(cell for items in lists for cell in compare(*sides, items))))
    table(*rows)


if __name__ == "__main__":
    main(sys.argv[1:])
