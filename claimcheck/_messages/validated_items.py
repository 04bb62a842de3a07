"""Apply the serializers of a field's item type, as a `list` field would when its model is dumped.

`put` takes input for validation, and validates it. But the items of a field have been validated
already. A record brings its own serializers, and the codec proves that it comes back. A bare value
of a type such as `Base64Bytes` must be serialized here, or it would be decoded twice.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from .._codec.records.writer import JsonData
from .._codec.values import user_code
from .._runtime.steps import Mode
from .._writing.items import require_list
from ..errors import InvalidItem
from .field_values import row_as_dict

Prepare = Callable[[Any], Any]


def from_valid(items: Any, item_type: Any, format: str, is_checked: bool = True) -> tuple[Any, Any]:
    """The items to put, and the type that `put` has yet to validate them as.

    `is_checked` is false for a default or an assigned list, whose items may be of any type.
    """
    if item_type is None or not (dump := _dump_for(item_type, format, is_checked)):
        return items, item_type
    prepare, item_type = dump
    return _prepared(items, prepare), item_type


def from_raw(items: Any, item_type: Any, format: str, mode: Mode) -> tuple[Any, Any]:
    """As `from_valid`, for an async source, whose items have not been validated.

    If their type may hide a value, they are validated here, and so fare as a list's items do.
    """
    if item_type is None or format == "json" or not isinstance(items, AsyncIterable):
        return items, item_type
    from .._codec.records.schemas import validator_for

    validator = validator_for(item_type)
    if not (validator.schema.serializes_bare_values or validator.schema.hides_values):
        return items, item_type
    require_list(items, mode)
    valid = _prepared(items, lambda item: validator(row_as_dict(item)), item_type)
    return from_valid(valid, item_type, format)


def _dump_for(item_type: Any, format: str, is_checked: bool) -> tuple[Prepare, Any] | None:
    from .._codec.records.dumps import dumper
    from .._codec.records.schemas import validator_for
    from .._codec.records.validate_on_put import DumpsOf

    validator = validator_for(item_type)
    schema = validator.schema
    dump = partial(dumper(validator), by_alias=None, warnings=False if is_checked else "error")
    if format == "json":
        # A line is the dump of the validated item, so here any validator would run once more.
        is_needed = schema.serializes_bare_values or (is_checked and schema.validates_bare_values)
        return (partial(dump, mode="json"), None) if is_needed else None
    if not schema.serializes_bare_values:
        return None
    if schema.has_json_serializer:
        return lambda item: JsonData(dump(item, mode="json")), None
    return dump, DumpsOf(item_type)


def _prepared(items: Any, prepare: Prepare, validates_as: Any = None) -> _Prepared:
    kind = _AsyncPrepared if isinstance(items, AsyncIterable) else _Prepared
    return kind(items, prepare, validates_as)


class _Prepared:
    def __init__(self, items: Any, prepare: Prepare, validates_as: Any) -> None:
        self._items, self._prepare, self._validates_as = items, prepare, validates_as

    def __iter__(self) -> Iterator[Any]:
        return (self._one(index, item) for index, item in enumerate(self._items))

    def _one(self, index: int, item: Any) -> Any:
        try:
            return user_code.call(self._prepare, item)
        except user_code.UserCodeFailed as failure:
            raise self._refusal(index, failure.error) from None

    def _refusal(self, index: int, cause: Exception) -> Exception:
        from pydantic import ValidationError

        from .._codec.records.faults import why_invalid

        if self._validates_as is None:
            why = "cannot be serialized as the field's item type; check its type and serializer"
        elif isinstance(cause, ValidationError):
            why = why_invalid(cause, self._validates_as)
        else:
            return cause
        error = InvalidItem(f"item {index} {why}")
        error.index = index
        return error


class _AsyncPrepared(_Prepared):
    async def __aiter__(self) -> AsyncIterator[Any]:
        index = 0
        async for item in self._items:
            yield self._one(index, item)
            index += 1
