"""Copy an item as a generator yields it, since the generator may go on to change it.

Only what can change is copied. The same pass adds up sizes, so that a run ends at once when
items grow.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import length_hint
from typing import Any

import msgspec

from .records import field_names, is_model, is_named_tuple
from .settings import CodecSettings
from .unstorable import PastLimit
from .values import SCALARS, Converted, apply, conversion, is_immutable

_set = object.__setattr__
Copier = Callable[[Any], Any]


class Snapshots(dict[type, Copier]):
    """`snapshots[type(value)](value)` is the copy. Raises for a value that it cannot copy."""

    def __init__(self, settings: CodecSettings, outside: Snapshots | None = None) -> None:
        super().__init__({str: self._sized, bytes: self._sized})
        self.size: list[int] = outside.size if outside is not None else [0]
        """Its one member is a rough count of the bytes copied, which the user may reset."""
        self.small = set(SCALARS - {str, bytes})
        """Types that need neither copying nor measuring."""
        self._settings = settings
        self._most = settings.limits.max_item_bytes + settings.limits.max_batch_bytes
        # A record is validated again, so what it holds must keep its type.
        self._inside = self if outside is not None else Snapshots(settings, self)

    def __missing__(self, kind: type) -> Copier:
        copier = self._copier(kind)
        if self._inside is not self and (custom := self._settings.custom(kind)):
            copier = copier if is_immutable(kind) else partial(self._custom, custom)
        self[kind] = copier
        return copier

    def _copier(self, kind: type) -> Copier:
        if kind is dict:
            return self._dict
        if kind is list:
            return self._list
        if kind is tuple or is_named_tuple(kind):
            return lambda value: tuple.__new__(kind, self._list(value))
        if kind is set or kind is frozenset:
            return lambda value: self._sized(value).copy()
        if is_immutable(kind):
            if not issubclass(kind, str | bytes):
                self.small.add(kind)
            return self._sized
        if (table := conversion(kind)) is None:
            return self._model if is_model(kind) else self._record
        if self._inside is self:
            return self._anything
        return lambda value: self.of(table([value])[0])

    def of(self, value: Any) -> Any:
        return self[type(value)](value)

    def _custom(self, function: Copier, value: Any) -> Converted:
        [value] = apply(function, [value])
        return Converted(self._copier(type(value))(value))

    def _sized(self, value: Any) -> Any:
        self.size[0] += length_hint(value)
        return value

    def _anything(self, value: Any) -> Any:
        self._sized(value)
        with suppress(Exception):  # what cannot be copied is all but sure to be refused
            return copy.deepcopy(value)
        return value

    def _dict(self, value: dict[Any, Any]) -> dict[Any, Any]:
        result, small, size = value.copy(), self.small, len(value)
        for key, member in value.items():
            kind = type(member)
            if kind is str:
                size += len(member)
            elif kind not in small:
                result[key] = self[kind](member)
                self._require_room()
        self.size[0] += size
        return result

    def _list(self, value: Any) -> list[Any]:
        result, small, size = list(value), self.small, len(value)
        for position, member in enumerate(result):
            kind = type(member)
            if kind is str:
                size += len(member)
            elif kind not in small:
                result[position] = self[kind](member)
                self._require_room()
        self.size[0] += size
        return result

    def _require_room(self) -> None:
        if self.size[0] > self._most:
            raise PastLimit("max_item_bytes")

    def _model(self, model: Any) -> Any:
        result, inside = object.__new__(type(model)), self._inside._dict
        _set(result, "__dict__", inside(model.__dict__))
        _set(result, "__pydantic_fields_set__", model.__pydantic_fields_set__.copy())
        extra, private = model.__pydantic_extra__, model.__pydantic_private__
        if not model.__pydantic_root_model__:
            _set(result, "__pydantic_extra__", extra and inside(extra))
            _set(result, "__pydantic_private__", private and inside(private))
        elif private:
            _set(result, "__pydantic_private__", inside(private))
        return result

    def _record(self, record: Any) -> Any:
        kind, inside = type(record), self._inside
        if isinstance(record, msgspec.Struct):
            result, assign = copy.copy(record), msgspec.structs.force_setattr
        else:
            result, assign = object.__new__(kind), _set
        state = getattr(record, "__dict__", {})
        if state:
            result.__dict__.update(inside._dict(state))
        for name in field_names(kind) or ():
            if name not in state and hasattr(record, name):
                assign(result, name, inside.of(getattr(record, name)))
        return result
