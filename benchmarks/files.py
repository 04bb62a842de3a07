"""A large file up and down again, beside boto3's own transfer manager."""

import filecmp
import os
import shutil
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median

import orjson

from benchmarks import shapes
from benchmarks.report import table, targets
from benchmarks.rig import memory_mib, own_process, reset_peak_memory
from claimcheck import ClaimCheck


@cache
def _clients(bucket):
    return ClaimCheck(bucket.store()), bucket.boto()


def ours(bucket, source, target):
    cc = _clients(bucket)[0]
    message = cc.offload(source)
    shutil.copyfileobj(cc.stream(message), target, 1 << 20)
    return lambda: cc.delete(message)


def boto3s(bucket, source, target):
    s3 = _clients(bucket)[1]
    s3.upload_fileobj(source, bucket.name, "file")
    s3.download_fileobj(bucket.name, "file", target)
    return lambda: s3.delete_object(Bucket=bucket.name, Key="file")


def _trip(side, bucket, path):
    copy = path.with_suffix(".copy")
    _clients(bucket)
    with path.open("rb") as source, copy.open("wb") as target:
        start = time.perf_counter()
        clean_up = side(bucket, source, target)
        seconds = time.perf_counter() - start
    clean_up()
    if not filecmp.cmp(path, copy, shallow=False):
        raise AssertionError(f"{side.__name__} changed the file")
    copy.unlink()
    return seconds


def _idle(bucket):
    _clients(bucket)
    return reset_peak_memory()


def _write_inputs(folder, size):
    """The text repeats every 18 MB, far beyond what zstd remembers."""
    lines = b"".join(orjson.dumps(item) + b"\n" for item in shapes.generate("nested", 100_000))
    pieces = {"random": lambda: os.urandom(1 << 24), "JSON Lines": lambda: lines}
    for name, piece in pieces.items():
        with (folder / name).open("wb") as file:
            while file.tell() < size:
                file.write(piece()[: size - file.tell()])
            os.fsync(file.fileno())
    (folder / "warm-up").write_bytes(lines)
    return list(pieces)


def run(servers, size):
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for content in _write_inputs(folder, size):
            for link, bucket in servers.buckets.items():
                rows.append((content, link, *_compare(bucket, link, folder, content)))
    columns = ("claimcheck, s", "boto3, s", "vs boto3", "claimcheck, MiB", "boto3, MiB")
    table((f"{size / 1e6:,.0f} MB of", "Link", *columns), *rows)


def _compare(bucket, link, folder, content):
    with ExitStack() as stack:
        sides = {side: stack.enter_context(own_process()) for side in (ours, boto3s)}

        def each(name):
            return [p.submit(_trip, s, bucket, folder / name).result() for s, p in sides.items()]

        idle = [process.submit(_idle, bucket).result() for process in sides.values()]
        each("warm-up")
        we, they = map(median, zip(*(each(content) for _ in range(3)), strict=True))
        peaks = [process.submit(memory_mib, "VmHWM").result() for process in sides.values()]
    memory = (f"{peak - before:.0f}" for peak, before in zip(peaks, idle, strict=True))
    ratio = targets.at_least("A large file against boto3", 1, f"{content}, {link}", they / we)
    return f"{we:.2f}", f"{they:.2f}", ratio, *memory
