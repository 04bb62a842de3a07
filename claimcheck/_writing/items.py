"""Where a writer gets its batches: sync items, async items, or one large body."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from .._codec import records
from .._format.batching import Batch, Batcher
from .._runtime.steps import Steps
from .._transfer.context import Context
from ..errors import InvalidItem
from .idempotency import Claim

Prepare = Callable[[Any, int], Any]
"""Takes an item and its index, and gives what is to be stored."""

_ASYNC_ITEMS_PER_TURN = 500


class Source(ABC):
    kind = "items"
    codec = "msgpack+zstd"
    finished = False
    """True as soon as the last batch has been handed out."""

    @abstractmethod
    def next_batch(self) -> Steps[Batch | None]:
        """None only if there is nothing at all."""

    @abstractmethod
    def spoil(self, cause: BaseException) -> Steps[None]:
        """After a failure: see to it that a retry cannot send just the remainder."""


class _Items(Source):
    def __init__(self, items: Any, batcher: Batcher, prepare: Prepare | None) -> None:
        self._items = items
        self._batcher = batcher
        self._iterator: Iterator[Any] = iter(items)
        if prepare is not None:
            self._iterator = (prepare(item, i) for i, item in enumerate(self._iterator))

    def next_batch(self) -> Steps[Batch | None]:
        while (batch := self._batcher.take(self._iterator)) is None:
            if self._batcher.ended:
                self.finished = True
                return self._batcher.close()
            yield None
        return batch

    def spoil(self, cause: BaseException) -> Steps[None]:
        if inspect.isgenerator(self._items):
            with suppress(Exception):  # the first failure is the one to report
                self._items.close()
        yield from ()


class _AsyncItems(Source):
    def __init__(
        self, items: AsyncIterable[Any], batcher: Batcher, prepare: Prepare | None
    ) -> None:
        self._items = items
        self._batcher = batcher
        self._prepare = prepare
        self._iterator = aiter(items)
        self._batch: Batch | None = None

    def next_batch(self) -> Steps[Batch | None]:
        while self._batch is None and not self.finished:
            yield self._fill()
        batch, self._batch = self._batch, None
        return batch

    async def _fill(self) -> None:
        batcher, prepare = self._batcher, self._prepare
        for _ in range(_ASYNC_ITEMS_PER_TURN):
            try:
                item = await self._iterator.__anext__()
            except StopAsyncIteration:
                self.finished, self._batch = True, batcher.close()
                return
            self._batch = batcher.take((item if prepare is None else prepare(item, batcher.total),))
            if self._batch is not None:
                return

    def spoil(self, cause: BaseException) -> Steps[None]:
        if not isinstance(cause, GeneratorExit):
            yield self._close()

    async def _close(self) -> None:
        if inspect.isasyncgen(self._items):
            with suppress(Exception):
                await self._items.aclose()


def item_source(
    context: Context, items: Any, awaits: bool, item_type: Any, claim: Claim | None
) -> Source:
    prepare: Prepare | None = None
    if item_type is not None:
        from .._codec.validate_on_put import vetter

        prepare = vetter(item_type, context.limits)
    if claim is not None:
        claim.prepare, prepare = prepare, claim.absorb
    batcher = Batcher(context.batch_size, context.limits)
    if type(items) is not list:
        _require_list(items, awaits)
        if awaits and isinstance(items, AsyncIterable):
            return _AsyncItems(items, batcher, prepare)
    return _Items(items, batcher, prepare)


def _require_list(items: Any, awaits: bool) -> None:
    """Refuse what would iterate as less than it holds."""
    kind = type(items)
    iterates = hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    if isinstance(items, str | bytes | bytearray | memoryview):
        remedy = "use offload() for one large body"
    elif (
        isinstance(items, Mapping)
        or records.is_model(kind)
        or records.is_row(kind)
        or (dataclasses.is_dataclass(kind) and not iterates)
        or (isinstance(items, tuple) and hasattr(kind, "_fields"))
    ):
        remedy = "send its list as the items and the rest as `header`, or wrap it in a list"
    elif kind.__name__ == "DataFrame" or (hasattr(kind, "columns") and hasattr(kind, "shape")):
        remedy = 'send its rows, such as frame.to_dict("records")'
    elif (inspect.isgenerator(items) and items.gi_frame is None) or (
        inspect.isasyncgen(items) and items.ag_frame is None
    ):
        raise InvalidItem("the generator has already finished; make a new one")
    elif iterates or (awaits and isinstance(items, AsyncIterable)):
        return
    else:
        remedy = "use aput()" if isinstance(items, AsyncIterable) else "pass a list or a generator"
    raise InvalidItem(f"a {kind.__name__} cannot be sent as the list of items; {remedy}")
