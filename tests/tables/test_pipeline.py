"""Whatever works for a list works for a table."""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys

import pyarrow as pa
import pytest
from pydantic import BaseModel, Field

from claimcheck import (
    ClaimCheck,
    Encryption,
    InvalidItem,
    InvalidTicket,
    KeyConflict,
    Ledger,
    Limits,
    Payload,
    PayloadMissing,
    StoreUnavailable,
    TooLarge,
)
from tests.support.stores import blob_key, keys_in

TABLE = pa.table({"n": range(25), "text": [f"row {n}" for n in range(25)]})
ROWS = TABLE.to_pylist()


class Row(BaseModel):
    n: int = Field(lt=24)
    text: str


def test_tables_rows_and_batches(cc):
    payload = cc.open(str(cc.put(TABLE, header={"day": 1})))
    assert (len(payload), payload.header) == (25, {"day": 1})
    assert list(payload.tables()) == [TABLE[:10], TABLE[10:20], TABLE[20:]]
    assert list(payload) == ROWS
    assert list(payload.batches(9, start=13)) == [ROWS[13:22], ROWS[22:]]
    assert list(payload.batches_at(payload.places()[1:2])) == [ROWS[10:20]]


def test_async(cc):
    async def main():
        sent = []

        async def send(text):
            sent.append(text)

        await cc.wrap(send)(TABLE.to_reader(3))
        payload = cc.open(await cc.aput(cc.open(sent[0])))
        return [table async for table in payload.atables()], [row async for row in payload]

    tables, rows = asyncio.run(main())
    assert (pa.concat_tables(tables), rows) == (TABLE, ROWS)


def test_a_reader_that_stops_early_is_unfinished(cc):
    payload = cc.open(cc.put(TABLE))
    tables = payload.tables()
    next(tables), next(tables)
    assert payload.unfinished
    next(tables)
    assert not payload.unfinished


def test_item_type_on_each_side(cc, store):
    with pytest.raises(InvalidItem, match="item 24") as caught:
        cc.put(TABLE, item_type=Row)
    assert (caught.value.index, keys_in(store)) == (24, [])
    aside = []
    payload = cc.open(cc.put(TABLE), Row, on_invalid=lambda row, e: aside.append((row, e.index)))
    assert list(payload) == [Row(**row) for row in ROWS[:24]]
    assert aside == [(ROWS[24], 24)]
    assert len(cc.open(cc.put(payload))) == 24


@pytest.mark.parametrize("table", [TABLE, TABLE[:0], TABLE.select([])])
@pytest.mark.parametrize("inline", [True, False])
def test_encrypted_inline_and_empty(store, table, inline):
    cc = ClaimCheck(store, inline=inline, encryption=Encryption({"k": os.urandom(32)}))
    ticket = cc.put(table)
    assert bool(keys_in(store)) != inline
    assert "text" not in str(ticket)
    payload = cc.open(str(ticket))
    assert list(payload.tables()) == [table] == [pa.table(payload)]
    assert list(payload) == (table.to_pylist() if table.columns else [{}] * 25)
    assert not payload.unfinished


def test_pages_an_index_renewal_and_verify(store):
    cc = ClaimCheck(store, batch_size=1, max_message_bytes=900)
    ticket = cc.put(TABLE)
    renewed = cc.renew(ticket, "90d")
    cc.delete(ticket)
    assert renewed.index
    assert [pa.table(cc.open(str(p))) for p in cc.pages(renewed, 20)] == [TABLE[:20], TABLE[20:]]
    cc.verify(renewed)
    store.delete([blob_key(renewed, 3)])
    with pytest.raises(PayloadMissing):
        cc.verify(renewed)
    with pytest.raises(InvalidTicket, match="open"):
        cc.restore(renewed)


def test_a_table_is_cut_by_bytes_unless_batch_size_is_set(store):
    table = pa.table({"text": ["a"] * 50_000 + ["b" * 100_000] * 200})
    ticket = ClaimCheck(store).put(table)
    assert ticket.blobs[0].count > 10_000
    assert max(blob.raw_bytes for blob in ticket.blobs) < 4.1 * 2**20
    assert ticket.batch_count < 12
    assert pa.table(ClaimCheck(store).open(ticket)) == table
    assert ClaimCheck(store, batch_size=10_000).put(table).blobs[0].count == 10_000


def test_a_stream_is_never_held_whole(store):
    held, start = [], pa.total_allocated_bytes()

    def chunks():
        for n in range(60):
            held.append(pa.total_allocated_bytes() - start)
            yield pa.record_batch({"n": pa.repeat(n, 500_000)})

    stream = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), chunks())
    assert ClaimCheck(store).put(stream).raw_bytes > 240e6
    assert max(held) < 80e6


def test_dictionaries_that_do_not_fit_together_go_in_separate_batches(store):
    def chunk(start):
        words = pa.array(map(str, range(start, start + 100)))
        return pa.DictionaryArray.from_arrays(pa.array(range(100), "int8"), words)

    table, cc = pa.table({"x": pa.chunked_array([chunk(0), chunk(100)])}), ClaimCheck(store)
    assert list(cc.open(cc.put(table))) == table.to_pylist()


def test_limits(store):
    cc = ClaimCheck(store, limits=Limits(max_values=100, max_batch_bytes=5000))
    lists = pa.table({"x": [[None] * 30] * 20})
    assert pa.table(cc.open(cc.put(lists))) == lists
    for column, limit in (([[1], [1] * 200], "max_values"), (["a", "a" * 6000], "max_batch_bytes")):
        with pytest.raises(TooLarge, match=f"row 1.*{limit}"):
            cc.put(pa.table({"x": column}))


def test_a_value_that_is_invalid_for_its_type_is_refused_at_the_producer(cc):
    with pytest.raises(InvalidItem, match="the column 'x'"):
        cc.put(pa.table({"x": pa.array([b"\xff"]).view(pa.string())}))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["ab", "c"], ["a", "bc"]),
        ([None, 0], [0, None]),
        ([[1], [2]], [[1, 2], []]),
        ([None, []], [[], None]),
        ([0], [0.0]),
        ([None], [None, None]),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"]).dictionary_encode()),
    ],
)
def test_a_key_tells_tables_apart(cc, first, second):
    cc.put(pa.table({"x": first}), idempotency_key="key")
    with pytest.raises(KeyConflict):
        cc.put(pa.table({"x": second}), idempotency_key="key")


def test_a_reader_that_a_failed_call_drew_from_is_refused(cc, store):
    def fail(_):
        raise StoreUnavailable("down")

    reader = TABLE.to_reader(5)
    with pytest.raises(StoreUnavailable):
        cc.wrap(fail)(reader)
    with pytest.raises(InvalidItem, match="make a new one"):
        cc.put(reader)
    with pytest.raises(StoreUnavailable):
        cc.wrap(fail)(TABLE)
    assert cc.put(TABLE).count == 25


def test_an_error_in_the_source_is_the_callers_and_leaves_nothing(cc, store):
    def chunks():
        yield from TABLE.to_batches(5)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        cc.put(pa.RecordBatchReader.from_batches(TABLE.schema, chunks()))
    assert not keys_in(store)


@pytest.mark.parametrize("table", [TABLE, TABLE[:0]])
@pytest.mark.parametrize("tables", [True, False])
def test_the_ledger_applies_each_batch_once(cc, table, tables):
    ledger, seen, done = Ledger(sqlite3.connect(":memory:"), "report"), [], []
    ticket = cc.put(table)
    for message in (cc.pages(ticket)[-1], ticket, ticket):
        ledger.process(cc.open(message), seen.append, lambda: done.append(1), tables=tables)
    expected = [table[20:], table[:10], table[10:20]] if len(table) else []
    assert seen == (expected if tables else [part.to_pylist() for part in expected])
    assert done == [1]


def test_a_table_as_a_field(cc):
    class Report(BaseModel):
        rows: Payload

    for source in (TABLE, TABLE.to_reader(), TABLE.to_pandas()):
        rows = cc.loads(cc.dumps(Report(rows=source)), Report).rows
        assert pa.table(rows).to_pylist() == ROWS


def test_cat_and_inspect(tmp_path):
    def command(*words):
        words = [sys.executable, "-m", "claimcheck", *words, tmp_path, "-"]
        return subprocess.run(words, input=ticket, stdout=subprocess.PIPE, text=True).stdout

    ticket = str(ClaimCheck(tmp_path, batch_size=10).put(TABLE))
    assert list(map(json.loads, command("cat").splitlines())) == ROWS
    assert "a table of 25 rows in 3 batches" in command("inspect")


def test_without_pyarrow_only_reading_and_writing_tables_fail(store):
    script = """
import sys, pytest, claimcheck
cc = claimcheck.ClaimCheck(claimcheck.stores.MemoryStore())
assert list(cc.open(cc.put(iter([1])))) == [1] and "pyarrow" not in sys.modules
sys.modules["pyarrow"] = None
payload = cc.open(sys.argv[1])
payload.verify()
frame = type("Frame", (), {"__arrow_c_stream__": None})()
for use in (lambda: cc.put(frame), lambda: list(payload), payload.__arrow_c_stream__):
    with pytest.raises(ImportError, match="'arrow' extra"):
        use()
"""
    subprocess.run([sys.executable, "-c", script, str(ClaimCheck(store).put(TABLE))], check=True)
