"""A payload as its consumer sees it: a lazy list that can be read any number of times."""

from __future__ import annotations

from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import aclosing, closing
from itertools import repeat, starmap
from typing import Any, Generic, TypeVar

from .._format.ticket import Ticket
from .._limits import require_count
from .._runtime import steps
from .._runtime.steps import Out, Stream
from .items import Contents, Place

T = TypeVar("T")
R = TypeVar("R")


class Payload(Generic[T]):
    """Made by `ClaimCheck.open`."""

    def __init__(self, contents: Contents, item_type: Any) -> None:
        self._contents = contents
        self._item_type = item_type
        self._began = self._ended = False

    @property
    def ticket(self) -> Ticket | None:
        """None for a message that `plain` parsed."""
        return self._contents.ticket

    @property
    def header(self) -> dict[str, Any]:
        return self.ticket.header if self.ticket else {}

    @property
    def unfinished(self) -> bool:
        """Whether reading began, but no reading has reached the last item."""
        return self._began and not self._ended

    def __len__(self) -> int:
        return self.ticket.count if self.ticket else sum(place.size for place in self.places())

    def __repr__(self) -> str:
        return f"<Payload of {self.ticket!r}>" if self.ticket else "<Payload of a plain message>"

    def __iter__(self) -> Iterator[T]:
        return _flatten(steps.stream(self._read(_runs)))

    def __aiter__(self) -> AsyncIterator[T]:
        return _aflatten(steps.astream(self._read(_runs)))

    def batches(self, size: int | None = None, start: int = 0) -> Generator[list[T], None, None]:
        """Lists as they were stored, or of `size` items, from the item at `start`."""
        return steps.stream(self._batches(size, start))

    def abatches(self, size: int | None = None, start: int = 0) -> AsyncGenerator[list[T], None]:
        return steps.astream(self._batches(size, start))

    def places(self) -> list[Place]:
        """Where each stored batch lies in the whole payload. Downloads no batch."""
        return steps.run(self._contents.places())

    def batches_at(self, places: Iterable[Place]) -> Generator[list[T], None, None]:
        """The stored batches at some of `places()`, in stored order; the rest is not fetched."""
        return steps.stream(self._read(_Recut(None), only=frozenset(places)))

    def map(
        self, call: Callable[[list[T]], R], *, size: int, concurrency: int, retries: int = 0
    ) -> list[R]:
        """`call` on lists of `size` items, `concurrency` at a time; the results in order."""
        from ..mapping import map_batches

        return map_batches(self, call, size=size, concurrency=concurrency, retries=retries)

    async def amap(
        self,
        call: Callable[[list[T]], Awaitable[R]],
        *,
        size: int,
        concurrency: int,
        retries: int = 0,
    ) -> list[R]:
        from ..mapping import amap_batches

        return await amap_batches(self, call, size=size, concurrency=concurrency, retries=retries)

    def verify(self) -> None:
        """Raise unless every blob is there with the right size. Downloads no batch."""
        steps.run(self._contents.verify())

    async def averify(self) -> None:
        await steps.arun(self._contents.verify())

    def _batches(self, size: int | None, start: int) -> Stream[list[T]]:
        require_count("start", start, 0)
        if size is not None:
            require_count("size", size)
        return self._read(_Recut(size), start)

    def _read(
        self, cut: _Cut, start: int = 0, only: frozenset[Place] | None = None
    ) -> Stream[list[T]]:
        self._began = True
        return self._cut(cut, start, only)

    def _cut(self, cut: _Cut, start: int, only: frozenset[Place] | None) -> Stream[list[T]]:
        wanted, remaining = yield from self._contents.select(start, only)
        with closing(self._contents.runs(wanted, start, self._item_type)) as runs:
            for step in runs:
                if not isinstance(step, Out):
                    yield step
                    continue
                run, ends_batch = step.value
                remaining -= len(run)
                ready = cut(run, ends_batch, not remaining)
                if not ready:
                    yield None
                while ready:
                    # A reader that takes the last item need not ask for one more.
                    self._ended |= not remaining and len(ready) == 1
                    yield Out(ready.pop(0))
        self._ended = True


_Cut = Callable[[list[Any], bool, bool], list[list[Any]]]
"""Takes a run of items, and whether it ends its batch and the reading; gives what is ready."""


def _runs(run: list[Any], ends_batch: bool, last: bool) -> list[list[Any]]:
    return [run[:-1], run[-1:]] if last else [run]


class _Recut:
    def __init__(self, size: int | None) -> None:
        self._size = size
        self._open: list[Any] = []
        self._given: deque[Any] = deque()
        self._last_size = 0

    def __call__(self, run: list[Any], ends_batch: bool, last: bool) -> list[list[Any]]:
        ready = self._cut(run, ends_batch, last)
        # The cyclic collector runs when allocations outnumber frees, which doubles the time to
        # decode a batch. So free an old batch at the pace at which the new one grows.
        spare = len(self._given) - self._last_size
        deque(starmap(self._given.popleft, repeat((), min(spare, len(run)))), 0)
        for batch in ready:
            self._given += batch
            self._last_size = len(batch)
        return ready

    def _cut(self, run: list[Any], ends_batch: bool, last: bool) -> list[list[Any]]:
        self._open += run
        items, size = self._open, self._size
        if size is None:
            self._open = [] if ends_batch else items
            return [items] if ends_batch else []
        end = len(items) if last else len(items) - len(items) % size
        if end:
            self._open = items[end:]
        return [items[at : at + size] for at in range(0, end, size)]


def _flatten(runs: Generator[list[T], None, None]) -> Iterator[T]:
    with closing(runs):
        for run in runs:
            yield from run


async def _aflatten(runs: AsyncGenerator[list[T], None]) -> AsyncIterator[T]:
    async with aclosing(runs):
        async for run in runs:
            for item in run:
                yield item
