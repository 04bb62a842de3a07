"""Blobs that match their digests, and are wrong all the same."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from claimcheck import InvalidTicket, PayloadCorrupt, TooLarge
from tests.tables.damage import forged, stream_of

BATCH = pa.record_batch({"text": ["one", "two", "three"]})
RAW = stream_of(BATCH)


def test_damage_gives_a_library_error_and_no_crash():
    command = [sys.executable, "-X", "faulthandler", "-m", "tests.tables.damage", "0", "1000"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout)
    assert outcomes["PayloadCorrupt"] > 300 and outcomes["accepted"] > 100


def test_a_stream_from_another_writer_is_read(cc, store):
    assert list(cc.open(forged(store, RAW, 3))) == BATCH.to_pylist()


def words(*values):
    return pa.record_batch({"x": pa.DictionaryArray.from_arrays([0], values)})


def shared_views():
    column = pa.array(["x" * 100_000, "y", "z"], pa.string_view())
    views = column.buffers()[1].to_pybytes()[:48]
    return stream_of(pa.record_batch({"x": column})).replace(views, views[:16] * 3)


def shared_names():
    """Each entry in the schema's vector of fields leads to the first, whose name is long."""
    raw = bytearray(stream_of(pa.record_batch([[1, 2, 3]] * 77, ["x" * 10_000] + ["y"] * 76)))
    vector = raw.index(struct.pack("<I", 77)) + 4
    [first] = struct.unpack_from("<I", raw, vector)
    struct.pack_into("<77I", raw, vector, *range(first, first - 4 * 77, -4))
    assert pa.ipc.open_stream(bytes(raw)).schema.names == ["x" * 10_000] * 77
    return bytes(raw)


WRONG = {
    "fields that share their name": shared_names(),
    "zstd inside": stream_of(BATCH, compression="zstd"),
    "lz4 inside": stream_of(BATCH, compression="lz4"),
    "old metadata": stream_of(BATCH, metadata_version=pa.ipc.MetadataVersion.V4),
    "fewer rows": stream_of(BATCH[:2]),
    "a second batch": stream_of(BATCH, BATCH),
    "a delta": stream_of(words("a"), words("a", "b"), emit_dictionary_deltas=True),
    "no end": RAW[:-8],
    "more after the end": RAW + RAW,
    "no UTF-8": RAW.replace(b"three", b"thre\xff"),
    "a name that is no UTF-8": RAW.replace(b"text", b"tex\xff"),
    "views that share their bytes": shared_views(),
}


@pytest.mark.parametrize("name", WRONG)
def test_refused(cc, store, name):
    with pytest.raises(PayloadCorrupt):
        list(cc.open(forged(store, WRONG[name], 3)).tables())


def test_the_schema_must_be_the_tickets(cc, store):
    other = cc.put(BATCH.rename_columns(["other"])).schema
    with pytest.raises(PayloadCorrupt, match="schema"):
        list(cc.open(forged(store, RAW, 3, schema=other)).tables())
    with pytest.raises(InvalidTicket, match="schema"):
        cc.open(forged(store, RAW, 3, schema=""))


def test_values_that_take_no_room_are_counted(cc, store):
    runs = pa.RunEndEncodedArray.from_arrays([10**9], [1])
    lists = pa.LargeListArray.from_arrays([0, 10**9], runs)
    for column in (runs, lists):
        raw = stream_of(pa.record_batch({"x": column}))
        with pytest.raises(TooLarge, match="max_values"):
            list(cc.open(forged(store, raw, len(column))).tables())


def test_values_that_are_shared_are_counted_before_they_become_items(cc, store):
    repeated = pa.DictionaryArray.from_arrays([0] * 5000, ["x" * 1_000_000])
    nested = pa.array([1] * 1000)
    for _ in range(4):
        nested = pa.ListViewArray.from_arrays([0] * 1000, [1000] * 1000, nested)
    for column in (repeated, nested):
        payload = cc.open(forged(store, stream_of(pa.record_batch({"x": column})), len(column)))
        assert len(pa.table(payload)) == len(column)
        with pytest.raises(TooLarge, match="max_restore_bytes"):
            list(payload)
