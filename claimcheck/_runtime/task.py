"""Threads and their results, for a caller that a signal handler may interrupt at any moment.

`Future`, `Event`, `Semaphore` and `Thread.start` take locks in Python code, and an exception from a
signal handler can leave those held. Here every change of state is one call into C instead.

Python 3.12 and 3.13 skip a function's `finally` and `with` for a signal that lands on a conditional
jump back to a loop's start. So a loop whose clean-up matters is a `while True`, or has a function
of its own.
"""

from __future__ import annotations

import _thread
import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_SIGNAL_SECONDS = 0.1


def launch(target: Callable[[], None], name: str) -> None:
    """Run `target` in a daemon thread. Raises RuntimeError if the process can have no more."""

    def start() -> None:
        try:
            threading.Thread(target=target, name=name, daemon=True).start()
        except RuntimeError:
            target()

    _thread.start_new_thread(start, ())


def take(queue: SimpleQueue[T], seconds: float = math.inf) -> T:
    """Like `get`, but wakes often: a signal that another thread has received ends no wait."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        with suppress(Empty):
            return queue.get(timeout=min(left, _SIGNAL_SECONDS))
    return queue.get_nowait()


def join(threads: Iterable[threading.Thread], seconds: float | None = None) -> None:
    for thread in threads:
        with suppress(RuntimeError, AssertionError):  # it is the caller, or `launch` had to run it
            thread.join(seconds)


class Task(Generic[T]):
    """Work that runs at most once, in its creator's context. The first outcome stands."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = [work]
        self._context = contextvars.copy_context()
        self._state: dict[str, Any] = {}
        self._wakers: list[Callable[[None], object]] = []

    def start(self) -> Callable[[], T] | None:
        """The work, unless it was cancelled. The task lets go of it, and so of its batch."""
        work = self._work.pop()
        if self._state.setdefault("began", True):
            return lambda: self._context.run(work)
        self._wake()  # whoever cancelled it may not have got that far
        return None

    def settle(self, result: T | None = None, error: BaseException | None = None) -> None:
        self._state.setdefault("outcome", (result, error))
        self._wake()

    def cancel(self) -> None:
        """Does nothing once the task has begun."""
        if not self._state.setdefault("began", False):
            self._wake()

    def _wake(self) -> None:
        for wake in self._wakers.copy():
            wake(None)

    def cancelled(self) -> bool:
        return self._state.get("began") is False

    def running(self) -> bool:
        return "began" in self._state and not self.done()

    def done(self) -> bool:
        return "outcome" in self._state or self.cancelled()

    def when_done(self, wake: Callable[[None], object]) -> None:
        """`wake` is called at least once, from any thread."""
        self._wakers.append(wake)
        if self.done():
            wake(None)

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the task is done, within `seconds`."""
        if not self.done():
            woken: SimpleQueue[None] = SimpleQueue()
            self.when_done(woken.put)
            with suppress(Empty):
                take(woken, math.inf if seconds is None else seconds)
        return self.done()

    def exception(self, seconds: float | None = None) -> BaseException | None:
        if not self.wait(seconds):
            raise TimeoutError
        return CancelledError() if self.cancelled() else self._state["outcome"][1]

    def result(self, seconds: float | None = None) -> T:
        if (error := self.exception(seconds)) is not None:
            try:
                raise error
            finally:
                del self, error  # or the traceback would keep itself alive, and a batch with it
        result: T = self._state["outcome"][0]
        return result
