"""Damaged tables with valid digests, read in a process that may crash: `SEED CASES`."""

import hashlib
import json
import random
import resource
import sys

import pyarrow as pa

from claimcheck import ClaimCheckError
from tests.fuzz import confined, forging
from tests.tables import arrays


def stream_of(*batches, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as w:
        for batch in batches:
            w.write_batch(batch)
    return sink.getvalue().to_pybytes()


def forged(store, raw, count, **changes):
    schema = hashlib.sha256(raw[: 8 + int.from_bytes(raw[4:8], "little")]).hexdigest()[:32]
    entry = forging.store_blob(store, "000000", raw, count)
    return json.dumps(forging.ticket_of([entry], codec="arrow+zstd", schema=schema) | changes)


def damaged(chance, raw):
    data = bytearray(raw)
    for _ in range(chance.choice([1, 1, 2, 5])):
        width = chance.choice([1, 1, 4, 8])
        at = chance.randrange(len(data) // width) * width
        old = int.from_bytes(data[at : at + width], "little")
        top = 1 << (8 * width)
        new = chance.choice([0, -1, old + 1, old - 1, old + 8, top // 2 - 1, chance.randrange(top)])
        data[at : at + width] = (new % top).to_bytes(width, "little")
    return bytes(data[: chance.randrange(1, len(data))] if chance.random() < 0.02 else data)


def read(scene, raw, count):
    payload = scene.cc.open(forged(scene.store, raw, count))
    try:
        [table] = payload.tables()
        table.validate(full=True)
        assert len(table) == len(list(payload)) == len(pa.table(payload)) == count
    except ClaimCheckError as error:
        return type(error).__name__
    return "accepted"


def main(first_seed, cases):
    resource.setrlimit(resource.RLIMIT_DATA, (confined.MEMORY_BYTES,) * 2)
    tally = confined.Tally()
    for seed in range(first_seed, first_seed + cases // 20):
        print("seed", seed, file=sys.stderr)
        chance = random.Random(seed)
        raw = stream_of(arrays.batch(chance, 9))
        for _ in range(20):
            tally.attempt(confined.GENERATED_SECONDS, read, damaged(chance, raw), 9)
    print(json.dumps(tally.outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
