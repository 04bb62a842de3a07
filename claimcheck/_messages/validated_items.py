"""Prepare items that a field has validated for `put`, which takes input for validation.

A record brings its own serializers, and the codec proves that it comes back. But a bare value of
a type such as `Base64Bytes` has been decoded already, and must not be decoded again. So it is
first serialized, as a `list` field would do.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from .._codec.values import user_code
from ..errors import InvalidItem


def as_input(items: Any, item_type: Any, format: str) -> tuple[Any, Any]:
    """The items to put, and the type that `put` has yet to validate them as."""
    if item_type is None:
        return items, None
    from .._codec.records.dumps import dumper
    from .._codec.records.schemas import validator_for

    validator, is_json = validator_for(item_type), format == "json"
    schema = validator.schema
    # JSON Lines get the dump of the validated item, so there any validator would run once more.
    if not (schema.serializes_bare_values or (is_json and schema.validates_bare_values)):
        return items, item_type
    mode = "json" if is_json or schema.has_json_serializer else "python"
    dumped = _AsyncDumped if isinstance(items, AsyncIterable) else _Dumped
    dump = partial(dumper(validator), mode=mode, by_alias=None)
    return dumped(items, dump), None if is_json else item_type


class _Dumped:
    def __init__(self, items: Any, dump: Callable[[Any], Any]) -> None:
        self._items, self._dump = items, dump

    def __iter__(self) -> Iterator[Any]:
        return (self._one(index, item) for index, item in enumerate(self._items))

    def _one(self, index: int, item: Any) -> Any:
        try:
            return user_code.call(self._dump, item)
        except user_code.UserCodeFailed as failure:
            error = InvalidItem(f"item {index} cannot be serialized; see this error's cause")
            error.index = index
            raise error from failure.error


class _AsyncDumped(_Dumped):
    async def __aiter__(self) -> AsyncIterator[Any]:
        index = 0
        async for item in self._items:
            yield self._one(index, item)
            index += 1
