"""Build the records that pydantic does not know, such as attrs classes and Structs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, Optional, get_args, get_origin
from uuid import UUID

import msgspec
from pydantic import AliasChoices, Field
from typing_extensions import NotRequired, TypedDict

from ..values.columns import LEAVES, RECORD, ROWS, Column, json_positions
from ..values.conversions import SCALARS, per_class
from ..values.runs import StoredRun
from .kinds import RecordKind, Struct, record_kind

Build = Callable[[Any], Any]
_MSGSPEC_LEAVES = (*SCALARS, bytearray, list, dict, tuple, Any, ..., msgspec.UnsetType, msgspec.Raw)
# msgspec would read a str as one of these by its rules for JSON, which differ from pydantic's.
_NEVER_FROM_TEXT = (bytes, bytearray, datetime, date, time, timedelta, UUID, Decimal)


@per_class
def shape_of(kind: RecordKind) -> Any:
    """A `TypedDict` with the fields of the class, for pydantic to validate."""
    hints, parameters = kind.hints(), inspect.signature(kind.cls).parameters
    types: dict[str, Any] = {}
    for name, key in zip(kind.names, kind.keys, strict=True):
        hint, parameter = hints.get(name, Any), parameters.get(kind.parameter(name))
        if parameter is not None and parameter.default is None:  # People write `note: str = None`.
            hint = Optional[hint]  # noqa: UP045
        if key != name:
            hint = Annotated[hint, Field(validation_alias=AliasChoices(name, key))]
        required = parameter is not None and parameter.default is parameter.empty
        types[name] = hint if required else NotRequired[hint]
    shape = TypedDict("fields", types)  # type: ignore
    shape.__module__ = kind.cls.__module__  # Python 3.10 looks there to resolve `list["Lot"]`.
    return shape


def builder(kind: RecordKind, validator_for: Callable[[Any], Build]) -> Build:
    """Make a function that validates a dict with pydantic, and then calls the class."""
    hints, parameters = kind.hints(), inspect.signature(kind.cls).parameters
    arguments = {n: kind.parameter(n) for n in kind.names if kind.parameter(n) in parameters}
    validate = validator_for(shape_of(kind))
    constrained = {name: hint for name, hint in hints.items() if "msgspec.Meta(" in repr(hint)}

    def build(data: Any) -> Any:
        data = _fields_in(data, kind)
        values = validate(data)
        if kind.is_closed and len(data) > len(values):
            raise ValueError("an unknown field")
        try:
            for name in constrained.keys() & values.keys():
                msgspec.convert(values[name], constrained[name])
            record = kind.cls(**{arguments[n]: v for n, v in values.items() if n in arguments})
        except (TypeError, msgspec.ValidationError):  # Both libraries reject values like this.
            raise ValueError from None
        for name in values.keys() - arguments.keys():
            kind.assign(record, name, values[name])
        return record

    return build


def _fields_in(data: Any, kind: RecordKind) -> Any:
    """Check the tag and remove it. Earlier releases stored none, so it may be missing."""
    if kind.is_positional and type(data) in (list, tuple):
        keys = (kind.tag[0], *kind.keys) if kind.tag else kind.keys
        data = dict(zip(keys, data, strict=False))
    if kind.tag and isinstance(data, dict):
        data, (key, tag) = dict(data), kind.tag
        if data.pop(key, tag) != tag:
            raise ValueError("another class's tag")
    return data


class StructReader:
    """Reads an item type that is made of Structs with msgspec, which is several times as fast.

    Where it fails, the caller falls back on pydantic, which takes more and explains better.
    """

    def __init__(self, item_type: Any, structs: list[RecordKind]) -> None:
        self.from_json = msgspec.json.Decoder(item_type).decode
        self._item_type = item_type
        self._root = next((kind for kind in structs if kind.cls is item_type), None)
        self._renamed = {
            name
            for kind in structs
            for name, key in zip(kind.names, kind.keys, strict=True)
            if name != key
        }

    @classmethod
    def of(cls, item_type: Any) -> StructReader | None:
        structs: list[RecordKind] = []
        try:
            return cls(item_type, structs) if _is_plain(item_type, structs) and structs else None
        except (TypeError, NameError):  # For example, msgspec refuses a union with no tags.
            return None

    def can_read(self, run: StoredRun) -> bool:
        """msgspec ignores a renamed field that is stored by its name, as earlier releases did."""
        return not any(map(run.may_have_key, self._renamed))

    def convert(self, items: list[Any]) -> list[Any] | None:
        return convert_all(items, self._item_type)

    def from_columns(self, column: Column) -> Iterator[Any] | None:
        """Build flat Structs straight from their fields' columns. None if that cannot be done.

        msgspec validates each column as a list. With no dict for each item, reading takes half
        the time.
        """
        kind = self._root
        if kind is None or kind.is_positional or not _takes_fields_in_order(kind):
            return None
        if column.tag != RECORD or any(c.tag not in LEAVES - {ROWS} for c in column.children):
            return None
        stored = {key: list(c.data) for key, c in zip(column.data, column.children, strict=True)}
        if kind.tag and convert_all(stored.pop(kind.tag[0], []), Literal[kind.tag[1]]) is None:
            return None
        if not stored or stored.keys() != set(kind.keys) or json_positions(column):
            return None
        fields: list[Any] = [convert_all(stored[k], hint) for k, hint in hints_by_key(kind).items()]
        return None if None in fields else map(kind.cls, *fields)


@per_class
def _takes_fields_in_order(kind: RecordKind) -> bool:
    parameters = inspect.signature(kind.cls).parameters.values()
    return tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD) == kind.names


@per_class
def hints_by_key(kind: RecordKind) -> dict[str, Any]:
    hints = kind.hints()
    return {key: hints[name] for name, key in zip(kind.names, kind.keys, strict=True)}


def convert_all(values: list[Any], hint: Any) -> list[Any] | None:
    """Validate with msgspec. None if any value fails."""
    try:
        return msgspec.convert(values, list[hint], builtin_types=_NEVER_FROM_TEXT)
    except msgspec.ValidationError:
        return None


def _is_plain(hint: Any, structs: list[RecordKind]) -> bool:
    """Whether reading `hint` needs neither pydantic nor the user's code. Collects its Structs."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal or any(hint is leaf for leaf in _MSGSPEC_LEAVES):
        return True
    if origin is Annotated:
        only_meta = all(isinstance(note, msgspec.Meta) for note in arguments[1:])
        return only_meta and _is_plain(arguments[0], structs)
    if origin is not None:
        is_generic_record = isinstance(origin, type) and record_kind(origin)
        return not is_generic_record and all(_is_plain(inner, structs) for inner in arguments)
    if not isinstance(hint, type):
        return False
    kind = record_kind(hint)
    if not isinstance(kind, Struct) or hasattr(hint, "__post_init__"):
        return issubclass(hint, Enum)
    if any(known.cls is hint for known in structs):
        return True
    structs.append(kind)
    return all(_is_plain(inner, structs) for inner in kind.hints().values())
