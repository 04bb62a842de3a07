"""Call a downstream service once per page of items, several pages at a time.

The items are read in the caller's thread or task, at most one page ahead of the calls. After a
failure no call starts and the running ones finish, so the error knows the fate of every page.
"""

from __future__ import annotations

import contextvars
import inspect
import pickle
import random
import threading
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Mapping,
)
from contextlib import aclosing, closing, suppress
from itertools import chain, count, islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ._limits import require_count
from .errors import ClaimCheckError

__all__ = ["MapFailed", "amap_batches", "map_batches"]

T = TypeVar("T")
R = TypeVar("R")
_FIRST_PAUSE_SECONDS = 0.1
_MOST_DOUBLINGS = 6


class MapFailed(ClaimCheckError):
    """A page failed for good. Page `n` holds the items from `n * size` on."""

    def __init__(
        self,
        message: str,
        results: dict[int, Any] | None = None,
        errors: dict[int, BaseException] | None = None,
    ) -> None:
        super().__init__(message)
        self.results = results or {}
        self.errors = errors or {}
        self.succeeded = sorted(self.results)
        self.retryable = all(map(_may_pass, self.errors.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Results and errors are the caller's objects, and may hold a socket or a lock."""
        results = {page: result for page, result in self.results.items() if _pickles(result)}
        errors = {
            page: error if _pickles(error) else RuntimeError(type(error).__name__)
            for page, error in self.errors.items()
        }
        return type(self), self.args, vars(self) | {"results": results, "errors": errors}


def _pickles(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


def _may_pass(error: BaseException) -> bool:
    return not isinstance(error, ClaimCheckError) or error.retryable


class _Progress(Generic[R]):
    """What became of each page, and whether to try one again."""

    def __init__(self, items: object, size: int, concurrency: int, retries: int) -> None:
        require_count("size", size)
        require_count("concurrency", concurrency)
        require_count("retries", retries, least=0)
        if isinstance(items, str | bytes | Mapping):
            raise TypeError(f"a {type(items).__name__} is no list of items; pass an iterable")
        self.results: dict[int, R] = {}
        self.errors: dict[int, BaseException] = {}
        self.fatal: BaseException | None = None
        """Raised as it is: an exit, or a mistake in the calling code."""
        self._size = size
        self._retries = retries

    def pause_after(self, error: BaseException, attempt: int) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        if attempt >= self._retries or not _may_pass(error):
            return None
        return _FIRST_PAUSE_SECONDS * (1 << min(attempt, _MOST_DOUBLINGS)) * random.uniform(0.5, 1)

    def outcome(self) -> list[R]:
        if self.fatal is not None:
            raise self.fatal
        if not self.errors:
            return [self.results[page] for page in range(len(self.results))]
        page, cause = next(iter(self.errors.items()))
        # Only our own errors are known not to quote the items.
        why = str(cause) if isinstance(cause, ClaimCheckError) else type(cause).__name__
        raise MapFailed(
            f"page {page:,} (from item {page * self._size:,}) failed ({why});"
            f" {len(self.results):,} pages succeeded and {len(self.errors):,} failed;"
            " see this error's `succeeded`, `results` and `errors` before sending the rest",
            dict(sorted(self.results.items())),
            dict(sorted(self.errors.items())),
        ) from cause


def _pages(items: Iterable[T], size: int) -> Generator[list[T], None, None]:
    iterator = iter(items)
    try:
        while page := list(islice(iterator, size)):
            yield page
    finally:
        if (
            iterator is not items
            and isinstance(iterator, Generator | chain)
            and hasattr(iterator, "close")
        ):
            iterator.close()  # or a payload would keep its prefetch while the error is held


async def _apages(
    items: Iterable[T] | AsyncIterable[T], size: int
) -> AsyncGenerator[list[T], None]:
    if not isinstance(items, AsyncIterable):
        with closing(_pages(items, size)) as pages:
            for page in pages:
                yield page
        return
    iterator, page = aiter(items), []
    try:
        async for item in iterator:
            page.append(item)
            if len(page) == size:
                yield page
                page = []
        if page:
            yield page
    finally:
        if iterator is not items and hasattr(iterator, "aclose"):
            await iterator.aclose()


class _Threads(Generic[T, R]):
    """Daemons that start as they are needed, so a stalled call cannot hold up exit."""

    def __init__(self, call: Callable[[list[T]], R], progress: _Progress[R], most: int) -> None:
        self.stopped = threading.Event()
        self._call = call
        self._progress = progress
        self._slots = threading.Semaphore(most)
        self._idle = threading.Semaphore(0)
        self._jobs: SimpleQueue[tuple[contextvars.Context, int, list[T]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, number: int, page: list[T]) -> None:
        self._slots.acquire()
        if not self._idle.acquire(blocking=False):
            thread = threading.Thread(target=self._work, name="claimcheck-map", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._jobs.put((contextvars.copy_context(), number, page))

    def dismiss(self) -> None:
        self._jobs.put(None)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            try:
                if not self.stopped.is_set():
                    job[0].run(self._attempts, *job[1:])
            except BaseException as error:
                self._progress.fatal = error
                self.stopped.set()
            del job
            self._idle.release()
            self._slots.release()
        self.dismiss()  # the next thread in turn

    def _attempts(self, number: int, page: list[T]) -> None:
        for attempt in count():
            try:
                result = self._call(page.copy())  # a failed attempt may have changed its list
                break
            except Exception as error:
                pause = self._progress.pause_after(error, attempt)
                if pause is None or self.stopped.wait(pause):
                    self._progress.errors[number] = error
                    self.stopped.set()
                    return
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("`call` returned a coroutine, which nobody would await; use amap")
        self._progress.results[number] = result


def map_batches(
    items: Iterable[T],
    call: Callable[[list[T]], R],
    *,
    size: int,
    concurrency: int,
    retries: int = 0,
) -> list[R]:
    """`call` on lists of `size` items, in up to `concurrency` threads; the results in order."""
    progress: _Progress[R] = _Progress(items, size, concurrency, retries)
    threads, number = _Threads(call, progress, concurrency), 0
    try:
        try:
            with closing(_pages(items, size)) as pages:
                while not threads.stopped.is_set() and (page := next(pages, None)):
                    threads.submit(number, page)
                    number += 1
        except Exception as error:
            progress.errors[number] = error
        threads.dismiss()
        threads.join()
    finally:
        threads.stopped.set()
        threads.dismiss()
    return progress.outcome()


async def amap_batches(
    items: Iterable[T] | AsyncIterable[T],
    call: Callable[[list[T]], Awaitable[R]],
    *,
    size: int,
    concurrency: int,
    retries: int = 0,
) -> list[R]:
    """Await `call` on lists of `size` items, `concurrency` at a time; the results in order."""
    import asyncio

    progress: _Progress[R] = _Progress(items, size, concurrency, retries)
    slots, stopped = asyncio.Semaphore(concurrency), asyncio.Event()
    running: set[asyncio.Task[None]] = set()

    async def attempts(number: int, page: list[T]) -> None:
        for attempt in count():
            try:
                pending = call(page.copy())
                if inspect.isawaitable(pending):
                    progress.results[number] = await pending
                    return
                progress.fatal = TypeError("`call` returned nothing to await; use map")
            # A call that is cancelled on its own must not pass for a page that was done.
            except (Exception, asyncio.CancelledError) as error:
                if (pause := progress.pause_after(error, attempt)) and not stopped.is_set():
                    with suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(stopped.wait(), pause)
                    if not stopped.is_set():
                        continue
                progress.errors[number] = error
            stopped.set()
            return

    def finished(task: asyncio.Task[None]) -> None:
        running.remove(task)
        slots.release()
        if task.cancelled() or task.exception():
            progress.fatal = asyncio.CancelledError() if task.cancelled() else task.exception()
            stopped.set()

    number = 0
    try:
        try:
            async with aclosing(_apages(items, size)) as pages:
                while not stopped.is_set() and (page := await anext(pages, None)):
                    await slots.acquire()
                    if stopped.is_set():
                        break
                    running.add(task := asyncio.create_task(attempts(number, page)))
                    task.add_done_callback(finished)
                    number += 1
                    await asyncio.sleep(0)  # the call starts before the next page is read
        except Exception as error:
            progress.errors[number] = error
        if running:
            await asyncio.wait(running)
    finally:
        stopped.set()
        for task in running:
            task.cancel()
        if running:
            await asyncio.wait(running)
    return progress.outcome()
