"""Cut the input of `put(..., item_type=...)` down to what its item type would let out."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ..settings import CodecSettings
from ..values import user_code
from ..values.columns import each
from ..values.conversions import SCALARS, is_named_tuple, row_names
from ..values.unstorable import Unstorable
from .core_schemas import Form
from .dumps import dumper
from .kinds import conversion
from .places import Place
from .schemas import Validator
from .writer import RecordWriter

_MOST_TRIALS = 2000
_TOO_MANY_KEYS = (
    "has too many keys that `item_type` does not declare to find out which ones its validators"
    " read; make the validators accept their own output, or leave out `item_type`"
)


class DeclaredInput:
    """Leaves out excluded fields and undeclared keys, and takes serialized values from the dump.

    What it gives may no longer validate to the same value, so the caller must check that.
    """

    def __init__(self, validator: Validator, settings: CodecSettings) -> None:
        self._root, self._settings = validator.place, settings
        self._classes = set(validator.schema.classes)
        mode = "json" if validator.schema.has_json_serializer else "python"
        # Only the serialized values are taken from the dump, so the others may be of any class.
        fallback = (lambda _: None) if mode == "json" else None
        self._dump = partial(dumper(validator), mode=mode, by_alias=False, fallback=fallback)
        self._read_keys: set[Any] = set()
        """Keys that no field declares, but that a validator or an alias path needs."""
        self._left_out: dict[Any, None] = {}
        self._trials = 0

    def dump(self, valid: Any) -> Any:
        try:
            return user_code.call(self._dump, valid)
        except user_code.UserCodeFailed:
            raise Unstorable("cannot be serialized as `item_type`; check its serializers") from None

    def of(self, given: Any, valid: Any) -> Any:
        self._left_out = {}
        return self._cut(self._root, given, self.dump(valid) if self._root.hides_values else None)

    def learn_keys(self, given: Any, valid: Any, comes_back: Callable[[Any], bool]) -> None:
        """Find which undeclared keys this item needs, and keep those from now on."""
        if comes_back(self.of(given, valid)):
            return
        unknown = list(self._left_out)
        self._trials += len(unknown)
        if self._trials > _MOST_TRIALS:
            raise Unstorable(_TOO_MANY_KEYS)
        self._read_keys.update(unknown)
        for key in unknown:
            self._read_keys.remove(key)
            if not comes_back(self.of(given, valid)):
                self._read_keys.add(key)

    def _cut(self, place: Place, value: Any, dump: Any) -> Any:
        """`value` itself if it has nothing to cut, because it may be more exact than its data."""
        kind = type(value)
        if place.is_serialized:
            return dump
        if kind in self._classes or not (place.hides_values or place.has_records):
            return value  # The writer stores a record as its own dump.
        data = value
        if is_named_tuple(kind) and any(taker.form == Form.RECORD for taker in place.takers):
            data = dict(zip(value._fields, value, strict=True))
        elif kind not in SCALARS and kind not in (dict, list, tuple):
            data = self._as_data(value)
        if type(data) is dict and (cut := self._cut_dict(place, data, dump)) is not None:
            is_same = len(cut) == len(data) and all(cut[key] is data[key] for key in cut)
            return value if is_same else cut
        if type(data) in (list, tuple) and (dumps := _members(place, len(data), dump)) is not None:
            members = list(map(self._cut, place.of_members(), data, dumps))
            is_same = all(one is other for one, other in zip(members, data, strict=True))
            return value if is_same else type(data)(members)
        return dump if place.hides_values else value

    def _as_data(self, value: Any) -> Any:
        """What the writer makes of another kind of object, such as a record or a database row."""
        kind = type(value)
        if row_names(kind) and not self._settings.custom(kind) and (convert := conversion(kind)):
            return convert([value])[0]  # A writer for each row would take four times as long.
        return next(each(RecordWriter(self._settings, sys.maxsize).column([value])))

    def _cut_dict(self, place: Place, data: dict[Any, Any], dump: Any) -> dict[Any, Any] | None:
        """None if the type does not say what the keys mean."""
        keys, by_key, others = place.of_dict(data)
        hides = place.hides_values
        if hides and (type(dump) is not dict or keys.hides_values):
            return None
        if others.takers:
            if (dumps := _members(place, len(data), dump and list(dump.values()))) is None:
                return None
            pairs = zip(data.items(), dumps, strict=True)
            return {k: self._cut(by_key.get(k, others), v, dumped) for (k, v), dumped in pairs}
        if not by_key:
            return None
        names, cut = place.field_names, {}
        for key, value in data.items():
            if key in by_key:
                if not hides:
                    cut[key] = self._cut(by_key[key], value, None)
                elif (name := names.get(key, key)) in dump:
                    cut[key] = self._cut(by_key[key], value, dump[name])
            elif hides:  # A validator could move the value of any other key into a hidden field.
                if place.allows_extras and key in dump:
                    cut[key] = dump[key]
            elif place.allows_extras or key in self._read_keys:
                cut[key] = value
            else:
                self._left_out[key] = None
        return cut


def _members(place: Place, count: int, dump: Any) -> Any:
    """The dump of each member of a collection. None if they are needed and cannot be matched."""
    if not place.hides_values:
        return [None] * count
    return dump if type(dump) in (list, tuple) and len(dump) == count else None
