"""Hand the items of a stored run to the reader, in short lists that are called chunks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

from .columns import LEAVES, MAP, MIXED, NAMED, NATIVE, RECORD, ROWS, Column, each
from .scalars import ID, pack

# Python's cyclic collector runs once 700 more containers have been made than freed. If a chunk
# stays well below that, the reader frees it before the next is built, and the collector never runs.
# Building a whole run at once takes up to 30% more CPU.
_OBJECTS_PER_CHUNK = 320
_OBJECTS_PER_MODEL = 4  # Its data, the model itself, its dict, and the set of its given fields.
_ROW_BYTES_PER_OBJECT = 16
_FEWEST_TYPED_ITEMS = 32
MODELS_PER_CHUNK = _OBJECTS_PER_CHUNK // _OBJECTS_PER_MODEL
# The extension code of a Decimal, the header of a str, and the first character of a number.
_PACKED_DECIMAL = re.compile(rb"\x03(?:[\xa0-\xbf]|\xd9.|\xda..|\xdb....)[-0-9]", re.DOTALL)


class StoredRun:
    """What validation may need to know about a run, besides its items.

    A validator may change its input. So when an item fails and gets another try, its data is
    built again from here. That is much cheaper than copying every item before its first try.
    """

    def __init__(
        self,
        build: Callable[[int], Iterator[Any]],
        column: Column | None = None,
        rows: bytes | None = None,
    ) -> None:
        self.column = column
        self._rows = rows
        self._build = build
        self._cursors: dict[int, tuple[int, Any, Iterator[Any]]] = {}

    @classmethod
    def of(cls, column: Column) -> StoredRun:
        return cls(partial(each, column), column)

    def most_values(self) -> int:
        """An upper bound on the values in a run that comes from a blob, and otherwise 0."""
        if self.column is None:
            return len(self._rows or b"")
        return sum(len(c.data) if c.tag == ROWS else c.count for c in self.column.tree())

    def may_have_key(self, key: str) -> bool:
        """False only if no dict in the run has this key."""
        if self.column is None:
            return self._rows is None or pack(key) in self._rows
        return any(_may_have_key(column, key) for column in self.column.tree())

    def rows_may_have_decimals(self) -> bool:
        return self._rows is None or bool(_PACKED_DECIMAL.search(self._rows))

    def mapped(self, change: Callable[[int, Any], Any]) -> StoredRun:
        """A run that starts again at the first item, and gives `change(position, item)`."""
        return StoredRun(
            lambda levels: map(change, count(), self._build(levels)), self.column, self._rows
        )

    def item(self, position: int, dict_levels: int = 0) -> Any:
        """Build one item again. Positions must not go back. `columns.build` explains levels."""
        at, item, items = self._cursors.get(dict_levels) or (-1, None, self._build(dict_levels))
        if position > at:
            item = next(islice(items, position - at - 1, None))
            self._cursors[dict_levels] = position, item, items
        return item


def _may_have_key(column: Column, key: str) -> bool:
    if column.tag == ROWS:
        return pack(key) in column.data
    if column.tag == MAP:
        return any(keys.tag == NATIVE and key in keys.data for keys in column.children[0].tree())
    return column.tag in (RECORD, NAMED) and key in column.data


class Chunk(list[Any]):
    """Consecutive items of `run`, the first of which is at position `start` in it."""

    __slots__ = ("run", "start")
    run: StoredRun
    start: int


class TypedItems(list[Any]):
    """Consecutive items that already have the reader's item type, and need no validation."""

    __slots__ = ()


FromColumns = Callable[[Column], Iterator[Any] | None]
"""Makes all the typed items of a run straight from its columns, if it can."""


def typed_lists(items: Iterator[Any], skip: int) -> Iterator[list[Any]]:
    items = islice(items, skip, None)
    while some := TypedItems(islice(items, _OBJECTS_PER_CHUNK)):
        yield some


def chunk_of(items: Any, run: StoredRun, start: int) -> Chunk:
    chunk = Chunk(items)
    chunk.run, chunk.start = run, start
    return chunk


def whole_run(column: Column) -> Chunk:
    """All that a reader will get from a column which has just been written."""
    return chunk_of(each(column), StoredRun.of(column), 0)


def chunks_of(column: Column, skip: int, typed: bool) -> Iterator[list[Any]]:
    """The items from `skip` on. If they will be validated, each list is a `Chunk`."""
    objects = sum(_objects_in(inner, typed) for inner in column.tree())
    size = max(1, _OBJECTS_PER_CHUNK * column.count // objects) if objects else column.count
    if typed:  # Validation has a fixed cost for each chunk.
        size = max(size, _FEWEST_TYPED_ITEMS)
    items, run = islice(each(column), skip, None), StoredRun.of(column)
    for start in range(skip, column.count, size):
        yield chunk_of(islice(items, size), run, start) if typed else list(islice(items, size))


def _objects_in(column: Column, typed: bool) -> int:
    """Estimate how many of a column's values the cyclic collector tracks."""
    if column.tag == ROWS:
        return len(column.data) // _ROW_BYTES_PER_OBJECT
    if column.tag == ID.tag:
        return column.count
    if column.tag in LEAVES or column.tag == MIXED:
        return 0
    return column.count * (_OBJECTS_PER_MODEL if typed else 1)
