"""Find a value that a serializer masks or that a field excludes, without the proof's round trip.

That round trip fails for any validator that changes its own output, whether or not anything is
hidden. So here a value is compared with its dump part by part.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

from pydantic import RootModel
from pydantic_core import to_jsonable_python

from ..values import user_code
from ..values.unstorable import Unstorable
from .comparison import unequal
from .core_schemas import NO_DEFAULT, Field, Schema
from .forms import validator_of
from .kinds import RecordKind, record_kind
from .schemas import Validator, validator_for

_COLLECTIONS = (list, tuple, set, frozenset, deque)
_PLAIN = {str, int, float, bool, type(None)}
# This stands in a dump for a value that pydantic cannot write, and that no serializer has touched.
_UNWRITTEN = "\0unwritten"
_ABSENT = object()
Part = tuple[str, Any, Any, Schema | None]
"""A step of a path, the value there, its dump, and its schema if that is known."""


def dump_of(value: Any, validator: Validator) -> Any:
    """The value's JSON data by field name, or its dump in Python mode if it has no JSON."""
    dump = partial(validator.serializer.to_python, warnings=False, by_alias=False)
    for attempt in partial(dump, mode="json", fallback=lambda _: _UNWRITTEN), dump:
        with suppress(user_code.UserCodeFailed):
            return user_code.call(attempt, value)
    raise Unstorable("cannot be serialized as `item_type`; check that type's serializers")


def require_nothing_hidden(values: Iterable[Any], validator: Validator) -> None:
    for value in values:
        dump = dump_of(value, validator)
        if _gives(partial(validator, dump), value):  # This is usual, and quicker than a search.
            continue
        if (path := _hidden_at(value, dump, validator.schema)) is not None:
            place = f" ({path[1:]})" if path else ""
            raise Unstorable(
                f"has a value{place} that a serializer or an excluded field of `item_type` would"
                ' lose; use format="json" to store what that type writes, or leave out `item_type`'
                " to store the input"
            )


def _hidden_at(value: Any, dump: Any, schema: Schema | None) -> str | None:
    """The path to a part of `value` that `dump` does not give back, or None."""
    if dump is value or (type(dump) is str and dump == _UNWRITTEN):
        return None
    if dump is _ABSENT:
        is_empty = value is None or (isinstance(value, (dict, *_COLLECTIONS)) and not value)
        return None if is_empty else ""
    kind, parts = record_kind(type(value)), None
    if kind and (own := validator_of(kind)):
        schema, parts = own.schema, _record_parts(kind, value, dump, own.schema)
    elif isinstance(value, Mapping):
        parts = _mapping_parts(value, dump, schema) if isinstance(dump, dict) else None
    elif isinstance(value, _COLLECTIONS):
        if isinstance(dump, _COLLECTIONS) and len(dump) == len(value):
            parts = zip(repeat("*"), value, dump, repeat(None))
    elif _shows_scalar(value, dump):
        return None
    path = "" if parts is None else _first_hidden(parts)
    if path is not None and schema and _gives(lambda: _validator(schema)(dump), value):
        return None  # A validator undoes the serializer.
    return path


def _first_hidden(parts: Iterable[Part]) -> str | None:
    for step, value, dump, schema in parts:
        if (path := _hidden_at(value, dump, schema)) is not None:
            return f".{step}{path}"
    return None


def _record_parts(
    kind: RecordKind, record: Any, dump: Any, schema: Schema
) -> Iterable[Part] | None:
    if isinstance(record, RootModel):
        return [("root", record.root, dump, None)]
    if not isinstance(dump, dict):
        return None
    fields, parts = _fields_of(schema), []
    for name, [value] in kind.fields([record]).items():
        field = fields.get(name)
        if not _comes_from_class(record, name, value, field):
            parts.append((name, value, dump.get(name, _ABSENT), field.schema if field else None))
    extras = getattr(record, "__pydantic_extra__", None) or {}
    return [*parts, *_mapping_parts(extras, dump, None)]


def _comes_from_class(record: Any, name: str, value: Any, field: Field | None) -> bool:
    """Whether a field holds its default, or what its dataclass has derived."""
    if field and field.default is not NO_DEFAULT:
        return not unequal([value], [field.default])
    if (given := getattr(record, "__pydantic_fields_set__", None)) is not None:
        return name not in given
    declared = getattr(record, "__dataclass_fields__", {}).get(name)
    return declared is not None and not declared.init


def _mapping_parts(
    mapping: Mapping[Any, Any], dump: dict[Any, Any], schema: Schema | None
) -> Iterator[Part]:
    if len(mapping) == len(dump) and mapping.keys() != dump.keys():  # The keys were converted.
        for pair, dumped in zip(mapping.items(), dump.items(), strict=True):
            yield from zip(repeat("*"), pair, dumped, repeat(None))
        return
    fields = _fields_of(schema) if schema else {}
    for key, value in mapping.items():
        field = fields.get(key)  # Any other key may be data, and so is not shown.
        yield key if field else "*", value, dump.get(key, _ABSENT), field.schema if field else None


def _shows_scalar(value: Any, dump: Any) -> bool:
    """Whether the dump is pydantic's own JSON for the value, or valid input for its class."""
    kind = type(value)
    if kind in _PLAIN and type(dump) is kind:
        return bool(value == dump or value != value)
    modes: Any = ("utf8", "base64", "hex") if isinstance(value, bytes) else ("utf8",)
    return any(
        _gives(partial(to_jsonable_python, value, bytes_mode=mode), dump) for mode in modes
    ) or _gives(lambda: validator_for(kind)(dump), value)


def _gives(function: Callable[[], Any], expected: Any) -> bool:
    with suppress(user_code.UserCodeFailed):
        return not unequal([user_code.call(function)], [expected])
    return False


@lru_cache(maxsize=4096)
def _fields_of(schema: Schema) -> dict[str, Field]:
    """The fields of the record that is behind any validators."""
    while not schema.fields and len(schema.parts) == 1 and not schema.cls:
        [schema] = schema.parts
    return {field.name: field for field in schema.fields}


@lru_cache(maxsize=4096)
def _validator(schema: Schema) -> Validator:
    return Validator(schema.compile(), schema)
