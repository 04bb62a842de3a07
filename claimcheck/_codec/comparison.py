"""Compare a value with what came back from a round trip."""

from __future__ import annotations

import dataclasses
from datetime import datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic import BaseModel

_NUMBERS = {bool, int, float, Decimal}


def is_record(value: Any) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def fields_of(dataclass: Any) -> dict[str, Any]:
    return {f.name: getattr(dataclass, f.name, None) for f in dataclasses.fields(dataclass)}


def _state(record: Any) -> dict[str, Any]:
    """All that a record holds, declared or not, except its caches."""
    state = {
        name: value
        for name, value in getattr(record, "__dict__", {}).items()
        if not (name[:2] == "__" or isinstance(_on_class(record, name), cached_property))
    }
    if isinstance(record, BaseModel):
        return state | (record.__pydantic_extra__ or {}) | (record.__pydantic_private__ or {})
    return state | fields_of(record)


def _on_class(record: Any, name: str) -> Any:
    return next((vars(kind)[name] for kind in type(record).__mro__ if name in vars(kind)), None)


def _origin(value: Any) -> Any:
    """A generic model is the same class whatever its parameters."""
    return getattr(value, "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def difference(before: Any, after: Any, exact: bool = False) -> str | None:
    """The path of the first value that differs; None if there is none.

    NaN equals itself. Unless `exact`, so do 1 and 1.0, and a dict and its subclass.
    """
    if before is after:
        return None
    if type(before) is not type(after) and _origin(before) is not _origin(after):
        both_dicts = isinstance(before, dict) and isinstance(after, dict)
        if exact or not (both_dicts or {type(before), type(after)} <= _NUMBERS):
            return ""
    members: list[tuple[object, Any, Any]]
    if is_record(before):
        before, after = _state(before), _state(after)
        members = [(k, before.get(k, ...), after.get(k, ...)) for k in before | after]
    elif isinstance(before, dict | set | frozenset):
        twins = {key: key for key in after}
        if twins.keys() != set(before):
            return ""
        members = [("*", key, twins[key]) for key in before]  # keys may be data: not in the path
        if isinstance(before, dict):
            members += [("*", value, after[key]) for key, value in before.items()]
    elif isinstance(before, list | tuple):
        if len(before) != len(after):
            return ""
        members = list(zip(range(len(before)), before, after, strict=True))
    else:
        same = before == after or (before != before and after != after)
        return None if same and _clock(before) == _clock(after) else ""
    for step, one, other in members:
        if (place := difference(one, other, exact)) is not None:
            return f".{step}{place}"
    return None


def _clock(value: Any) -> object:
    """What `==` overlooks in a time."""
    if isinstance(value, datetime | time):
        return value.utcoffset(), value.fold, getattr(value.tzinfo, "key", None)
    return None
