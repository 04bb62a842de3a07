"""The servers, and processes whose memory can be measured."""

import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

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
