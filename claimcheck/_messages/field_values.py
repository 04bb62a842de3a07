"""What a `Payload` field holds when it holds no ticket: a list, or a source that `dumps` reads."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, TypeVar

from .._codec.records.snapshots import Snapshots
from .._codec.settings import CodecSettings
from .._codec.values.conversions import is_named_tuple, row_names
from .._codec.values.unstorable import PastLimit, Unstorable
from .._format.ticket import DEFAULT_LIMITS
from .._reading.items import Chunk, Contents, Place, Reading
from .._reading.payload import Payload
from .._runtime.steps import Steps, Stream
from .._writing.sources import SourceGuard
from ..errors import InvalidItem, TooLarge

T = TypeVar("T")
MOST_ITERATOR_ITEMS = 100_000


class InMemory(Contents):
    """Items that were given as a list, or that came as a plain JSON array."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def places(self) -> Steps[list[Place]]:
        yield from ()
        return [Place(0, 0, len(self.items))] if self.items else []

    def runs(self, wanted: Sequence[Place], reading: Reading) -> Stream[Chunk]:
        for place in wanted:
            yield from self._typed([self.items[reading.start :]], place, place, reading)


@Sequence.register
class ListPayload(Payload[T]):
    """Items that pydantic has validated. It compares and indexes like the list of them."""

    _contents: InMemory

    @classmethod
    def of(cls, items: list[T]) -> ListPayload[T]:
        return cls(InMemory(items), None)

    def __eq__(self, other: object) -> bool:
        items = other._contents.items if isinstance(other, ListPayload) else other
        return self._contents.items == items

    def __getstate__(self) -> dict[str, Any]:
        """It pickles whenever its list does. The field's annotation might hold a lambda."""
        return {**vars(self), "_provenance": None}

    def __getitem__(self, index: Any) -> Any:
        return self._contents.items[index]

    def __repr__(self) -> str:
        return f"<Payload of {len(self):,} items>"


class Deferred(Contents):
    """A table or an async iterable, neither of which can be read while a model is built."""

    def __init__(self, source: Any) -> None:
        self._sources = [source]

    def take(self) -> Any:
        """The source. A frame can be taken any number of times, and a stream only once."""
        if not self._sources:
            raise InvalidItem(
                "the field's stream can be read only once, and has been; make a new one for each"
                " field and each call, or pass a list"
            )
        return self._sources[0] if isinstance(self._sources[0], Sized) else self._sources.pop()

    def places(self) -> Steps[list[Place]]:
        raise TypeError("only dumps() reads a field's table, and adumps() an async iterable")

    def runs(self, wanted: Sequence[Place], reading: Reading) -> Stream[Chunk]:
        raise AssertionError("`places` has refused the reading")


class DeferredPayload(Payload[T]):
    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "<Payload of a table or stream that dumps will read>"


def is_deferred(value: Any) -> bool:
    """Whether only `put` can read this. A frame would iterate as the names of its columns."""
    if isinstance(value, AsyncIterable) and not isinstance(value, Iterable):
        return True
    if isinstance(value, Iterable) and not isinstance(value, Sized):
        return hasattr(type(value), "__arrow_c_stream__")  # a cursor may have `columns` too
    return hasattr(type(value), "collect_batches") or hasattr(value, "columns")


def is_iterator(value: Any) -> bool:
    """Whether this gives its items as it goes, like a generator or a cursor."""
    return isinstance(value, Iterator) or (
        isinstance(value, Iterable) and not isinstance(value, Sized)
    )


def read_iterator(source: Any, validate_list: Callable[[Any], list[Any]]) -> list[Any]:
    """The validated items of an iterator, each as it was when the iterator gave it."""
    snapshots = Snapshots(CodecSettings(DEFAULT_LIMITS, {}, True)).inside
    guard = SourceGuard(source)
    copies: list[Any] = []
    valid: list[Any] = []
    # The loop is ours, because pydantic would read one item ahead, and would turn the source's
    # own errors, even an outage or Ctrl-C, into a `ValidationError`.
    with guard as items:
        for item in items:
            if len(valid) == MOST_ITERATOR_ITEMS:
                raise _too_many_items()
            copies.append(_copy_of(item, snapshots))
            try:
                valid += validate_list(copies[-1:])
            except ValueError:
                copies[-1] = row_as_dict(copies[-1])
                valid.append(_validate_last(copies, validate_list))
        guard.finish(len(valid))
    return valid


def _validate_last(items: list[Any], validate_list: Callable[[Any], list[Any]]) -> Any:
    try:
        return validate_list(items[-1:])[0]
    except ValueError:
        validate_list(items)  # raises the same error, with the item's true position
        raise


def row_as_dict(item: Any) -> Any:
    """A cursor's row may stand for a model, as it may in `put`, though pydantic refuses one."""
    if is_named_tuple(type(item)):
        return item._asdict()
    names_of = row_names(type(item))
    return dict(zip(names_of(item), item, strict=True)) if names_of else item


def _copy_of(item: Any, snapshots: Snapshots) -> Any:
    """A generator may go on to change the object that it has yielded."""
    snapshots.size[0] = 0
    try:
        return snapshots.of(item)
    except (Unstorable, PastLimit, RecursionError):
        # An ORM's object, say. Validation turns it into data before the next item is read.
        return item


def _too_many_items() -> TooLarge:
    return TooLarge(
        f"a Payload field holds an iterator's items in memory, and takes {MOST_ITERATOR_ITEMS:,} at"
        " most; to stream more, give the field"
        " cc.open(cc.put(rows, item_type=Line, idempotency_key=key), Line), or else pass a list"
    )


def payloads_in(model: object) -> list[Payload[Any]]:
    """The payloads in a model's fields, at any depth, in order. Reads none of them.

    A message is unfinished if any of these is.
    """
    value: Any = model
    members: Iterable[Any] = ()
    if isinstance(value, Payload):
        return [value]
    if isinstance(value, list | tuple | set | frozenset | deque):
        members = value
    elif isinstance(value, Mapping):
        members = value.values()
    elif hasattr(value, "__pydantic_fields_set__"):
        members = [*vars(value).values(), value.__pydantic_extra__]
    elif dataclasses.is_dataclass(type(value)):
        members = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    containers = (member for member in members if not isinstance(member, str | int | float))
    return [payload for container in containers for payload in payloads_in(container)]
