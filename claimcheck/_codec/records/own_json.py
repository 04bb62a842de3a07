"""Let a class read its own JSON form, where pydantic alone would not.

Records are stored as their JSON has them, so that other classes read what they would read from
JSON. The class that wrote a record may stumble over that form in three ways, which are undone
here before validation. That is called a *repair*:

- A serialization alias is not one of the field's validation aliases.
- A computed field would be refused or kept as an extra field.
- A default is not valid input, as in `note: str = None`.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import to_json

from ..values import user_code
from ..values.conversions import SCALARS
from .core_schemas import Field, Form, Schema
from .kinds import record_kind
from .unions import members_for, schemas_above

_LEFT_OUT = object()
_CONTAINERS = {dict, list, tuple}


class OddDefault(NamedTuple):
    """A default whose stored value does not validate to it."""

    stored: Any
    replacement: Any
    """What validation is given instead."""


def odd_default(field: Field) -> OddDefault | None:
    default, schema = field.default, field.schema
    if isinstance(default, Enum):
        # A sentinel, as in `Literal[UNSET] | int = UNSET`, is valid only as the member itself.
        listed = (value for part in schema.reachable() for value in part.literals)
        if default != default.value and any(value is default for value in listed):
            return OddDefault(default.value, default)
    elif type(default) in SCALARS and not is_surely_valid(default, schema):
        try:
            # What the user's validator says of a value alone may not hold within a record.
            if not schema.has_user_functions:
                schema.compile().validate_python(default)
        except ValidationError:
            return OddDefault(default, _LEFT_OUT)
    return None


def is_surely_valid(value: Any, schema: Schema) -> bool:
    """Recognize the usual defaults without compiling a validator."""
    if schema.form == Form.OPTIONAL:
        return value is None or is_surely_valid(value, schema.parts[0])
    exact = schema.form == Form.SCALAR and type(value) is schema.cls
    return schema.form == Form.ANY or (exact and schema.is_unconstrained)


class _Repairs:
    """What has to be undone for one record class."""

    def __init__(self, schema: Schema, json_mode: bool) -> None:
        fields = schema.fields
        self.keys = {f.json_key for f in fields if f.json_key} | set(schema.computed_keys)
        self.renamed = {
            field.json_key: field.name
            for field in fields
            if field.json_key not in (None, field.name, field.alias)
            and [field.json_key] not in (field.alias, *field.alias)
        }
        self.computed = [] if schema.extras == "ignore" else schema.computed_keys
        self.defaults = [
            (self.key_of(field), *odd)
            for field in fields
            # A strict field that refuses some text as a Python value may well take it from JSON.
            if (odd := odd_default(field)) and not (json_mode and odd.stored is not None)
        ]

    def key_of(self, field: Field) -> str:
        """The field's key once the aliases are undone."""
        return field.name if field.json_key in self.renamed else field.json_key or field.name

    def __bool__(self) -> bool:
        return bool(self.renamed or self.computed or self.defaults)


_repairs_of = lru_cache(maxsize=4096)(_Repairs)


class OwnJson:
    """Follows data down a schema and repairs it. The data itself is never changed.

    `leaves_out` is asked about each optional field of each record, and is given the record's data.
    """

    def __init__(
        self,
        root: Schema,
        json_mode: bool = False,
        leaves_out: Callable[[Schema, Field, dict[Any, Any]], bool] | None = None,
    ) -> None:
        self._root, self._json_mode, self._leaves_out = root, json_mode, leaves_out
        self._repairs = {
            s: _repairs_of(s, json_mode) for s in root.reachable() if s.form == Form.RECORD
        }

    def __bool__(self) -> bool:
        """False if there is never anything to repair, which is usual."""
        return any(self._repairs.values())

    def repair(self, data: Any) -> Any:
        return self._repaired(data, self._root, False)

    @cached_property
    def _affected(self) -> dict[Schema, list[tuple[str, Schema]]]:
        """The schemas at or above a repair, each with those of its fields that lead to one."""
        repaired = {s for s, repairs in self._repairs.items() if repairs or self._leaves_out}
        affected = schemas_above(self._root, repaired)
        return {
            schema: [
                (self._repairs[schema].key_of(field), field.schema)
                for field in schema.fields
                if field.schema in affected
            ]
            for schema in affected
        }

    def _repaired(self, data: Any, schema: Schema, seen_by_user: bool) -> Any:
        kind = type(data)
        if kind not in _CONTAINERS or schema not in self._affected:
            return data
        # The user's code may turn an invalid value into a valid one, so it must see that value.
        seen_by_user = seen_by_user or schema.shows_input_to_user_code
        form, parts = schema.form, schema.parts
        if form == Form.RECORD:
            return self._record(data, schema, seen_by_user) if kind is dict else data
        if form == Form.MAPPING and kind is dict:
            return {k: self._repaired(v, parts[1], seen_by_user) for k, v in data.items()}
        if form in (Form.COLLECTION, Form.TUPLE) and kind is not dict:
            last = len(parts) - 1
            return kind(
                [self._repaired(v, parts[min(n, last)], seen_by_user) for n, v in enumerate(data)]
            )
        if form == Form.UNION:
            choice = self._choice(data, schema)
            if choice is None:
                return data
            repaired = self._repaired(data, choice, seen_by_user)
            return data if self._goes_to_another(repaired, choice, schema) else repaired
        if form in (Form.OPTIONAL, Form.OTHER):
            return self._repaired(data, parts[0], seen_by_user)
        return data

    def _record(self, data: dict[Any, Any], schema: Schema, seen_by_user: bool) -> dict[Any, Any]:
        repairs = self._repairs[schema]
        renamed = repairs.renamed
        if leaves_out := self._leaves_out:
            fields = [f for f in schema.fields if not f.is_required and leaves_out(schema, f, data)]
            keys = {field.json_key if field.json_key in data else field.name for field in fields}
            data = {key: value for key, value in data.items() if key not in keys}
        # Earlier releases stored records by field name, and people write dicts that way too.
        if renamed and not any(n in data and n not in repairs.keys for n in renamed.values()):
            data = {renamed.get(key, key): value for key, value in data.items()}
        else:
            data = data.copy()
        for key in repairs.computed:
            data.pop(key, None)
        for key, stored, replacement in repairs.defaults:
            value = data.get(key, _LEFT_OUT)
            if type(value) is type(stored) and value == stored:
                if replacement is not _LEFT_OUT:
                    data[key] = replacement
                elif not seen_by_user:
                    del data[key]
        for key, part in self._affected[schema]:
            if type(data.get(key)) in _CONTAINERS:
                data[key] = self._repaired(data[key], part, seen_by_user)
        return data

    def _choice(self, data: Any, union: Schema) -> Schema | None:
        """The member of a union that would have written `data`."""
        choices = members_for(union, type(data) is dict)
        if len(choices) == 1:
            return choices[0]
        writers = [part for part in choices if part.form == Form.RECORD and self._fits(data, part)]
        return max(writers, key=lambda part: len(self._repairs[part].keys), default=None)

    def _goes_to_another(self, repaired: Any, choice: Schema, union: Schema) -> bool:
        """Whether pydantic picks another member, which must get the data as it was sent."""
        is_class = choice.form == Form.RECORD and record_kind(choice.cls or object)
        if not is_class or not union.tries_every_member:
            return False
        if not any(may_take(part, repaired) for part in members_for(union, True) if part != choice):
            return False
        validator = _compiled(union)
        try:
            if self._json_mode:
                validate, data = validator.validate_json, user_code.call(to_json, repaired)
            else:
                validate, data = validator.validate_python, copy_of(repaired)
            taken = user_code.call(partial(validate, by_alias=True, by_name=True), data)
        except user_code.UserCodeFailed:
            return False
        return not isinstance(taken, choice.cls)

    def _fits(self, data: dict[Any, Any], record: Schema) -> bool:
        return self._repairs[record].keys <= data.keys() and all(
            data[field.json_key] in (*field.schema.literals, field.default)
            for field in record.fields
            if field.json_key and field.schema.literals
        )


_compiled = lru_cache(maxsize=4096)(Schema.compile)


def may_take(member: Schema, data: dict[Any, Any]) -> bool:
    """False if it is plain to see that a union's member refuses the data."""
    if member.shows_input_to_user_code:
        return True
    for field in member.fields:
        is_tag = field.schema.literals and field.alias == field.name and field.name in data
        if is_tag and data[field.name] not in field.schema.literals:
            return False
        is_missing = type(field.alias) is str and data.keys().isdisjoint((field.name, field.alias))
        if is_missing and field.is_required:
            return False
    return True


def copy_of(data: Any) -> Any:
    if type(data) is dict:
        return {key: copy_of(value) for key, value in data.items()}
    return type(data)(map(copy_of, data)) if type(data) in (list, tuple, set) else data
