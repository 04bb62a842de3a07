"""Servers, and one producer and one consumer process for each side."""

import re
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks import shapes
from benchmarks.sides import SIDES
from benchmarks.slow_link import slow_link
from tests.support import servers


class Rig(NamedTuple):
    buckets: dict
    """The same bucket, by the link that leads to it."""
    sqs_url: str


@contextmanager
def rig():
    servers.isolate_environment()
    with (
        servers.running("rgw", RGW_DAY_SECONDS=0, RGW_MEMSTORE_GIB=10) as direct,
        slow_link(direct) as slow,
        servers.moto() as sqs_url,
    ):
        bucket = servers.Bucket.create(direct)
        yield Rig({"direct": bucket, "25 ms": bucket.via(slow)}, sqs_url)


def own_process():
    return ProcessPoolExecutor(1, get_context("spawn"))


def memory_mib(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def reset_peak_memory():
    Path("/proc/self/clear_refs").write_text("5")
    return memory_mib("VmRSS")


_state = {}


def _set_up(name, settings, *common):
    _state["side"] = SIDES[name](*common, **settings)


def _load(size):
    _state["items"] = list(shapes.generate(_state["side"].shape, size))


def _mark_idle():
    _state["idle"] = reset_peak_memory()


def _above_idle():
    return memory_mib("VmHWM") - _state["idle"]


def _send(generated):
    side = _state["side"]
    items = shapes.generate(side.shape, generated) if generated else _state["items"]
    start = time.perf_counter()
    side.send(items)
    return time.perf_counter() - start, side.stall


def _consume(size, check):
    side, expected = _state["side"], shapes.generate(_state["side"].shape, size)

    def compare(item):
        if item != next(expected):
            raise AssertionError(f"{type(side).__name__} changed an item")

    start = time.perf_counter()
    total, first = side.consume(compare if check else None)
    seconds = time.perf_counter() - start
    if total != size:
        raise AssertionError(f"{type(side).__name__} gave {total} of {size} items")
    side.clean_up()
    return seconds, first - side.opened, side.stall


class Round(NamedTuple):
    seconds: float
    send: float
    first_item: float
    stall: float


class Pair:
    """A side's two processes, on a queue of their own."""

    def __init__(self, rig, name, shape, **settings):
        self._processes = self._producer, self._consumer = own_process(), own_process()
        sqs = servers.aws_client("sqs", rig.sqs_url)
        queue = sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]
        self._set_up = lambda link: (name, settings, rig.buckets[link], rig.sqs_url, queue, shape)
        self.use_link("direct")

    def _both(self, *call):
        return [job.result() for job in [process.submit(*call) for process in self._processes]]

    def use_link(self, link):
        self._both(_set_up, *self._set_up(link))

    def load(self, size):
        """Build the producer's list in advance."""
        self._size = size
        self._producer.submit(_load, size).result()

    def round(self, generated=0, check=False):
        """Send the loaded list, or `generated` items from a generator; then consume them."""
        send, send_stall = self._producer.submit(_send, generated).result()
        read, first, stall = self._consumer.submit(
            _consume, generated or self._size, check
        ).result()
        return Round(send + read, send, first, max(send_stall, stall))

    def memory(self, size):
        """Peak MiB above idle of the producer and the consumer, for a generator's items."""
        self.round(generated=10)
        self._both(_mark_idle)
        self.round(generated=size)
        return self._both(_above_idle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.shutdown()


def table(*rows):
    """Print rows as Markdown; the first is the heading."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    print("", lines[0], "|" + "---|" * len(rows[0]), *lines[1:], sep="\n", flush=True)
