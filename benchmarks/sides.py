"""The contenders. Each sends a list through SQS, and gives a consumer its items one by one."""

import asyncio
import json
import time
import uuid

import orjson
import zstandard
from pydantic import TypeAdapter

from benchmarks.shapes import ITEM_TYPES, OrderLine
from claimcheck import ClaimCheck, Encryption, Limits
from claimcheck._codec.decoder import decode_batch
from claimcheck._format import compression as frames
from claimcheck._format.batching import Batcher
from claimcheck.stores import S3Store
from tests.support.servers import aws_client


class Side:
    def __init__(self, bucket, sqs_url, queue, shape):
        self.bucket, self.queue, self.shape = bucket, queue, shape
        self.s3, self.sqs = bucket.boto(), aws_client("sqs", sqs_url)
        self.opened = 0.0
        self.stall = 0.0

    def publish(self, text):
        self.sqs.send_message(QueueUrl=self.queue, MessageBody=text)

    def receive(self):
        (self.message,) = self.sqs.receive_message(QueueUrl=self.queue)["Messages"]
        self.opened = time.perf_counter()
        return self.message["Body"]

    def consume(self, use):
        """Pass each item to `use`, or to nothing; returns (count, time of the first item)."""
        items = iter(self.items())
        if use is not None:
            items = map(use, items)
        next(items)
        first, total = time.perf_counter(), 1
        for _ in items:
            total += 1
        return total, first

    def clean_up(self):
        self.sqs.delete_message(QueueUrl=self.queue, ReceiptHandle=self.message["ReceiptHandle"])


class Ours(Side):
    def __init__(self, *common, level=frames.LEVEL, **settings):
        super().__init__(*common)
        frames.LEVEL = level
        self.cc = ClaimCheck(S3Store(self.bucket.name, client=self.s3), **settings)
        self.send = self.cc.wrap(self.publish)

    def items(self):
        return self.cc.open(self.receive(), OrderLine if self.shape == "models" else None)

    def clean_up(self):
        super().clean_up()
        self.cc.delete(self.message["Body"])


class Encrypted(Ours):
    def __init__(self, *common):
        super().__init__(*common, encryption=Encryption({"bench": bytes(32)}))


class InBatches(Ours):
    def items(self):
        for batch in super().items().batches():
            yield from batch


class Async(Ours):
    """Also notes the longest time for which the event loop was held."""

    def __init__(self, *common):
        super().__init__(*common)
        self.loop = asyncio.new_event_loop()
        self.send = lambda items: self.publish(str(self.run(self.cc.aput(items))))

    def run(self, work):
        async def tick():
            while True:
                before = time.perf_counter()
                await asyncio.sleep(0.005)
                self.stall = max(self.stall, time.perf_counter() - before - 0.005)

        async def watched():
            self.stall, ticker = 0.0, asyncio.create_task(tick())
            await asyncio.sleep(0)
            try:
                return await work
            finally:
                await asyncio.sleep(0)
                ticker.cancel()

        return self.loop.run_until_complete(watched())

    def consume(self, use):
        async def read(payload):
            first, total = None, 0
            async for item in payload:
                if use is not None:
                    use(item)
                if not total:
                    first = time.perf_counter()
                total += 1
            return total, first

        return self.run(read(self.items()))


class Peer(Side):
    """Typed shapes go through pydantic's compiled JSON, which beats converting field by field."""

    def __init__(self, *common):
        super().__init__(*common)
        if self.shape in ITEM_TYPES:
            adapter = TypeAdapter(list[ITEM_TYPES[self.shape]])
            self.dumps, self.loads = adapter.dump_json, adapter.validate_json

    def send(self, items):
        self.send_encoded(self.dumps(items if isinstance(items, list) else list(items)))


class Aws(Peer):
    dumps, loads = staticmethod(json.dumps), staticmethod(json.loads)

    def __init__(self, *common):
        import sqs_extended_client  # noqa: F401 - patches the SQS clients made from here on

        super().__init__(*common)
        self.sqs.large_payload_support = self.bucket.name
        self.sqs.s3_client = self.s3
        self.sqs.delete_payload_from_s3 = True

    def send_encoded(self, body):
        self.publish(body if isinstance(body, str) else body.decode())

    def items(self):
        start = time.perf_counter()
        body = self.receive()
        self.opened = start  # this client fetches inside `receive_message`
        return self.loads(body)


class TunedBlob(Peer):
    dumps, loads = staticmethod(orjson.dumps), staticmethod(orjson.loads)

    def __init__(self, *common):
        super().__init__(*common)
        if self.shape == "rich":  # orjson writes UUID and datetime itself, and faster
            self.dumps = lambda items: orjson.dumps(items, default=str)
        self.zip, self.unzip = zstandard.ZstdCompressor(level=1), zstandard.ZstdDecompressor()

    def send_encoded(self, body):
        key = str(uuid.uuid4())
        self.s3.put_object(Bucket=self.bucket.name, Key=key, Body=self.zip.compress(body))
        self.publish(key)

    def items(self):
        stored = self.s3.get_object(Bucket=self.bucket.name, Key=self.receive())["Body"].read()
        return self.loads(self.unzip.decompress(stored))

    def clean_up(self):
        super().clean_up()
        self.s3.delete_object(Bucket=self.bucket.name, Key=self.message["Body"])


SIDES = {
    "claimcheck": Ours,
    "batches()": InBatches,
    "async": Async,
    "encrypted": Encrypted,
    "AWS client": Aws,
    "tuned blob": TunedBlob,
}


def batches_of(items):
    """The items encoded, as the defaults cut them."""
    batcher, source = Batcher(10_000, Limits()), iter(items)
    while not batcher.ended:
        if batch := batcher.take(source) or (batcher.ended and batcher.close()):
            yield batch


def floor(items, shape):
    """Seconds for our bare encode plus decode: no compression, digest, store or queue."""
    validate = OrderLine.__pydantic_validator__.validate_python if shape == "models" else None
    start = time.perf_counter()
    for batch in batches_of(items):
        for run in decode_batch(bytes(batch.raw), batch.size, Limits()):
            if validate:
                list(map(validate, run))
    return time.perf_counter() - start
