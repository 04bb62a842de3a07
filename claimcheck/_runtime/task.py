"""Threads and their results, for a caller that a signal handler may interrupt at any moment.

Ctrl-C and Celery's soft time limit raise an exception in the main thread, between any two
bytecodes. The standard library's threading classes take locks in Python code, so such an exception
can leave a lock held, and the next call then hangs for ever. This module has stand-ins for them:

    launch     for `Thread.start`
    Mailbox    for `queue.Queue` and `Semaphore`
    Task       for `Future` and `Event`

They follow one rule: each change of state is a single call into C, such as `list.append` or
`dict.setdefault`, which neither a signal handler nor another thread can interrupt. After a change
here, run the slow test in tests/faults/test_process.py, which interrupts calls at random moments.

Code that calls them must also keep a signal from skipping its `finally` and `with` blocks.
tests/faults/test_clean_ups.py explains which loops allow that, and finds them.
"""

from __future__ import annotations

import _thread
import contextvars
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_SIGNAL_SECONDS = 0.1


def launch(target: Callable[[], None], name: str) -> None:
    """Run `target` in a daemon thread. Raises RuntimeError if the process can have no more.

    `Thread.start` is not safe to interrupt, so a bare thread calls it for us. If that thread
    turns out to be the last one that the process may have, it runs `target` itself.
    """

    def start() -> None:
        try:
            threading.Thread(target=target, name=name, daemon=True).start()
        except RuntimeError:
            target()

    _thread.start_new_thread(start, ())


class Mailbox(Generic[T]):
    """A queue between threads, whose `put` never blocks and is safe to interrupt.

    `queue.SimpleQueue` will not do. Before Python 3.13, its `get` waits for ever if the timeout
    runs out at a bad moment, such as during a signal handler.

    gevent and eventlet replace `threading.Lock`, perhaps after we were imported. It is therefore
    looked up for each mailbox: a wait on the original would block all greenlets.
    """

    def __init__(self) -> None:
        self._messages: deque[T] = deque()
        self._lock_kind = threading.Lock
        self._bell = threading.Lock()
        """Takers wait to acquire it, so a release wakes one of them."""
        self._bell.acquire()

    def is_current(self) -> bool:
        """False if the process has been monkey patched since this mailbox was made."""
        return self._lock_kind is threading.Lock

    def size(self) -> int:
        return len(self._messages)

    def put(self, message: T) -> None:
        self._messages.append(message)
        self._ring()

    def take(self, seconds: float = math.inf) -> T:
        """The next message, or `queue.Empty` after `seconds`.

        It wakes often, because a signal that another thread receives does not end our wait, and
        its handler could not run. That also makes up for a `put` that was interrupted halfway.
        """
        end = time.monotonic() + seconds
        while True:
            if self._messages:
                with suppress(IndexError):  # Another taker came first.
                    message = self._messages.popleft()
                    self._ring()
                    return message
            if (left := end - time.monotonic()) <= 0:
                raise queue.Empty
            self._bell.acquire(timeout=min(left, _SIGNAL_SECONDS))

    def wait(self, seconds: float) -> bool:
        """Take a message and discard it. Returns whether one came within `seconds`."""
        try:
            self.take(seconds)
        except queue.Empty:
            return False
        return True

    def _ring(self) -> None:
        """Wake one taker if there is a message. That one does the same for the next."""
        if self._messages and self._bell.locked():
            with suppress(RuntimeError):  # Another thread has just rung.
                self._bell.release()


def join(threads: Iterable[threading.Thread], seconds: float | None = None) -> None:
    for thread in threads:
        # A thread cannot join itself, nor the bare thread that `launch` may have had to use.
        with suppress(RuntimeError, AssertionError):
            thread.join(seconds)


class Task(Generic[T]):
    """Work that runs at most once, in its creator's context.

    A task has two races, and the first thread to call `dict.setdefault` wins each:

    - `start` against `cancel`. `_state["began"]` becomes True or False.
    - One `settle` against another, as when a timeout meets the result. `_state["outcome"]` becomes
      a pair of the result and the error.
    """

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = [work]  # in a list, so that taking it out is one step
        self._context = contextvars.copy_context()
        self._state: dict[str, Any] = {}
        self._wakers: list[Callable[[None], object]] = []

    def start(self) -> Callable[[], T] | None:
        """The work, unless it was cancelled. The task drops it, which frees the data it holds."""
        work = self._work.pop()
        if self._state.setdefault("began", True):
            return lambda: self._context.run(work)
        self._wake()  # a signal may have interrupted `cancel` before it woke anyone
        return None

    def settle(self, result: T | None = None, error: BaseException | None = None) -> None:
        """Give the task its outcome, unless it has one already."""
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
            woken: Mailbox[None] = Mailbox()
            self.when_done(woken.put)
            woken.wait(math.inf if seconds is None else seconds)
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
