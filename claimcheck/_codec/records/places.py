"""Follow plain data down an item type, to find which schemas would validate each scalar."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import chain, repeat
from typing import Any

from ..values.columns import BYTES, LIST, MIXED, RECORD, ROWS, Column
from .core_schemas import Field, Form, Schema
from .kinds import RecordKind, record_kind
from .own_json import may_take

Change = Callable[[Any, "Place"], Any]
_SEQUENCES = (list, tuple, set, frozenset, deque)
_VISITED = {bytes, Decimal, dict, *_SEQUENCES}


class Place:
    """A place in an item. Under a union, several schemas may get the value that stands there.

    `fields_of` gives the schema of the fields of a record that pydantic does not know.
    """

    def __init__(self, schemas: tuple[Schema, ...], fields_of: Callable[[type], Schema]) -> None:
        self._schemas, self._fields_of = schemas, fields_of

    @cached_property
    def takers(self) -> list[Schema]:
        """The schemas without the unions and validators around them."""
        found, waiting = [], list(self._schemas)
        while waiting:
            schema = waiting.pop()
            is_wrapper = schema.form in (Form.UNION, Form.OPTIONAL, Form.OTHER) and schema.parts
            if is_wrapper and not schema.decodes_text:
                waiting += schema.parts
            elif schema not in found:
                found.append(schema)
        return found

    @cached_property
    def takes_record(self) -> bool:
        return any(holder.form == Form.RECORD for holder in self._holders)

    @cached_property
    def has_records(self) -> bool:
        """False if no record can stand here or further in."""
        schemas = (inner for schema in self._schemas for inner in schema.reachable())
        return any(
            schema.form == Form.RECORD
            or schema.built_class
            or schema.key_and_value
            or schema.tuple_fields
            for schema in schemas
        )

    @cached_property
    def allows_extras(self) -> bool:
        return any(h.form == Form.RECORD and h.extras == "allow" for h in self._holders)

    @cached_property
    def classes(self) -> set[Any]:
        """The classes that are asked for here. A schema that takes anything counts as `object`."""
        return {cls for taker in self.takers for cls in taker.scalar_classes}

    def changed(self, data: Any, change: Change) -> Any:
        """`data` with `change(value, place)` for each bytes or Decimal, in order."""
        kind = type(data)
        if kind is dict:
            keys, by_key, others = self.of_dict(data)
            return {
                key if type(key) is str else keys.changed(key, change): (
                    by_key.get(key, others).changed(value, change)
                    if type(value) in _VISITED
                    else value
                )
                for key, value in data.items()
            }
        if kind in _SEQUENCES:
            if _VISITED.isdisjoint(map(type, data)):
                return data
            members = [
                place.changed(value, change) if type(value) in _VISITED else value
                for place, value in zip(self.of_members(), data, strict=False)
            ]
            return deque(members, data.maxlen) if kind is deque else kind(members)
        return change(data, self) if kind in _VISITED else data

    def takes_all_bytes(self, column: Column) -> bool:
        """True if the columns show that all bytes go where bytes are asked for.

        This saves going through each item, which would take longer than validating it.
        """
        if column.tag == BYTES:
            return bytes in self.classes
        if column.tag == MIXED:
            places = [self] * len(column.children)
        elif column.tag == LIST and len(self._of_sequence) == 1:
            places = self._of_sequence
        elif column.tag == RECORD and len(self.takers) == 1:
            _, by_key, others = self._of_any_dict
            places = [by_key.get(key, others) for key in column.data]
        else:
            return not any(inner.tag in (BYTES, ROWS) for inner in column.tree())
        return all(map(Place.takes_all_bytes, places, column.children))

    @cached_property
    def _holders(self) -> tuple[Schema, ...]:
        return tuple(self._fields_of(t.built_class) if t.built_class else t for t in self.takers)

    @cached_property
    def _of_any_dict(self) -> tuple[Place, dict[Any, Place], Place]:
        return _inside_dict(self._holders, self._fields_of)

    def of_dict(self, data: dict[Any, Any]) -> tuple[Place, dict[Any, Place], Place]:
        """See `_inside_dict`."""
        if len(self.takers) == 1:
            return self._of_any_dict
        holders = (
            holder
            for taker, holder in zip(self.takers, self._holders, strict=True)
            if _has_tag_of(_foreign_kind(taker), data) and may_take(holder, data)
        )
        return _inside_dict(tuple(holders), self._fields_of)

    def of_members(self) -> Iterator[Place]:
        """The place of each member of a sequence, without end."""
        return chain(self._of_sequence, repeat(self._of_sequence[-1]))

    @cached_property
    def _of_sequence(self) -> list[Place]:
        """The places of the members. The last one stands for any further members."""
        rows: list[list[Schema | None]] = []
        for taker, holder in zip(self.takers, self._holders, strict=True):
            if (kind := _foreign_kind(taker)) and kind.is_positional:
                rows.append([None, *holder.parts, None] if kind.tag else [*holder.parts, None])
            elif holder.form in (Form.COLLECTION, Form.TUPLE) and holder.parts:
                rows.append([*holder.parts])
            elif holder.tuple_fields:
                rows.append([*holder.tuple_fields.values(), None])
            elif holder.form == Form.ANY:
                rows.append([holder])
        width = max(map(len, rows), default=1)
        columns = ([row[min(at, len(row) - 1)] for row in rows] for at in range(width))
        return [place_of(tuple(filter(None, parts)), self._fields_of) for parts in columns]


place_of = lru_cache(maxsize=4096)(Place)
NOWHERE = Place((), lambda cls: Schema({"type": "any"}))
"""For going through data without an item type."""


@lru_cache(maxsize=4096)
def _inside_dict(
    holders: tuple[Schema, ...], fields_of: Callable[[type], Schema]
) -> tuple[Place, dict[Any, Place], Place]:
    """The place of a dict's keys, the places of the values under known keys, and of the others."""
    anything = [holder for holder in holders if holder.form == Form.ANY]
    mappings = [holder.key_and_value for holder in holders if holder.key_and_value]
    keys, values = ((*anything, *(parts[n] for parts in mappings)) for n in (0, 1))
    by_key: dict[Any, tuple[Schema, ...]] = {}
    for holder in holders:
        fields = [(key, field.schema) for field in holder.fields for key in _keys_of(field)]
        for key, schema in (*fields, *holder.tuple_fields.items()):
            by_key[key] = (*by_key.get(key, values), schema)
    places = {key: place_of(schemas, fields_of) for key, schemas in by_key.items()}
    return place_of(keys, fields_of), places, place_of(values, fields_of)


def _keys_of(field: Field) -> set[Any]:
    """An alias is a str, or a path, or a list of paths. A path of one step is a key."""
    alias = [field.alias] if isinstance(field.alias, str) else field.alias
    paths = alias if isinstance(alias[0], list) else [alias]
    return {field.name, field.json_key, *(path[0] for path in paths if len(path) == 1)} - {None}


def _foreign_kind(schema: Schema) -> RecordKind | None:
    return record_kind(schema.built_class) if schema.built_class else None


def _has_tag_of(kind: RecordKind | None, data: dict[Any, Any]) -> bool:
    return not (kind and kind.tag) or bool(data.get(*kind.tag) == kind.tag[1])
