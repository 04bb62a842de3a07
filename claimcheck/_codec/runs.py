"""What a reader gets from the codec."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ..errors import InvalidItem
from .columns import NAMED, Column, build, pieces

PART = 48
"""Validating more items at once would wake the cyclic collector."""


class Invalid(NamedTuple):
    """An item that fails the item type, as plain data."""

    item: Any
    error: InvalidItem


class MarkedRun(list[Any]):
    """Items whose column knows more: the names in named tuples, or which fields were set."""

    def __init__(self, column: Column) -> None:
        super().__init__(build(column))
        self.column = column


def runs_of(column: Column, skip: int) -> Iterator[list[Any]]:
    """The items from `skip` on. A marked run is validated at once, so it must be short."""
    tree = column.tree()
    if not any(inner.unset or inner.tag == NAMED for inner in tree):
        yield build(column)[skip:] if skip else build(column)
        return
    size = max(PART, 2 * len(tree))  # cutting takes time for each column
    sizes = [min(size, column.count - start) for start in range(skip, column.count, size)]
    parts = [column] if sizes == [column.count] else islice(pieces(column, [skip, *sizes]), 1, None)
    yield from map(MarkedRun, parts)
