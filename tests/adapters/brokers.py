"""Every broker behind one blocking interface, for the conformance suite."""

import asyncio
import json
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import NamedTuple

from claimcheck import adapters
from claimcheck.adapters import kafka, nats, rabbitmq, redis_streams, sns, sqs
from examples.adapter import postgres_queue
from tests.support.servers import aws_client, wait_until

SHORT_LEASE = 2
LIMIT = 1 << 20


class DeadLetter(NamedTuple):
    body: bytes
    headers: list
    """Pairs of text."""


class Broker(ExitStack):
    """One queue called `name`. Another process reaches it with the same `url` and `name`."""

    server: str
    ordered = False
    lease = 30
    concurrency = 1
    tag = "étiquette"

    def __init__(self, url, name=None):
        super().__init__()
        self.url, self.name = url, name or f"q{uuid.uuid4().hex[:12]}"
        self.connect()

    def shorten_lease(self):
        """For the consumers made from now on."""
        self.lease = SHORT_LEASE

    def await_members(self):
        """Returns once two running consumers have shared out the queue."""

    def send_in_groups(self, cc, pairs):
        """One message of one item for each (group, item). A broker without groups ignores them."""
        groups, items = zip(*pairs, strict=True)
        self.producer(cc).many([[item] for item in items], [self.in_group(g) for g in groups])

    def in_group(self, group):
        return {}

    def backlog_of_all_groups(self):
        return self.backlog()

    def run(self, consumer, handle):
        consumer.run(handle)

    @contextmanager
    def consuming(self, cc, handle, **options):
        """Runs a consumer on a thread, and stops it."""
        consumer = self.consumer(
            cc, **{"retry_delay": 0.2, "concurrency": self.concurrency, **options}
        )
        with running(lambda: self.run(consumer, handle), consumer.stop):
            yield consumer


@contextmanager
def running(work, stop):
    errors = []

    def guarded():
        try:
            work()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join(60)
        if errors:
            raise errors[0]
        assert not thread.is_alive()


class Async:
    """Drives a broker through its async API, with the handler on a thread."""

    def run(self, consumer, handle):
        self.wait(consumer.arun(lambda payload: asyncio.to_thread(handle, payload)))

    def wait(self, coroutine):
        return asyncio.run(coroutine)

    def producer(self, cc):
        return self.blocking(super().producer(cc).aio)

    def blocking(self, asend):
        def send(*arguments, **options):
            return self.wait(asend(*arguments, **options))

        send.pages = lambda *arguments, **options: self.wait(asend.pages(*arguments, **options))
        send.many = lambda *arguments, **options: self.wait(asend.many(*arguments, **options))
        return send


def short_poll(params, **_):
    """A long poll would hold up each stop for a second."""
    time.sleep(0.05 * bool(params.pop("WaitTimeSeconds", 0)))


class Sqs(Broker):
    server = "moto"
    suffix, settings = "", ()

    def connect(self):
        self.client = aws_client("sqs", self.url)
        self.client.meta.events.register("provide-client-params.sqs.ReceiveMessage", short_poll)
        self.queue = self.create(self.name)

    def create(self, name, **settings):
        settings = dict(self.settings) | settings
        return self.client.create_queue(QueueName=name + self.suffix, Attributes=settings)[
            "QueueUrl"
        ]

    def arn(self, queue):
        return self.attributes(queue)["QueueArn"]

    def attributes(self, queue):
        return self.client.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])[
            "Attributes"
        ]

    def producer(self, cc):
        return sqs.producer(cc, self.client, self.queue)

    def consumer(self, cc, **options):
        return sqs.consumer(cc, self.client, self.queue, lease=self.lease, wait=1, **options)

    def publish(self, body):
        self.client.send_message(QueueUrl=self.queue, MessageBody=body)

    def backlog(self, queue=None):
        found = self.attributes(queue or self.queue)
        return sum(int(found[f"ApproximateNumberOfMessages{s}"]) for s in ("", "NotVisible"))

    def tagged(self, tag):
        return {"MessageAttributes": {"tag": {"DataType": "String", "StringValue": tag}}}

    def tag_of(self, message):
        return message["MessageAttributes"]["tag"]["StringValue"]

    def topic(self, *subscribers):
        """An SNS topic for (broker, raw delivery) pairs."""
        client = aws_client("sns", self.url)
        settings = {"FifoTopic": "true"} if self.suffix else {}
        arn = client.create_topic(Name=self.name + self.suffix, Attributes=settings)["TopicArn"]
        for broker, raw in subscribers:
            client.subscribe(
                TopicArn=arn,
                Protocol="sqs",
                Endpoint=self.arn(broker.queue),
                Attributes={"RawMessageDelivery": json.dumps(raw)},
            )
        return client, arn

    def fan_out(self, cc):
        """A producer that reaches this subscriber and a second one."""
        other = self.enter_context(type(self)(self.url))
        return sns.producer(cc, *self.topic((self, True), (other, False))), other


class SqsFifo(Sqs):
    ordered = True
    suffix, settings = ".fifo", (("FifoQueue", "true"),)

    def producer(self, cc):
        return always(super().producer(cc), MessageGroupId="all")

    def in_group(self, group):
        return {"MessageGroupId": group}

    def publish(self, body):
        ids = {"MessageGroupId": "all", "MessageDeduplicationId": uuid.uuid4().hex}
        self.client.send_message(QueueUrl=self.queue, MessageBody=body, **ids)

    def fan_out(self, cc):
        send, other = super().fan_out(cc)
        return always(send, MessageGroupId="all"), other


def always(send, **options):
    bound = partial(send, **options)
    bound.pages, bound.many = partial(send.pages, **options), partial(send.many, **options)
    return bound


class RabbitMq(Broker):
    server = "rabbitmq"
    arguments = ()

    def connect(self):
        self.connection = self.open()
        self.channel = self.connection.channel()
        self.channel.queue_declare(self.name, durable=True, arguments=dict(self.arguments))

    def open(self):
        import pika

        connection = pika.Connection(pika.URLParameters(f"{self.url}?heartbeat={self.lease}"))
        self.callback(connection.abort)
        return connection

    def producer(self, cc):
        return rabbitmq.producer(cc, self.connection, self.name, limit=LIMIT)

    def consumer(self, cc, **options):
        return rabbitmq.consumer(cc, self.open(), self.name, **options)

    def publish(self, body):
        before = self.backlog()
        self.channel.basic_publish("", self.name, body)
        wait_until(lambda: self.backlog() > before)

    def backlog(self, queue=None):
        return self.channel.queue_declare(queue or self.name, passive=True).method.message_count

    def tagged(self, tag):
        import pika

        return {"properties": pika.BasicProperties(headers={"tag": tag})}

    def tag_of(self, message):
        return message[1].headers["tag"]

    def fan_out(self, cc):
        other = self.enter_context(type(self)(self.url))
        self.channel.exchange_declare(self.name, "fanout")
        for queue in (self.name, other.name):
            self.channel.queue_bind(queue, self.name, "")
        return rabbitmq.producer(cc, self.connection, "", exchange=self.name), other


class RabbitMq4(RabbitMq):
    server = "rabbitmq4"
    arguments = (("x-queue-type", "quorum"),)


class RedisStreams(Broker):
    server = "redis"
    group = "first"

    def connect(self):
        import redis

        self.client = self.enter_context(redis.Redis.from_url(self.url))

    def producer(self, cc):
        return redis_streams.producer(cc, self.client, self.name)

    def consumer(self, cc, **options):
        options = {"lease": self.lease, **options}
        return redis_streams.consumer(cc, self.client, self.name, self.group, **options)

    def publish(self, body):
        self.client.xadd(self.name, {"ticket": body})

    def backlog(self):
        groups = self.client.xinfo_groups(self.name)
        (group,) = [one for one in groups if one["name"] == self.group.encode()]
        return group["pending"] + group["lag"]

    def tagged(self, tag):
        return {"fields": {"tag": tag}}

    def tag_of(self, message):
        return message[1][b"tag"].decode()

    def dead_letter_route(self):
        return f"{self.name}-dead"

    def dead_letters(self):
        return [
            DeadLetter(fields.pop(b"ticket"), [(k.decode(), v.decode()) for k, v in fields.items()])
            for _, fields in self.client.xrange(f"{self.name}-dead")
        ]

    def replay(self, letter):
        self.client.xadd(self.name, {"ticket": letter.body, **dict(letter.headers)})

    def fan_out(self, cc):
        other = self.enter_context(RedisStreams(self.url, self.name))
        other.group = "second"
        self.client.xgroup_create(self.name, "second", mkstream=True)
        return self.producer(cc), other


class Nats(Async, Broker):
    server = "nats"
    durable = "first"
    tag = "label"  # nats-py 2.10 drops the headers of a message if one is not ASCII.

    def connect(self):
        from nats import connect

        self.loop = asyncio.new_event_loop()
        self.callback(self.loop.close)
        stop = partial(self.loop.call_soon_threadsafe, self.loop.stop)
        self.enter_context(running(self.loop.run_forever, stop))
        self.client = self.wait(connect(self.url))
        self.callback(lambda: self.wait(self.client.close()))
        self.js = self.client.jetstream()
        self.wait(self.js.add_stream(name=self.name, subjects=[self.name]))

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def subscribe(self, **settings):
        settings = {"durable_name": self.durable, "ack_wait": self.lease, **settings}
        self.wait(self.js.add_consumer(self.name, **settings))

    def producer(self, cc):
        return self.blocking(self.wait(nats.producer(cc, self.client, self.name)))

    def consumer(self, cc, **options):
        self.subscribe()
        return self.wait(nats.consumer(cc, self.client, self.name, self.durable, **options))

    def publish(self, body):
        self.wait(self.js.publish(self.name, body.encode()))

    def backlog(self):
        info = self.wait(self.js.consumer_info(self.name, self.durable))
        return info.num_pending + info.num_ack_pending

    def tagged(self, tag):
        return {"headers": {"tag": tag}}

    def tag_of(self, message):
        return message.headers["tag"]

    def dead_letter_route(self):
        self.wait(self.js.add_stream(name=f"{self.name}-dead", subjects=[f"{self.name}-dead"]))
        return f"{self.name}-dead"

    def dead_letters(self):
        count = self.wait(self.js.stream_info(f"{self.name}-dead")).state.messages
        found = [self.wait(self.js.get_msg(f"{self.name}-dead", n + 1)) for n in range(count)]
        return [DeadLetter(one.data, list((one.headers or {}).items())) for one in found]

    def replay(self, letter):
        self.wait(self.js.publish(self.name, letter.body, headers=dict(letter.headers)))

    def fan_out(self, cc):
        other = self.enter_context(Nats(self.url, self.name))
        other.durable = "second"
        other.subscribe()
        return self.producer(cc), other


class Kafka(Broker):
    server = "kafka"
    ordered = True
    group = "first"
    lease = 3  # the mock waits about this long for a group to form again

    def shorten_lease(self):
        pass

    def connect(self):
        from confluent_kafka import Producer

        self.client = Producer({"bootstrap.servers": self.url, "linger.ms": 0})
        self.callback(getattr(self.client, "close", lambda: None))  # Older clients have none.
        self.client.list_topics(self.name, timeout=30)
        self.shares = {}

    def await_members(self):
        wait_until(lambda: sorted(self.shares.values()) == [2, 2])

    def reader(self, **settings):
        from confluent_kafka import Consumer

        def assigned(member, partitions):
            self.shares[id(member)] = len(partitions)

        class Member(Consumer):
            def subscribe(self, topics, **callbacks):
                super().subscribe(topics, on_assign=assigned, **callbacks)

        client = Member(
            {
                "bootstrap.servers": self.url,
                "group.id": f"{self.name}-{self.group}",
                "auto.offset.reset": "earliest",
                "enable.auto.offset.store": False,
                "session.timeout.ms": self.lease * 1000,
                "max.poll.interval.ms": self.lease * 1000,
                "heartbeat.interval.ms": 200,
                "fetch.wait.max.ms": 20,
                **settings,
            }
        )
        self.callback(client.close)
        return client

    def producer(self, cc):
        return always(kafka.producer(cc, self.client, self.name), partition=0)

    def consumer(self, cc, **options):
        return kafka.consumer(cc, self.reader(), self.name, **options)

    def publish(self, body, partition=0):
        self.client.produce(self.name, body, partition=partition)
        self.client.flush()

    def in_group(self, group):
        return {"partition": "abcd".index(group)}

    @cached_property
    def observer(self):
        return self.reader()

    def backlog(self, partitions=(0,)):
        from confluent_kafka import TopicPartition

        reader = self.observer
        commits = reader.committed([TopicPartition(self.name, n) for n in partitions], timeout=30)
        ends = [reader.get_watermark_offsets(one, timeout=30)[1] for one in commits]
        return sum(ends) - sum(max(one.offset, 0) for one in commits)

    def backlog_of_all_groups(self):
        return self.backlog(range(4))

    def dead_letter_route(self):
        from confluent_kafka import TopicPartition

        self.client.list_topics(f"{self.name}-dead", timeout=30)
        self.observer.assign([TopicPartition(f"{self.name}-dead", n, 0) for n in range(4)])
        self.dead = []
        return self.client, f"{self.name}-dead"

    def dead_letters(self):
        for one in self.observer.consume(10, 0):
            self.dead.append(DeadLetter(one.value(), [(k, v.decode()) for k, v in one.headers()]))
        return self.dead

    def replay(self, letter):
        self.client.produce(self.name, letter.body, b"key", partition=0, headers=letter.headers)
        self.client.flush()

    def tagged(self, tag):
        return {"headers": [("tag", tag.encode())], "key": b"key"}

    def tag_of(self, message):
        assert message.key() == b"key"
        return dict(message.headers())["tag"].decode()

    def fan_out(self, cc):
        other = self.enter_context(Kafka(self.url, self.name))
        other.group = "second"
        return self.producer(cc), other


class Postgres(Broker):
    server = "postgres"

    def connect(self):
        import psycopg

        self.db = self.enter_context(psycopg.connect(self.url, autocommit=True))
        self.db.execute(postgres_queue.SCHEMA)

    def producer(self, cc):
        return postgres_queue.producer(cc, self.db, self.name)

    def consumer(self, cc, **options):
        return postgres_queue.consumer(cc, self.db, self.name, self.lease, **options)

    def publish(self, body):
        self.db.execute("INSERT INTO messages (queue, body) VALUES (%s, %s)", [self.name, body])

    def backlog(self):
        query = "SELECT count(*) FROM messages WHERE queue = %s"
        return self.db.execute(query, [self.name]).fetchone()[0]

    def tagged(self, tag):
        return {"headers": {"tag": tag}}

    def tag_of(self, message):
        return message["headers"]["tag"]

    def fan_out(self, cc):
        other = self.enter_context(Postgres(self.url))
        return postgres_queue.producer(cc, self.db, self.name, other.name), other


class OldPostgres(Postgres):
    """An adapter that was written before receivers could opt in to anything."""

    def consumer(self, cc, **options):
        return adapters.Consumer(cc, lambda: OneAtATime(self.db, self.name, self.lease), **options)


class OneAtATime(postgres_queue.TableReceiver):
    concurrent_receive = False


class AsyncSqs(Async, Sqs):
    pass


class AsyncRabbitMq(Async, RabbitMq):
    pass


KINDS = Sqs, SqsFifo, AsyncSqs, RabbitMq, AsyncRabbitMq, RedisStreams, Nats, Kafka, Postgres
ALL = {kind.__name__: kind for kind in KINDS}
CONCURRENT = {
    f"{kind.__name__}X8": type(f"{kind.__name__}X8", (kind,), {"concurrency": 8})
    for kind in (*KINDS, RabbitMq4, OldPostgres)
}
BY_NAME = ALL | CONCURRENT
