"""The plain data of pydantic models and dataclasses, with proof that nothing is lost.

A record is dumped, validated again and compared. Where its schema only checks types, one such
proof holds for every record whose values have the same types, and those are written as they are.
"""

from __future__ import annotations

import dataclasses
import ipaddress
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import pydantic
import pydantic_core
from pydantic import BaseModel, ValidationError

from ..errors import quoted
from .comparison import difference, fields_of
from .extensions import Unstorable
from .validate_on_read import adapter_for, describe, faults_of, validator_for

_CHECK_ONLY = {
    *("none", "bool", "int", "float", "str", "bytes", "decimal", "uuid", "enum", "literal"),
    *("date", "time", "datetime", "timedelta", "list", "tuple", "set", "frozenset", "dict"),
    *("model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field"),
    *("default", "nullable", "definitions", "definition-ref"),
}
_CUSTOMISED = (
    *("serialization", "serialization_exclude", "serialization_exclude_if"),
    *("custom_init", "init_only", "post_init", "root_model"),
)
_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_WRITTEN_AS_TEXT = (
    *(pydantic.AnyUrl, pydantic_core.Url, pydantic_core.MultiHostUrl, pydantic.NameEmail),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
    *(PurePath, Fraction),
)
_MOST_LAYOUTS = 1024
_CONTAINERS = {list, tuple, set, frozenset, dict}


@lru_cache(maxsize=256)
def model_converter(kind: Any) -> Callable[[Any], Any]:
    try:
        adapter = adapter_for(kind)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
        return fields_of  # pydantic cannot validate this dataclass, so it is only read as a dict
    if not all(map(_only_checks, _nodes(adapter.core_schema))):
        return lambda record: _round_trip(record)[0]
    is_model = issubclass(kind, BaseModel)
    names = set(kind.model_fields if is_model else (f.name for f in dataclasses.fields(kind)))
    proven: set[object] = set()

    def convert(record: Any) -> Any:
        if is_model:
            fields = record.__dict__
            more = len(fields) != len(names) or record.__pydantic_extra__
        else:
            fields = fields_of(record)
            more = not names.issuperset(getattr(record, "__dict__", ()))
        if more:
            return _round_trip(record)[0]
        layout: object = tuple(map(type, fields.values()))
        if layout in proven:
            return fields
        if not _CONTAINERS.isdisjoint(map(type, fields.values())):
            layout = tuple(map(_layout, fields.values()))
        if layout not in proven:
            data, exact = _round_trip(record)
            if not exact or len(proven) >= _MOST_LAYOUTS:
                return data
            proven.add(layout)
        return fields

    return convert


def _layout(value: Any, levels: int = 20) -> object:
    """The types in a value. A record inside it counts as its class, and is checked by itself."""
    kind = type(value)
    if kind not in _CONTAINERS:
        return kind
    if not levels:
        return object()  # too deep, or a cycle: never proven
    members = (_layout(m, levels - 1) for m in (value.items() if kind is dict else value))
    return kind, tuple(members) if kind is tuple else frozenset(members)


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    yield schema
    for name in ("schema", "items_schema", "keys_schema", "values_schema", "definitions", "fields"):
        inner = schema.get(name, [])
        if name == "fields" and isinstance(inner, dict):
            inner = list(inner.values())
        for child in inner if isinstance(inner, list) else [inner]:
            if isinstance(child, dict):  # a dataclass lists its fields' names too
                yield from _nodes(child)


def _only_checks(node: dict[str, Any]) -> bool:
    kind = node["type"]
    if kind not in _CHECK_ONLY or any(map(node.get, _CUSTOMISED)) or node.get("init") is False:
        return False
    if kind in ("list", "set", "frozenset", "dict"):
        return "items_schema" in node or "values_schema" in node
    if kind == "literal":
        return not any(isinstance(value, Enum) for value in node["expected"])
    fields = node.get("fields")
    if kind == "dataclass-args":
        fields = {field["name"]: field for field in node["fields"]}
    if isinstance(fields, dict):
        aliases = [(name, field.get("validation_alias", name)) for name, field in fields.items()]
        return all(isinstance(a, str) and (a == name or a not in fields) for name, a in aliases)
    return True


def _round_trip(record: Any) -> tuple[Any, bool]:
    """A dump that validates to the record again, and whether its fields as they are would too."""
    dump, validate = adapter_for(type(record)).dump_python, validator_for(type(record))
    faults = []
    for by_alias in (False, True):  # one field's alias may be another's name
        try:
            data = simplify(dump(record, round_trip=True, warnings=False, by_alias=by_alias))
            whole = not by_alias
            try:
                back = validate(simplify(data))  # a copy, since validators may change their input
            except ValidationError as error:
                faults.append(f"its dump fails validation ({describe(error, type(record))})")
                whole = False
                _drop_invalid(data, error)
                back = validate(simplify(data))
            if whole and difference(record, back, exact=True) is None:
                return data, True
            if (place := difference(record, back)) is None:
                return data, False
            faults.append(f"{quoted(place.lstrip('.') or 'its value')} would change")
        except Exception as error:  # its text may quote the data
            faults.append(f"dumping and validating it raised {type(error).__name__}")
    raise Unstorable(
        f"is a {type(record).__name__} that would not come back as it is: {faults[0]}; look for a"
        " value of another type than declared, an excluded or private field, a subclass, or a"
        " validator that changes its own output, or send a dict"
    )


def _drop_invalid(data: Any, error: ValidationError) -> None:
    """A default need not be valid input, as in `note: str = None`. Left out, it comes back."""
    for fault in faults_of(error):
        holder = data
        for step in fault["loc"][:-1]:
            with suppress(LookupError, TypeError):  # the name of a union's member is no key
                holder = holder[step]
        if fault["loc"] and isinstance(holder, dict):
            holder.pop(fault["loc"][-1], None)


def simplify(value: Any) -> Any:
    """A copy of a dump, without the objects that pydantic leaves in one."""
    if isinstance(value, Enum):
        return simplify(value.value)
    if isinstance(value, dict):
        return {simplify(key): simplify(member) for key, member in value.items()}
    if isinstance(value, list | deque):
        return list(map(simplify, value))
    for container in (tuple, set, frozenset):
        if isinstance(value, container):
            return container(map(simplify, value))
    if isinstance(value, _SECRETS):
        return simplify(value.get_secret_value())
    if isinstance(value, re.Pattern):
        return value.pattern
    if isinstance(value, _WRITTEN_AS_TEXT) or type(value).__module__ == "pydantic.networks":
        return str(value)
    if isinstance(value, pydantic.ByteSize):
        return int(value)
    return value
