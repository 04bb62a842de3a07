"""The items behind a message, as short runs: those of a ticket, or what `plain` parses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .._codec.decoder import decode_batch
from .._codec.runs import Invalid
from .._format.ticket import Blob, Ticket
from .._runtime.steps import Out, Steps, Stream
from .._transfer import download
from .._transfer.context import Context
from ..errors import InvalidTicket
from . import body as bodies

Run = tuple[list[Any], bool]
"""Some items, and whether they end their batch."""

_PLAIN_RUN = 64


class Place(NamedTuple):
    """A stored batch's number, first item and item count, within the whole payload."""

    number: int
    start: int
    size: int


class Contents(ABC):
    ticket: Ticket | None = None
    _first_item = 0

    @abstractmethod
    def places(self) -> Steps[list[Place]]: ...

    @abstractmethod
    def runs(self, wanted: Sequence[Place], start: int, item_type: Any) -> Stream[Run]: ...

    @abstractmethod
    def verify(self) -> Steps[None]: ...

    def select(self, start: int, only: frozenset[Place] | None) -> Steps[tuple[list[Place], int]]:
        """The batches that a reading needs, and how many items it will give."""
        places = yield from self.places()
        if only is not None and not only.issubset(places):
            raise ValueError("these are not places of this payload; take them from places()")
        wanted = [
            place
            for place in places
            if self._skipped(place, start) < place.size and (only is None or place in only)
        ]
        return wanted, sum(place.size - self._skipped(place, start) for place in wanted)

    def _skipped(self, place: Place, start: int) -> int:
        return max(0, self._first_item + start - place.start)

    def _typed(
        self, runs: Iterable[list[Any]], place: Place, skip: int, item_type: Any
    ) -> Stream[Run]:
        index, end = place.start + skip, place.start + place.size
        typed: Iterable[list[Any] | Invalid] = runs
        if item_type is not None:
            from .._codec.validate_on_read import validated

            typed = validated(runs, index, item_type)
        for run in typed:
            if isinstance(run, Invalid):
                raise run.error
            index += len(run)
            yield Out((run, index == end))


class Stored(Contents):
    ticket: Ticket

    def __init__(self, context: Context, ticket: Ticket) -> None:
        self.ticket = ticket
        self._context = context
        self._first_item = ticket.first_item
        self._blobs: Sequence[Blob] = ticket.blobs

    def places(self) -> Steps[list[Place]]:
        self._blobs = self._blobs or (yield from download.blobs_of(self._context, self.ticket))
        places, start = [], self._first_item
        for number, blob in enumerate(self._blobs, self.ticket.first_batch):
            places.append(Place(number, start, blob.count))
            start += blob.count
        return places

    def runs(self, wanted: Sequence[Place], start: int, item_type: Any) -> Stream[Run]:
        places = iter(wanted)

        def decode(blob: Blob, raw: bytes) -> Stream[Run]:
            place = next(places)
            skip = self._skipped(place, start)
            runs = decode_batch(raw, blob.count, self._context.limits, skip)
            return self._typed(runs, place, skip, item_type)

        entries = [self._blobs[place.number - self.ticket.first_batch] for place in wanted]
        return download.read(self._context, self.ticket, entries, decode)

    def verify(self) -> Steps[None]:
        return download.verify(self._context, self.ticket)


class Parsed(Contents):
    """A body that `plain` parses whole. One that needs a request waits until it is read."""

    def __init__(self, context: Context, found: bodies.Found, plain: Callable[[Any], Any]) -> None:
        self._context = context
        self._found = found
        self._plain = plain
        self._items: list[Any] | None = None
        self._count: int | None = None

    def load(self) -> Steps[list[Any]]:
        if self._items is None:
            body = yield from bodies.restore(self._context, self._found)
            try:
                items = self._plain(body)
            except Exception as error:  # its text may quote the message
                raise InvalidTicket(
                    f"the message is no ticket, and `plain` failed on it ({type(error).__name__});"
                    " check its producer"
                ) from None
            if not isinstance(items, list):
                raise InvalidTicket(
                    f"`plain` gave a {type(items).__name__}, not a list;"
                    " pass a function that returns the message's list"
                )
            self._context.limits.check("max_items", len(items), "the number of items")
            self._items, self._count = items, len(items)
        return self._items

    def places(self) -> Steps[list[Place]]:
        total = len((yield from self.load())) if self._count is None else self._count
        size = self._context.batch_size
        starts = range(0, total, size)
        return [Place(n, start, min(size, total - start)) for n, start in enumerate(starts)]

    def runs(self, wanted: Sequence[Place], start: int, item_type: Any) -> Stream[Run]:
        items = yield from self.load()
        if item_type is not None:  # validators may change their input, so parse anew next time
            self._items = None
        for place in wanted:
            skip = self._skipped(place, start)
            batch = items[place.start + skip : place.start + place.size]
            runs = (batch[at : at + _PLAIN_RUN] for at in range(0, len(batch), _PLAIN_RUN))
            yield from self._typed(runs, place, skip, item_type)

    def verify(self) -> Steps[None]:
        return bodies.verify(self._context, self._found)
