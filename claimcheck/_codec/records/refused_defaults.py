"""Read a default that the class's own validators refuse.

Pydantic does not validate a default, so `note: str = None` works whatever the field's validator
says of None. The default is stored like any other value, because another class may need it.
`own_json.py` knows in advance which plain defaults are invalid. Where the user's code decides
that, or writes the default in another form, it shows only when an item fails.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from ..values import user_code
from ..values.runs import StoredRun
from .core_schemas import Field, Schema
from .kinds import is_model
from .own_json import OwnJson
from .schemas import faults_of, without_frames
from .unset import unset_alignment


class RefusedDefaults:
    """Validates items of one run, in order, without the defaults that made them fail.

    A value is left out only if the class writes just that for its default, so nothing is lost.
    For a model, the producer must also not have set the field, so no check on input is skipped.
    """

    def __init__(self, run: StoredRun, schema: Schema) -> None:
        self._run, self._schema = run, schema
        self._alignment = unset_alignment(run.column) if run.column else None
        self._suspects = _Suspects()
        self._own_json = OwnJson(schema, leaves_out=self._suspects.is_refused_default)
        self._optional = _optional_keys(schema)
        self._position = -1

    def validate(self, position: int, validate: Callable[[Any], Any], error: Exception) -> Any:
        """Try an item again that failed with `error`. Give up when no more can be left out."""
        suspects = self._suspects
        suspects.at_fault, before = set(), 0
        while True:  # One error need not list every fault.
            if isinstance(error, ValidationError):
                suspects.at_fault.update(
                    step for fault in faults_of(error) for step in fault["loc"]
                )
            else:  # A validator that crashes does not say which field it was given.
                suspects.at_fault |= _optional_keys(self._schema, only_with_validators=True)
            if suspects.at_fault.isdisjoint(self._optional):
                raise user_code.UserCodeFailed(error)
            suspects.left_out = 0
            data = self._own_json.repair(self._item(position))
            if suspects.left_out <= before:
                raise user_code.UserCodeFailed(error)
            before = suspects.left_out
            try:
                return user_code.call(validate, data)
            except user_code.UserCodeFailed as failure:
                error = failure.error
                if isinstance(error, ValidationError):
                    error = without_frames(error)

    def _item(self, position: int) -> Any:
        item = self._run.item(position)
        if self._alignment and position > self._position:
            deque(self._alignment.pairs([None] * (position - self._position - 1)), 0)
            self._position, self._suspects.unset = position, {}
            for column, place, dicts in self._alignment.pairs([item]):
                if column.unset:
                    patterns, choices = column.unset
                    for data, choice in zip(dicts, choices[place], strict=True):
                        self._suspects.unset[id(data)] = patterns[choice]
        return item


class _Suspects:
    """Picks the defaults to leave out of one item."""

    def __init__(self) -> None:
        self.unset: dict[int, list[str]] = {}
        """The names of the unset fields, by the id of each dict in the item."""
        self.at_fault: set[Any] = set()
        self.left_out = 0

    def is_refused_default(self, record: Schema, field: Field, data: dict[Any, Any]) -> bool:
        key = field.json_key if field.json_key in data else field.name
        if key not in data or self.at_fault.isdisjoint((key, field.name)):
            return False
        if is_model(record.cls or object):
            if field.name not in self.unset.get(id(data), ()):
                return False
        elif not dataclasses.is_dataclass(record.cls) or field.schema.sees_other_fields:
            return False
        is_default = _text_of(lambda: data[key]) in _written_defaults(record, field.name)
        self.left_out += is_default
        return is_default


@lru_cache(maxsize=256)
def _optional_keys(root: Schema, only_with_validators: bool = False) -> set[str | None]:
    fields = [f for schema in root.reachable() for f in schema.fields if not f.is_required]
    if only_with_validators:
        fields = [field for field in fields if field.schema.has_user_functions]
    return {key for field in fields for key in (field.name, field.json_key)}


@lru_cache(maxsize=4096)
def _written_defaults(record: Schema, name: str) -> set[bytes]:
    """The JSON text of a field's default, as it stands and as each mode of dumping writes it."""

    def dump(mode: str) -> Any:
        options = {"include": {name}, "mode": mode, "by_alias": False, "warnings": False}
        return record.serializer().to_python(_with_defaults(record.cls), **options)[name]

    [default] = (field.default for field in record.fields if field.name == name)
    dumped = (_text_of(partial(dump, mode)) for mode in ("python", "json"))
    return set(filter(None, (_text_of(lambda: default), *dumped)))


def _with_defaults(cls: Any) -> Any:
    """An instance for the class's serializers to be called on. It has only the defaults."""
    if is_model(cls):
        return cls.model_construct()
    record = object.__new__(cls)
    for field in dataclasses.fields(cls):
        factory = field.default_factory
        object.__setattr__(record, field.name, factory() if callable(factory) else field.default)
    return record


def _text_of(value: Callable[[], Any]) -> bytes | None:
    with suppress(user_code.UserCodeFailed):
        return bytes(user_code.call(lambda: to_json(value())))
    return None
