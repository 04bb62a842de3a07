"""One item to one line: the JSON that the item's own library writes."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from pydantic_core import PydanticSerializationError, SchemaSerializer, core_schema, from_json

from ..records.kinds import field_names, is_foreign_record, is_model
from ..settings import CodecSettings
from ..values import user_code
from ..values.conversions import apply, conversion, is_named_tuple, per_class
from ..values.unstorable import Unstorable, unknown
from .loading import Loader, loader_for

Dump = Callable[[Any], bytes]

# This is `pydantic_core.to_json`, except that each class decides whether its keys are aliases.
# That function always writes aliases, which the class may not read back.
_any_to_json = SchemaSerializer(core_schema.any_schema(), {"ser_json_inf_nan": "constants"}).to_json
_skim = msgspec.json.Decoder(msgspec.Raw).decode
"""Checks the syntax of JSON, except for its UTF-8, without building any value."""
_COLLECTIONS = (list, tuple, set, frozenset, deque)
# Pydantic flattens most failures into the text of one error, which may quote the data. These
# patterns pick out the parts that do not.
_TOO_DEEP = re.compile(r"Circular reference detected|serialization depth exceeded")
_REMEDIES = {
    r"Error calling function `[\w<>.]+`: \w+": "fix the serializer",
    r"Unable to serialize unknown type: <class '[\w<>.]+'>": "give it a serializer or `convert`",
    r"Encoding objects of type \S+ is unsupported": "say how to store it in `convert`",
    r"invalid utf-8 sequence|incomplete utf-8": 'encode binary data as text, or use format="exact"',
    r"'float' object cannot be interpreted as an integer": (
        "if it holds pandas' NaT, pass convert={type(pd.NaT): lambda _: None}"
    ),
    r"surrogates not allowed": 'repair the text, or use format="exact"',
}


class Dumper:
    """Writes the items of one payload. It raises whatever the item's library raises."""

    def __init__(self, settings: CodecSettings, item_type: Any) -> None:
        self._converts = bool(settings.convert)
        self._convert_for = per_class(settings.custom)
        self._item_type = item_type
        self._loader = None if item_type is None else loader_for(item_type)
        self._library_dump_for = per_class(self._choose_library_dump)
        self._fault: BaseException | None = None

    def dump_for(self, kind: type) -> Dump:
        """The function that writes items of this class."""
        if self._loader is not None and self.validates(kind):
            return partial(self._dump_validated, self._loader)
        return self._own_dump_for(kind)

    def validates(self, kind: type) -> bool:
        """A record of the item type itself has been validated by its class already."""
        is_own_record = kind is self._item_type and field_names(kind) is not None
        return self._loader is not None and not is_own_record

    def line_as_given(self, item: Any) -> bytes | None:
        """The line of an item that validation has read, without regard to the item type.

        None if it has no such line, as with an ORM's object, or with a generator that is used up.
        """
        try:
            return None if _holds_iterator(item) else self.call(self._dump_own, item)
        except Exception as error:
            user_code.require_recurring(error, lambda: self.call(self._dump_own, item))
            return None

    def call(self, dump: Dump, item: Any) -> bytes:
        """`dump(item)`, with errors as `unwrapped` gives them."""
        try:
            return dump(item)
        except PydanticSerializationError as error:
            cause = self.unwrapped(error)
        raise cause

    def unwrapped(self, error: Exception) -> BaseException:
        """Pydantic passes on only the text of what our fallback raised. This gives the error."""
        fault, self._fault = self._fault, None
        return fault if fault and isinstance(error, PydanticSerializationError) else error

    def _dump_own(self, item: Any) -> bytes:
        return self._own_dump_for(type(item))(item)

    def _own_dump_for(self, kind: type) -> Dump:
        if self._converts and (self._convert_for(kind) or field_names(kind) is None):
            return self._dump_converted
        return self._library_dump_for(kind)

    def _choose_library_dump(self, kind: Any) -> Dump:
        # A record's class could not read back what we made of a type that it cannot write. So
        # inside a model or a Struct, only the caller's `convert` stands in for the library.
        fallback = partial(self._fall_back, self._by_convert) if self._converts else None
        if issubclass(kind, msgspec.Struct):
            return partial(_checked_line, msgspec.json.Encoder(enc_hook=fallback).encode, _skim)
        if not is_model(kind):
            return partial(_any_to_json, fallback=partial(self._fall_back, self._as_plain))
        from pydantic import BaseModel

        if kind.model_dump_json is not BaseModel.model_dump_json:
            return partial(_checked_line, lambda model: model.model_dump_json().encode(), from_json)
        # `model_dump_json` calls this too, and then decodes the bytes.
        dump: Callable[..., bytes] = kind.__pydantic_serializer__.to_json
        return partial(dump, fallback=fallback) if fallback else dump

    def _dump_converted(self, item: Any) -> bytes:
        converted = self._converted(item)
        return self._library_dump_for(type(converted))(converted)

    def _converted(self, value: Any) -> Any:
        """Apply `convert` to a value, or else to those in its containers. Records stay whole."""
        if self._convert_for(type(value)):
            return self._by_convert(value)
        if isinstance(value, dict):
            return {self._converted_key(k): self._converted(v) for k, v in value.items()}
        if isinstance(value, _COLLECTIONS):
            return [self._converted(member) for member in value]
        return value

    def _converted_key(self, key: Any) -> Any:
        return self._by_convert(key) if self._convert_for(type(key)) else key

    def _by_convert(self, value: Any) -> Any:
        if function := self._convert_for(type(value)):
            return apply(function, [value])[0]
        raise unknown(type(value))

    def _fall_back(self, function: Callable[[Any], Any], value: Any) -> Any:
        try:
            return function(value)
        except BaseException as fault:
            self._fault = fault
            raise

    def _as_plain(self, value: Any) -> Any:
        """What to write for a value that pydantic does not know, such as a database's row."""
        kind = type(value)
        if self._convert_for(kind):
            return self._by_convert(value)
        if isinstance(value, msgspec.Struct):
            return msgspec.json.decode(self._dump_own(value))
        if is_foreign_record(kind):
            plain = {name: getattr(value, name) for name in field_names(kind) or ()}
        else:
            [plain] = (conversion(kind) or list)([value])
        return self._converted(plain) if self._converts else plain

    def _dump_validated(self, loader: Loader, item: Any) -> bytes:
        try:
            valid = loader.from_python(item)
        except loader.error as error:
            valid = self._read_own_json(loader, item, error)
        # Only the item type's schema has the serializers of a named tuple's fields.
        is_own_class = type(valid) is self._item_type and not is_named_tuple(type(valid))
        is_own = is_own_class or self._convert_for(type(valid))
        if is_own or loader.serializer is None:
            return self._dump_own(valid)
        # As `TypeAdapter.dump_json` does, this leaves out what the item type does not declare.
        fallback = partial(self._fall_back, self._as_plain)
        line: bytes = loader.serializer.to_json(valid, fallback=fallback)
        return line

    def _read_own_json(self, loader: Loader, item: Any, error: Exception) -> Any:
        """Validation takes no database row, nor a model of another class. It takes their JSON."""
        if line := self.line_as_given(item):
            try:
                return loader.from_json(line)
            except loader.error as later:
                error = error if type(item) is dict else later
        raise Unstorable(loader.why_invalid(error))


def why_refused(error: Exception) -> str | None:
    """Why an item raised `error`, as text to follow "item 3". None if it is nested too deep."""
    if isinstance(error, Unstorable):
        return str(error)
    if isinstance(error, RecursionError) or _TOO_DEEP.search(str(error)):
        return None
    for pattern, remedy in _REMEDIES.items():
        if cause := re.search(pattern, str(error)):
            return f"cannot be written as JSON ({cause[0]}); {remedy}"
    return f"cannot be written as JSON ({type(error).__name__}); see this error's cause"


def _holds_iterator(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_iterator, value.values()))
    if isinstance(value, _COLLECTIONS):
        return any(map(_holds_iterator, value))
    return isinstance(value, Iterator)


def _checked_line(dump: Dump, parse: Callable[[bytes], Any], item: Any) -> bytes:
    """For JSON that the user's code may have written, such as a `msgspec.Raw`, with any indent."""
    text = dump(item)
    try:
        parse(text)
        text.decode()
    except (ValueError, msgspec.DecodeError):
        raise Unstorable(
            "writes text that is no valid JSON; check its `msgspec.Raw` or `model_dump_json`"
        ) from None
    return text.replace(b"\n", b"")  # In valid JSON, a line feed is never part of a value.
