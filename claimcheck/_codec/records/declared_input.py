"""Leave out of the input of `put(..., item_type=...)` the keys that its item type ignores."""

from __future__ import annotations

import sys
from collections.abc import Callable
from operator import is_
from typing import Any

from ..settings import CodecSettings
from ..values.columns import each
from ..values.conversions import SCALARS, is_named_tuple
from ..values.unstorable import Unstorable
from .kinds import record_kind
from .places import Place
from .schemas import Validator
from .writer import RecordWriter

_MOST_KEYS, _MOST_TRIALS = 1000, 20_000
_TOO_MANY_KEYS = (
    "has too many keys that `item_type` does not declare to find out which ones its validators"
    " read; make the validators accept their own output, or leave out `item_type`"
)
Key = tuple[Place, Any]


class DeclaredInput:
    """A validator may read any key, so the caller must check that an item still comes back."""

    def __init__(self, validator: Validator, settings: CodecSettings) -> None:
        self._root, self._settings = validator.place, settings
        self._records = set(filter(record_kind, validator.schema.classes))
        self._needed: set[Key] = set()
        """Keys that no field declares, but that a validator or an alias path reads."""
        self._left_out: dict[Key, None] = {}
        self._trials = 0

    def of(self, item: Any, data: Any = None) -> Any:
        """`data` is the item as plain data, if the caller has that."""
        return self._cut(self._root, item, data)

    def learn_keys(self, item: Any, comes_back: Callable[[Any], bool]) -> None:
        """Find which undeclared keys this item needs, and keep those from now on."""
        self._left_out = {}
        cut = self.of(item)
        if comes_back(cut):
            return
        unknown = list(self._left_out)
        self._trials += len(unknown)
        if len(unknown) > _MOST_KEYS or self._trials > _MOST_TRIALS:
            raise Unstorable(_TOO_MANY_KEYS)
        self._needed.update(unknown)
        for key in unknown:
            self._needed.remove(key)
            if not comes_back(self.of(item)):
                self._needed.add(key)

    def _cut(self, place: Place, value: Any, data: Any = None) -> Any:
        """`value` itself if it has nothing to cut, because it may be more exact than its data."""
        kind = type(value)
        if kind in SCALARS or kind in self._records or not place.has_records:
            return value
        if is_named_tuple(kind) and place.takes_record:
            data = dict(zip(value._fields, value, strict=True))
        elif kind in (dict, list, tuple):
            data = value
        elif data is None:
            data = next(each(RecordWriter(self._settings, sys.maxsize).column([value])))
        if isinstance(data, dict):
            cut = self._cut_dict(place, data)
            is_same = len(cut) == len(data) and all(map(is_, cut.values(), data.values()))
            return value if is_same else cut
        if type(data) in (list, tuple):
            members = list(map(self._cut, place.of_members(), data))
            return value if all(map(is_, members, data)) else type(data)(members)
        return value

    def _cut_dict(self, place: Place, data: dict[Any, Any]) -> dict[Any, Any]:
        _, by_key, others = place.of_dict(data)
        keeps_all = others.takers or place.allows_extras or not place.takes_record
        cut = {}
        for key, value in data.items():
            if keeps_all or key in by_key or (place, key) in self._needed:
                cut[key] = self._cut(by_key.get(key, others), value)
            elif len(self._left_out) <= _MOST_KEYS:
                self._left_out[place, key] = None
        return cut
