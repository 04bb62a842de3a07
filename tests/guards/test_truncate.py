from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, TypeAdapter

from claimcheck import InvalidItem
from claimcheck.guards import Truncate
from tests.support.stores import keys_in


class Line(BaseModel):
    sku: Annotated[str, Field(max_length=5)] = ""
    note: Annotated[str | None, Truncate(5)] = None
    tags: list[Annotated[str, Truncate(4, "bytes")]] = []
    other: str = ""


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("aé箱📦\ud800", max_size=8), st.integers(1, 20))
def test_the_longest_start_that_fits_is_kept(text, length):
    def cut(unit):
        return TypeAdapter(Annotated[str, Truncate(length, unit)]).validate_python(text)

    starts = [text[:end] for end in range(len(text) + 1)]
    assert (
        cut("bytes") == [s for s in starts if len(s.encode(errors="surrogatepass")) <= length][-1]
    )
    assert cut("characters") == text[:length]


@pytest.mark.parametrize("make", [dict, Line])
def test_the_producer_stores_the_cut_text_and_each_cut_counts_once(recorded, cc, make):
    given = [make(note="x" * 99, tags=["箱箱", "ok"], other="y" * 99), make(note="short"), make()]
    ticket = cc.put(given, item_type=Line)
    first, second, third = cc.open(ticket)
    assert (first["note"], first["tags"], first["other"]) == ("xxxxx", ["箱", "ok"], "y" * 99)
    assert (second["note"], third["note"]) == ("short", None)
    list(cc.open(ticket, Line))
    assert [recorded.total("truncated", field=name) for name in ("note", "tags")] == [1, 1]


def test_a_consumer_can_cut_what_was_stored_whole(cc):
    assert next(iter(cc.open(cc.put([{"note": "x" * 99}]), Line))).note == "xxxxx"


def test_a_declared_limit_fails_at_the_producer(cc, store):
    with pytest.raises(InvalidItem, match=r"item 30 .*'sku'.*max_length 5"):
        cc.put([{"sku": "ok"}] * 30 + [{"sku": "too long"}], item_type=Line)
    assert keys_in(store) == []


def test_mistakes_are_refused_when_the_type_is_made():
    for kind in list[str], bytes, int:
        with pytest.raises(TypeError, match="is for a str"):
            TypeAdapter(Annotated[kind, Truncate(3)])
    with pytest.raises(ValueError, match="length"):
        Truncate(0)
    with pytest.raises(ValueError, match="unit"):
        Truncate(3, "words")
