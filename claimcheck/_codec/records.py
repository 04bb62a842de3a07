"""The plain data of enums, named tuples, database rows, dataclasses and models."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from operator import attrgetter
from typing import Any

import msgpack

from .extensions import Unstorable


def _row(names: Sequence[str], values: Any) -> dict[str, Any]:
    row = dict(zip(names, values, strict=False))
    if len(row) != len(values):
        raise Unstorable("is a database row with two columns of one name; give them aliases")
    return row


_ROWS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("sqlite3", "Row"): lambda row: _row(row.keys(), row),
    ("sqlalchemy", "Row"): lambda row: _row(row._fields, row),
    ("sqlalchemy", "RowMapping"): lambda row: _row(list(row), list(row.values())),
    ("asyncpg", "Record"): lambda row: _row(list(row.keys()), row),
    ("psycopg2", "DictRow"): lambda row: _row(list(row.keys()), row),
    ("psycopg2", "RealDictRow"): dict,
}


def is_model(kind: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(kind, pydantic.BaseModel)


def is_row(kind: type) -> bool:
    return (kind.__module__.partition(".")[0], kind.__name__) in _ROWS


def converter(kind: Any) -> Callable[[Any], Any]:
    """A function from an instance to its data, one level deep."""
    if issubclass(kind, Enum):
        return attrgetter("_value_")
    if is_row(kind):
        return _ROWS[kind.__module__.partition(".")[0], kind.__name__]
    if issubclass(kind, tuple) and hasattr(kind, "_fields") and kind is not msgpack.ExtType:
        return tuple
    if is_model(kind) or dataclasses.is_dataclass(kind):
        from .models import model_converter

        return model_converter(kind)
    base = next((b for b in (dict, list, tuple, set, str, int, float) if issubclass(kind, b)), None)
    if kind in (bytearray, memoryview):
        base = bytes  # type: ignore[assignment]
    remedy = f"convert it with {base.__name__}()" if base else "convert it to plain data"
    raise Unstorable(f"has type {kind.__qualname__}, which cannot be stored exactly; {remedy}")
