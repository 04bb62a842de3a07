"""Every Arrow type comes back whole, however it is sliced, chunked and cut."""

import random
from itertools import pairwise

import pyarrow as pa
import pytest

from claimcheck import ClaimCheck, InvalidItem, KeyConflict
from claimcheck.stores import MemoryStore
from tests.tables import arrays


def stream_of(batch, chance):
    cuts = [0, *sorted(chance.choices(range(len(batch) + 1), k=3)), len(batch)]
    return pa.RecordBatchReader.from_batches(batch.schema, [batch[a:b] for a, b in pairwise(cuts)])


def check(seed):
    chance, store = random.Random(seed), MemoryStore()
    batch = arrays.batch(chance, chance.choice([0, 1, 9, 30]))
    expected = batch.to_pylist()

    def client():
        return ClaimCheck(store, batch_size=chance.choice([None, 4, 7]), lifecycle=False)

    with client() as cc, client() as other:
        ticket = cc.put(stream_of(batch, chance), idempotency_key="key")
        payload = cc.open(str(ticket))
        table = pa.table(payload)
        assert table.schema.equals(batch.schema, check_metadata=True)
        assert table.to_pylist() == list(payload) == expected
        assert other.put(stream_of(batch, chance), idempotency_key="key") == ticket
        assert other.put(table, idempotency_key="key") == ticket
        if expected[:4] != expected[4:8] and len(batch) > 8:
            cc.put(batch[:4], idempotency_key="part")
            with pytest.raises(KeyConflict):
                cc.put(batch[4:8], idempotency_key="part")


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_tables(first):
    for seed in range(first, first + 50):
        check(seed)


@pytest.mark.parametrize(("kind", "make"), arrays.LEAVES, ids=[str(k) for k, _ in arrays.LEAVES])
def test_each_plain_type(cc, kind, make):
    table = pa.table({"x": arrays.leaf(random.Random(1), 25, kind, make)})
    payload = cc.open(cc.put(table))
    assert pa.table(payload).equals(table)
    assert list(payload) == table.to_pylist()


def test_a_type_that_arrow_cannot_read_back_is_refused(cc):
    column = pa.DictionaryArray.from_arrays([0], pa.array([bytes(16)], pa.uuid()))
    with pytest.raises(InvalidItem, match="Arrow cannot write"):
        cc.put(pa.table({"x": column}))


def test_the_rows_of_a_sparse_union_are_right_or_refused(cc):
    union = pa.UnionArray.from_sparse(pa.array([0] * 3, "int8"), [pa.array([None, 1, None])])
    payload = cc.open(cc.put(pa.table({"x": union})))
    try:
        assert list(payload.batches(start=1)) == [[{"x": 1}, {"x": None}]]
    except InvalidItem as error:
        assert "old pyarrow" in str(error)


def large_parents():
    count, chance = 5000, random.Random(1)
    views = pa.array([chance.randbytes(50).hex() for _ in range(count)], pa.string_view())
    text, steps = views.cast("string"), pa.array(range(count + 1), "int32")
    scattered, ones = chance.sample(range(count), count), [1] * count
    codes = pa.array([0] * count, "int8")
    return {
        "text": text,
        "view": views,
        "list": pa.ListArray.from_arrays(steps, text),
        "list of views": pa.ListArray.from_arrays(steps, views),
        "struct of views": pa.StructArray.from_arrays([views], ["a"]),
        "map of views": pa.MapArray.from_arrays(steps, text, views),
        "list view": pa.ListViewArray.from_arrays(scattered, ones, text),
        "runs": pa.RunEndEncodedArray.from_arrays(steps[1:], text),
        "dense union": pa.UnionArray.from_dense(codes, steps[:-1], [views]),
        "sparse union": pa.UnionArray.from_sparse(codes, [views]),
    }


@pytest.mark.parametrize("name", large_parents())
@pytest.mark.parametrize("start", [0, 100])
def test_a_slice_leaves_its_parent_behind(cc, name, start):
    part = pa.table({"x": large_parents()[name]}).slice(start, 30)
    ticket = cc.put(part)
    assert ticket.raw_bytes < 12_000  # of over 500,000
    assert pa.table(cc.open(ticket)).to_pylist() == part.to_pylist()
