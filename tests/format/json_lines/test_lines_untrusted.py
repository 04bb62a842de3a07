"""Limits and damage, on JSON Lines."""

from typing import Any

import msgspec
import pytest
from pydantic_core import to_json

from claimcheck import (
    InvalidItem,
    Limits,
    PayloadCorrupt,
    TooLarge,
)
from tests.format.json_lines.support import Box, Delete, Holder, Opaque, Public, client
from tests.fuzz import forging


def nested(levels):
    return [nested(levels - 1)] if levels else "[[{"


@pytest.mark.parametrize(
    ("limit", "fits", "too_much"),
    [
        ({"max_depth": 3}, [nested(2)] * 9, nested(4)),
        ({"max_depth": 200}, nested(200), nested(201)),
        ({"max_item_bytes": 20}, "x" * 18, "x" * 19),
        ({"max_batch_bytes": 100}, "x" * 97, "x" * 98),
        ({"max_values": 8}, {"a,b": "[,,,,]", "c": []}, [1, 2, "a", 4, 5]),
        ({"max_values": 9}, [[1]], [[1], 2]),
    ],
    ids=lambda value: next(iter(value)) if type(value) is dict else "",
)
def test_writer_and_reader_keep_to_the_same_limits(store, limit, fits, too_much):
    cc, [name] = client(store, limits=Limits(**limit)), limit
    assert list(cc.open(cc.put([fits] * 12))) == [fits] * 12
    for key in None, "k":
        with pytest.raises(TooLarge, match=f"item 12 is past Limits.{name}"):
            cc.put([fits] * 12 + [too_much, Opaque("")], idempotency_key=key)
    with pytest.raises(TooLarge, match=name):
        list(cc.open(forging.json_lines(store, to_json(too_much) + b"\n")))


@pytest.mark.parametrize("wrap", [list, lambda cycle: Holder(thing=cycle), Box])
def test_a_cycle_is_too_deep(cc, wrap):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(TooLarge, match=r"item 0 is past Limits\.max_depth"):
        cc.put([wrap(cycle)])


@pytest.mark.parametrize("kind", [None, Any, Public, Delete])
@pytest.mark.parametrize(
    ("raw", "count"),
    [
        (b"1,2\n", 1),
        (b"1,2\n", 2),
        (b"{} {}\n", 1),
        (b'{"sku":"a","theKey":"a"}{}\n', 1),
        (b"[1\n2]\n", 2),
        (b"[1,\n2]\n", 2),
        (b'"a\nb"\n', 2),
        (b"1\n2\n", 1),
        (b"1\n2\n", 3),
        (b"1\n2", 1),
        (b"1\n2", 2),
        (b"\n", 1),
        (b'{"theKey":"\xff"}\n', 1),
        (b'"\\ud800"\n', 1),
        (b"9" * 5000 + b"\n", 1),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_damaged_batch_is_corrupt_and_never_set_aside(cc, raw, count, kind):
    payload = cc.open(forging.json_lines(cc.store, raw, count), kind, on_invalid=lambda *_: None)
    with pytest.raises(PayloadCorrupt):
        list(payload)


@pytest.mark.parametrize(
    "text", [b"", b"secret", b"1\n2", b'"a\nb"', b'"\xff"', b'"\\ud800"', b"1}"]
)
def test_raw_text_that_is_no_json_is_refused_before_it_is_stored(cc, text):
    for item in Box(msgspec.Raw(text)), {"box": Box(msgspec.Raw(text))}:
        with pytest.raises(InvalidItem, match=r"item 1 .*no valid JSON"):
            cc.put([Box(msgspec.Raw(b"[1,\n2]")), item])


def test_a_model_that_writes_something_other_than_json_is_refused(cc):
    class Twice(Public):
        def model_dump_json(self):
            return "1\n2"

    with pytest.raises(InvalidItem, match=r"item 0 .*no valid JSON"):
        cc.put([Twice(sku="a")])


def test_lines_from_another_writer_may_have_spaces_and_carriage_returns(cc):
    raw = b'{ "sku": "\\u00e9" }\r\n [1, 2.0e0] \n'
    assert list(cc.open(forging.json_lines(cc.store, raw, 2))) == [{"sku": "é"}, [1, 2.0]]
