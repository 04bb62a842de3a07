"""Read the caller's items, sync or async, and encode them into batches."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from .._codec.encoder import Encoder
from .._codec.records import kinds
from .._codec.values import conversions
from .._format.batching import Batch, Batcher, LineBatcher
from .._reading.payload import Payload
from .._runtime.steps import Mode, Steps
from .._transfer.context import Context
from ..errors import InvalidItem, needs_extra
from .idempotency import ContentId

if TYPE_CHECKING:
    from .._codec.json_lines.encoder import LineEncoder
    from .tables import TableBatches


class ArrowStream(Protocol):
    def __arrow_c_stream__(self) -> object: ...


class ItemBatches:
    """The batches of one list. Items are read only when the next batch is asked for."""

    kind = "items"
    schema = ""

    def __init__(
        self,
        context: Context,
        items: Any,
        item_type: Any,
        content_id: ContentId | None,
        is_async: bool,
    ) -> None:
        self.finished = False
        self._is_async = is_async
        self._items = items
        self._content_id = content_id
        encoder_class, batcher_class = _classes_for(context.codec.format)
        self._encoder = encoder_class(
            context.codec, item_type, content_id.absorb if content_id else None
        )
        self._batcher = batcher_class(context.batch_size, context.limits)
        self._ended = False
        self.codec = self._batcher.codec

    def next_batch(self) -> Steps[Batch | None]:
        encoder, batcher = self._encoder, self._batcher
        if self._content_id and isinstance(encoder, Encoder):
            encoder.digests_as_first_release = self._content_id.is_from_first_release
        while not (batcher.ready or self._ended):
            if self._is_async:
                yield self._take_async(self._items)
            else:
                self._ended = not encoder.take(self._items, batcher.room)
            while encoder.runs:
                batcher.add(encoder.runs.popleft())
            if self._ended:
                batcher.close()
            yield None
        self.codec = batcher.codec
        self.finished = self._ended and len(batcher.ready) < 2
        return batcher.ready.popleft() if batcher.ready else None

    async def _take_async(self, items: AsyncIterator[Any]) -> None:
        hold, next_item = self._encoder.gatherer(), items.__anext__
        try:
            for _ in range(self._encoder.wanted(self._batcher.room)):
                if hold(await next_item()):
                    break
        except StopAsyncIteration:
            self._ended = True
        self._encoder.flush()


def _classes_for(format: str) -> tuple[type[Encoder | LineEncoder], type[Batcher]]:
    if format == "exact":
        return Encoder, Batcher
    from .._codec.json_lines.encoder import LineEncoder  # It imports pydantic, which takes time.

    return LineEncoder, LineBatcher


def item_source(
    context: Context, items: Any, mode: Mode, item_type: Any, content_id: ContentId | None
) -> ItemBatches | TableBatches:
    if type(items) is not list:
        if _is_table(items):
            with needs_extra("arrow", "pyarrow"):
                from .tables import TableBatches
            return TableBatches(context, items, item_type, content_id)
        require_list(items, mode)
    if content_id is not None:
        content_id.validates = item_type is not None
    is_async = mode is Mode.ASYNC and isinstance(items, AsyncIterable)
    return ItemBatches(
        context, aiter(items) if is_async else iter(items), item_type, content_id, is_async
    )


def _is_table(items: Any) -> bool:
    """A single column offers Arrow's protocol too, but it is sent as a list of its values."""
    kind = type(items)
    if isinstance(items, Payload) and items._item_type is not None:
        return False
    if any(base.__name__ in ("Series", "ChunkedArray") for base in kind.__mro__):
        return False
    return hasattr(kind, "__arrow_c_stream__") or hasattr(kind, "collect_batches")


def require_list(items: Any, mode: Mode) -> None:
    """Refuse an object whose iteration would leave data out, as a dict's gives only its keys."""
    kind = type(items)
    iterates = hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    if isinstance(items, str | bytes | bytearray | memoryview):
        remedy = "use offload() for one large body"
    elif (
        isinstance(items, Mapping)
        or kinds.is_model(kind)
        or conversions.is_named_tuple(kind)
        or conversions.row_names(kind)
        or (kinds.field_names(kind) is not None and not iterates)
    ):
        remedy = "send its list as the items and the rest as `header`, or wrap it in a list"
    elif kind.__name__ == "DataFrame" or (hasattr(kind, "columns") and hasattr(kind, "shape")):
        remedy = 'send its rows, such as frame.to_dict("records")'
    elif kind.__name__ == "LazyFrame":
        remedy = "send frame.collect()"
    elif _has_labels(items):
        remedy = "it has labels, so send series.items() or series.to_frame(), or else series.array"
    elif (inspect.isgenerator(items) and items.gi_frame is None) or (
        inspect.isasyncgen(items) and items.ag_frame is None
    ):
        raise InvalidItem("the generator has already finished; make a new one")
    elif iterates or (mode is Mode.ASYNC and isinstance(items, AsyncIterable)):
        return
    else:
        remedy = "use aput()" if isinstance(items, AsyncIterable) else "pass a list or a generator"
    raise InvalidItem(f"a {kind.__name__} cannot be sent as the list of items; {remedy}")


def _has_labels(series: Any) -> bool:
    """Whether this is a pandas Series with any index but 0, 1, 2 and so on."""
    if not hasattr(type(series), "iloc"):
        return False
    index = series.index
    counts = len(index) == 0 or (index.dtype.kind == "i" and list(index) == [*range(len(index))])
    return not counts or index.name is not None
