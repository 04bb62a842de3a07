"""The plain data of pydantic models and dataclasses, with proof that nothing is lost.

A class whose schema only checks types is written from its fields. Any other is dumped,
validated again and compared, instance by instance.
"""

from __future__ import annotations

import dataclasses
import ipaddress
import re
from collections import deque
from collections.abc import Callable, Iterator
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import pydantic
import pydantic_core
from pydantic import BaseModel, ValidationError

from ..errors import quoted
from .extensions import Unstorable
from .validation import adapter_for, describe, path_step, validator_for

_CHECK_ONLY = {
    *("none", "bool", "int", "float", "str", "bytes", "decimal", "uuid", "enum", "literal"),
    *("date", "time", "datetime", "timedelta", "list", "tuple", "set", "frozenset", "dict"),
    *("model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field"),
    *("typed-dict", "typed-dict-field", "default", "nullable", "definitions", "definition-ref"),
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
_DUMPS: tuple[dict[str, Any], ...] = (
    {"by_alias": False},
    {"by_alias": False, "exclude_defaults": True},  # a default need not be valid input
    {"by_alias": True},  # one field's alias may be another's name
)


def model_converter(kind: type) -> Callable[[Any], Any]:
    try:
        nested = _nested_classes(kind)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
        return _fields  # pydantic cannot validate this dataclass, so it is only read as a dict
    verified = _verifier(kind)
    # A field declared as a base class would read a subclass back without its own fields.
    if nested is None or any(type.__subclasses__(cls) for cls in nested):
        return verified
    if not issubclass(kind, BaseModel):
        return _fields
    field_count = len(kind.model_fields)

    def from_fields(model: BaseModel) -> Any:
        fields = model.__dict__
        return (
            fields
            if len(fields) == field_count and not model.__pydantic_extra__
            else verified(model)
        )

    return from_fields


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, BaseModel):
        declared = {name: record.__dict__.get(name) for name in type(record).model_fields}
        return declared | (record.__pydantic_extra__ or {}) | (record.__pydantic_private__ or {})
    return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}


@lru_cache(maxsize=256)
def _nested_classes(kind: type) -> frozenset[type] | None:
    """The record classes that `kind` holds; None unless its schema only checks types."""
    adapter = adapter_for(kind)
    if not adapter.pydantic_complete:
        adapter.rebuild()
    nodes = list(_nodes(adapter.core_schema))
    if not all(map(_only_checks, nodes)):
        return None
    classes = {node["cls"] for node in nodes if node["type"] in ("model", "dataclass")}
    recursive = any(node["type"] == "definition-ref" for node in nodes)
    return frozenset(classes if recursive else classes - {kind})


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
    if kind == "default" and node.get("default", ...) is None:
        return bool(node["schema"]["type"] == "nullable")
    fields = node.get("fields")
    if kind == "dataclass-args":
        fields = {field["name"]: field for field in node["fields"]}
    if isinstance(fields, dict):
        aliases = [(name, field.get("validation_alias", name)) for name, field in fields.items()]
        return all(isinstance(a, str) and (a == name or a not in fields) for name, a in aliases)
    return True


def _verifier(kind: Any) -> Callable[[Any], Any]:
    dump, validate = adapter_for(kind).dump_python, validator_for(kind)

    def verified(record: Any) -> Any:
        fault = None
        for options in _DUMPS:
            try:
                dumped = dump(record, round_trip=True, warnings=False, **options)
                place = difference(record, validate(simplify(dumped)))
            except ValidationError as error:
                fault = fault or f"its dump fails validation ({describe(error)})"
            except (ValueError, RecursionError):
                fault = fault or "it cannot be dumped"
            else:
                if place is None:
                    return simplify(dumped)  # afresh, since validators may change their input
                fault = fault or f"{quoted(place.lstrip('.') or 'its value')} would change"
        raise Unstorable(
            f"is a {kind.__name__} that would not come back as it is: {fault}; look for an excluded"
            " or private field, a subclass, or a validator that changes its own output,"
            " or send a dict"
        )

    return verified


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


def difference(before: Any, after: Any) -> str | None:
    """The path of the first value that differs; None if there is none. NaN equals itself."""
    if isinstance(before, BaseModel) or dataclasses.is_dataclass(type(before)):
        if _origin(before) is not _origin(after):
            return ""
        before, after = _fields(before), _fields(after)
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        members = [(key, member, after[key]) for key, member in before.items()]
    elif isinstance(before, list | tuple) and type(before) is type(after):
        if len(before) != len(after):
            return ""
        members = list(zip(range(len(before)), before, after, strict=True))
    else:
        return None if before == after or (before != before and after != after) else ""
    for step, one, other in members:
        if one is not other and (place := difference(one, other)) is not None:
            return f".{path_step(step)}{place}"
    return None


def _origin(record: Any) -> Any:
    """A generic model is the same class whatever its parameters."""
    return getattr(record, "__pydantic_generic_metadata__", {}).get("origin") or type(record)
