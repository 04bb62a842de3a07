"""Where the time goes: each stage alone, on one core, without a store."""

import time
from collections import deque

from benchmarks import shapes
from benchmarks.rig import table
from benchmarks.sides import batches_of
from claimcheck import Limits
from claimcheck._codec.decoder import decode_batch
from claimcheck._codec.validate_on_read import validated
from claimcheck._format import compression as frames

SIZE = 300_000


def _least_ms(work):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        deque(work(), 0)
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def measure(shape):
    items = list(shapes.generate(shape, SIZE))
    batches = [(bytes(batch.raw), batch.size) for batch in batches_of(items)]
    stored = [(frames.compress(raw), len(raw)) for raw, _ in batches]

    def runs():
        return (run for raw, size in batches for run in decode_batch(raw, size, Limits()))

    encode = _least_ms(lambda: batches_of(items))
    compress = _least_ms(lambda: (frames.compress(raw) for raw, _ in batches))
    decompress = _least_ms(lambda: (frames.decompress(*blob) for blob in stored))
    decode = typed = _least_ms(runs)
    if shape == "models":
        typed = _least_ms(lambda: validated(runs(), 0, shapes.OrderLine))
    return encode, compress, decompress, decode, typed - decode


if __name__ == "__main__":
    names = ("nested", "flat", "cities", "rich", "models")
    rows = [(shape, *(f"{ms:.0f}" for ms in measure(shape))) for shape in names]
    table(("Items", "Encode", "Compress", "Decompress", "Decode", "Validate"), *rows)
