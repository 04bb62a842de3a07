"""What a reader gets from the codec."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..errors import InvalidItem
from .columns import NAMED, Column, build


class Invalid(NamedTuple):
    """An item that fails the item type, as plain data."""

    item: Any
    error: InvalidItem


class MarkedRun(list[Any]):
    """Items whose column knows more: the names in named tuples, or which fields were set."""

    column: Column


def run_of(column: Column, skip: int = 0) -> list[Any]:
    items = build(column)
    del items[:skip]
    if any(inner.unset or inner.tag == NAMED for inner in column.tree()):
        items = MarkedRun(items)
        items.column = column
    return items
