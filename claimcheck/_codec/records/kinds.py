"""The kinds of record: pydantic models, dataclasses, attrs classes and msgspec's Structs.

A record is an object with named fields. To support another library's records, add a subclass of
`RecordKind` here and list it in `_KINDS`. The rest of the codec asks these classes.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Any

import msgspec

from ..values import conversions
from ..values.columns import transposed
from ..values.conversions import Conversion, per_class
from ..values.unstorable import unknown

Fields = dict[str, Sequence[Any]]
"""For each name, the values that some records have under it. A missing value is `...`."""
UTF8 = "utf8"


class RecordKind:
    """What the codec needs to know about one record class."""

    is_foreign = True
    """Whether pydantic does not know the class, so that `foreign.py` has to build its instances."""
    tag: tuple[str, Any] | None = None
    """A key and a value that the class's JSON has besides the fields."""
    is_positional = False
    """Whether its JSON is an array."""
    is_closed = False
    """Whether it refuses unknown keys."""
    absent: Any = None
    """The value, other than None, with which a field is left out of the JSON."""
    as_json: Callable[[Any], Any] | None = None
    """For a foreign class whose library writes JSON: give a record's JSON as plain data."""
    bytes_encoding: str | None = None
    """How its JSON writes bytes. None if the record around it decides that."""
    encodes_all_bytes = False
    """Whether that also holds for the records inside it, whatever their classes say."""
    assign: Callable[[Any, str, Any], None] = staticmethod(object.__setattr__)
    """Set a field, even of a frozen record."""

    def __init__(self, cls: Any, names: Sequence[str]) -> None:
        self.cls = cls
        self.names = self.keys = tuple(names)
        """The fields' names, and for a foreign class the keys that they have in its JSON."""

    @classmethod
    def of(cls, candidate: Any) -> RecordKind | None:
        """Describe `candidate` if it is a class of this kind."""
        raise NotImplementedError

    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.cls, include_extras=True)

    def parameter(self, name: str) -> str:
        """The constructor's name for a field."""
        return name

    def blank(self, record: Any) -> Any:
        """A new instance whose fields can be assigned, made without running the user's code."""
        return self._new(self.cls)

    @cached_property
    def _new(self) -> Callable[[type], Any]:
        return next(filter(inspect.isbuiltin, (base.__new__ for base in self.cls.__mro__)))

    def fields(self, records: Sequence[Any]) -> Fields:
        if len(self.names) > 1:
            try:
                columns = transposed(self._rows(records), len(self.names))
                return dict(zip(self.names, columns, strict=True))
            except (KeyError, AttributeError):
                pass
        return {name: [getattr(record, name, ...) for record in records] for name in self.names}

    def _rows(self, records: Sequence[Any]) -> Any:
        return map(attrgetter(*self.names), records)

    def extras(self, records: Sequence[Any]) -> Fields:
        """What the records hold besides their fields. Cached properties do not count."""
        if not self.cls.__dictoffset__:
            return {}
        dicts: list[Any] = list(map(vars, records))
        return {
            name: list(map(dict.get, dicts, repeat(name), repeat(...)))
            for name in set(chain.from_iterable(dicts)).difference(self.names)
            if not name.startswith("__")
            and not isinstance(inspect.getattr_static(self.cls, name, None), cached_property)
        }

    def state(self, records: Sequence[Any]) -> Fields:
        """Everything that must come back for the records to be the same."""
        return self.fields(records) | self.extras(records)


def bytes_encoding_in(config: Mapping[str, Any]) -> str:
    """What pydantic calls base64 has the alphabet for URLs."""
    encoding: str = config.get("ser_json_bytes", UTF8)
    return "base64url" if encoding == "base64" else encoding


class _KnownToPydantic(RecordKind):
    is_foreign = False

    def __init__(self, cls: Any, names: Sequence[str], config: Mapping[str, Any] | None) -> None:
        super().__init__(cls, names)
        if config is not None:
            self.bytes_encoding = bytes_encoding_in(config)


class _Model(_KnownToPydantic):
    """Like pydantic's `==`, this ignores instance attributes, which some SDKs attach."""

    @classmethod
    def of(cls, candidate: Any) -> RecordKind | None:
        if not is_model(candidate):
            return None
        return cls(candidate, candidate.model_fields, candidate.model_config)

    def _rows(self, records: Sequence[Any]) -> Any:
        # A model's attributes are slower to get than the entries of its dict.
        return map(itemgetter(*self.names), map(attrgetter("__dict__"), records))

    def extras(self, records: Sequence[Any]) -> Fields:
        return self._dicts_in("__pydantic_extra__", records)

    def state(self, records: Sequence[Any]) -> Fields:
        return super().state(records) | self._dicts_in("__pydantic_private__", records)

    @staticmethod
    def _dicts_in(attribute: str, records: Sequence[Any]) -> Fields:
        if not any(map(attrgetter(attribute), records)):
            return {}
        return {attribute: [getattr(record, attribute) or ... for record in records]}


class _Dataclass(_KnownToPydantic):
    @classmethod
    def of(cls, candidate: Any) -> RecordKind | None:
        if not dataclasses.is_dataclass(candidate):
            return None
        names = [field.name for field in dataclasses.fields(candidate)]
        return cls(candidate, names, getattr(candidate, "__pydantic_config__", None))


class _Attrs(RecordKind):
    @classmethod
    def of(cls, candidate: Any) -> RecordKind | None:
        fields = getattr(candidate, "__attrs_attrs__", None)
        return None if fields is None else cls(candidate, [field.name for field in fields])

    def hints(self) -> dict[str, Any]:
        given = {field.name: field.type for field in self.cls.__attrs_attrs__ if field.type}
        return given | super().hints()

    def parameter(self, name: str) -> str:
        return getattr(self.cls.__attrs_attrs__[self.names.index(name)], "alias", name)


class Struct(RecordKind):
    absent = msgspec.UNSET
    bytes_encoding, encodes_all_bytes = "base64", True
    assign = staticmethod(msgspec.structs.force_setattr)

    def __init__(self, cls: Any) -> None:
        super().__init__(cls, cls.__struct_fields__)
        config = cls.__struct_config__
        self.keys = cls.__struct_encode_fields__
        self.tag = None if config.tag is None else (config.tag_field, config.tag)
        self.is_positional = config.array_like
        self.is_closed = config.forbid_unknown_fields
        self.as_json = lambda record: msgspec.json.decode(msgspec.json.encode(record))

    @classmethod
    def of(cls, candidate: Any) -> RecordKind | None:
        return cls(candidate) if issubclass(candidate, msgspec.Struct) else None

    def blank(self, record: Any) -> Any:
        return copy.copy(record)

    def _rows(self, records: Sequence[Any]) -> Any:
        return map(msgspec.structs.astuple, records)


_KINDS = (_Model, _Dataclass, _Attrs, Struct)


@per_class
def record_kind(cls: type) -> RecordKind | None:
    """None if `cls` is no record class."""
    return next(filter(None, (kind.of(cls) for kind in _KINDS)), None)


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")  # Without that import, there are no models.
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def is_foreign_record(cls: Any) -> bool:
    kind = record_kind(cls) if isinstance(cls, type) else None
    return kind is not None and kind.is_foreign


def field_names(cls: type) -> tuple[str, ...] | None:
    """None if `cls` is no record class."""
    kind = record_kind(cls)
    return None if kind is None else kind.names


def origin_of(cls: type) -> Any:
    """A generic model is the same class whatever its parameters are."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


@per_class
def conversion(cls: Any, in_record: bool = False) -> Conversion | None:
    """Extend the table of conversions to records, which are written as they are."""
    names = field_names(cls)
    if names is None or issubclass(cls, Enum):
        return conversions.conversion(cls, in_record)
    if not (is_model(cls) and hasattr(cls, "_sa_class_manager")):
        return None

    # A row of SQLModel is converted, because it holds its session's state, and because only
    # `getattr` loads a field that a commit has expired.
    def as_dicts(rows: Sequence[Any]) -> list[Any]:
        if any(f.exclude or getattr(f, "exclude_if", None) for f in cls.model_fields.values()):
            raise unknown(cls)
        return [{name: getattr(row, name) for name in names} for row in rows]

    return as_dicts
