"""Turn an untrusted run into a tree of columns that is safe to build.

The run is a flat list with each column after its children, so reading it takes no recursion.
A run that contradicts itself raises ValueError, or one of msgspec's errors.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, compress
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw

from ..._limits import Limits
from . import columns, msgpack_depth
from .columns import Column, values_in, values_in_unset
from .row_reader import count_rows, require_structure, require_values
from .row_writer import array_header, members_of
from .scalars import ID, SCALAR_TYPES, reader

_RUN_DEPTH = 5
# A mixed column adds no nesting to the items, but building it still takes a level of recursion.
_MOST_HEIGHT = 800
_UUIDS_AT_ONCE, _PACKED_UUID_BYTES = 64, 18
_Counts = list[Annotated[int, Meta(ge=0)]]
_Encoding = Literal["utf8", "base64", "base64url", "hex"]

_split = reader(list[tuple[int, Raw]])
_NOTE_READERS = {
    columns.UNSET: reader(tuple[list[list[str]], _Counts]),
    columns.AS_JSON: reader(list[bool]),
    columns.MAXLENS: reader(list[Annotated[int, Meta(ge=0)] | None]),
    columns.ENCODINGS: reader(_Encoding | list[list[_Encoding]]),
}


class _LazyUuids:
    """A column of UUIDs that are built a few at a time.

    The cyclic collector counts a UUID as it does a container. Building a whole column at once
    starts the collector, which then scans the batch in hand and makes `batches()` a quarter slower.
    """

    def __init__(self, data: Raw) -> None:
        array = bytes(data)
        self._count, self._packed = count_rows(array), members_of(array)
        _require(len(self._packed) == self._count * _PACKED_UUID_BYTES)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        step = _UUIDS_AT_ONCE * _PACKED_UUID_BYTES
        parts = (self._packed[at : at + step] for at in range(0, len(self._packed), step))
        arrays = (array_header(len(part) // _PACKED_UUID_BYTES) + part for part in parts)
        return chain.from_iterable(map(ID.from_column, arrays))


_READERS: dict[int, Callable[[Raw], Any]] = {
    columns.ROWS: reader(bytes),
    columns.NATIVE: reader(list[bool | int | float | str | None]),
    columns.BYTES: reader(list[bytes]),
    **{scalar.tag: scalar.from_column for scalar in SCALAR_TYPES},
    ID.tag: _LazyUuids,
    **dict.fromkeys((*range(columns.LIST, columns.RECORD), columns.MIXED), reader(_Counts)),
    **dict.fromkeys((columns.RECORD, columns.NAMED), reader(list[str])),
    columns.FIELDS: reader(int),
}


def read_columns(run: bytes, count: int, values: int, limits: Limits, typed: bool) -> Column:
    """The tree of a run that says it has `count` items and `values` values."""
    if msgpack_depth.nests_deeper(run, _RUN_DEPTH):
        raise ValueError("no list of columns")
    require_values(run, limits)
    stack: list[Column] = []
    for tag, stored in _split(run):
        if tag in _NOTE_READERS:
            values -= _add_note(stack[-1], tag, _NOTE_READERS[tag](stored), typed)
        else:
            column = _column(tag, _READERS[tag](stored), stack)
            values -= values_in(tag, column.count, len(column.children))
            if tag == columns.ROWS:
                values -= require_structure(column.data, limits)
            if column.children:
                nests = tag != columns.MIXED and column.children[0].count > 0
                column.levels = max(child.levels for child in column.children) + nests
                column.height = max(child.height for child in column.children) + 1
                if column.levels > limits.max_depth or column.height > _MOST_HEIGHT:
                    raise limits.exceeded("max_depth", "the nesting of an item")
            stack[len(stack) - len(column.children) :] = [column]
        _require(values >= 0)
    _require(len(stack) == 1 and stack[0].count == count)
    return stack[0]


def _add_note(column: Column, tag: int, note: Any, typed: bool) -> int:
    """Return what the note counts for against `max_values`."""
    if tag == columns.UNSET:
        _require(len(note[1]) == column.count)
        column.unset = note
        return values_in_unset(*note)
    if tag == columns.ENCODINGS:
        _require(isinstance(note, str) or len(note) == column.count)
        column.encodings = note
        return columns.values_in_encodings(note)
    _require(len(note) == column.count)
    if tag == columns.AS_JSON:
        column.json_positions = set(compress(range(column.count), note))
    else:
        _require(column.tag == columns.LIST)
        _require(all(m is None or n <= m for n, m in zip(column.data, note, strict=True)))
        column.maxlens = note if typed else None
    return values_in(tag, column.count, 0)


def _column(tag: int, data: Any, stack: list[Column]) -> Column:
    if tag in columns.LEAVES:
        return Column(tag, count_rows(data) if tag == columns.ROWS else len(data), data)
    if tag == columns.MIXED:
        tally, count = Counter(data), len(data)
        expected = [tally[number] for number in range(len(tally))]
        _require(sum(expected) == count)
    elif tag < columns.RECORD:
        count, expected = len(data), [sum(data)] * (1 + (tag == columns.MAP))
    else:
        width = data if tag == columns.FIELDS else len(data)
        _require(0 < width <= len(stack))
        count = stack[-1].count
        expected = [count] * width
    children = stack[-len(expected) :]
    _require(bool(expected) and [child.count for child in children] == expected)
    return Column(tag, count, data, children)


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError("columns that do not fit together")
