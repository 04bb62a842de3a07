"""The threads that talk to the store.

They are daemons, so a stalled server cannot hold up exit. Each payload has its own lane; lanes
take turns, and some threads are kept for lanes with nothing running, so a huge or slow payload
cannot starve small ones. A task past its deadline fails at once, and its thread is replaced.
While the store serves nobody, a task that has queued for as long fails without its turn.
"""

from __future__ import annotations

import contextvars
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from ..errors import StoreUnavailable

T = TypeVar("T")
_IDLE_SECONDS = 10.0
_WATCH_SECONDS = 0.1


class Task(Future[T]):
    def __init__(self, lane: Lane, work: Callable[[], T], seconds: float) -> None:
        super().__init__()
        self.lane = lane
        self.seconds = seconds
        self.queued = time.monotonic()
        self._work: Callable[[], T] | None = work
        self._context = contextvars.copy_context()

    def run(self, hopeless: bool) -> None:
        work, self._work = self._work, None  # a finished task must not keep its batch alive
        if work is None or not self.set_running_or_notify_cancel():
            return
        if hopeless:
            return self.time_out()
        with suppress(InvalidStateError):  # already failed by its deadline
            try:
                result = self._context.run(work)
            except BaseException as error:
                self.lane.pool.note_outcome(served=not isinstance(error, StoreUnavailable))
                self.set_exception(error)
            else:
                self.lane.pool.note_outcome(served=True)
                self.set_result(result)

    def time_out(self) -> None:
        with suppress(InvalidStateError):
            self.set_exception(
                StoreUnavailable(
                    f"the store did not finish a request in {self.seconds:.3g} s;"
                    " try again later, or raise `timeout`"
                )
            )


class Lane:
    """The tasks of one payload or one call."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.waiting: deque[Task[Any]] = deque()
        self.running = 0
        self.closed = False

    def submit(self, work: Callable[[], T], seconds: float) -> Task[T]:
        task = Task(self, work, seconds)
        self.pool.enqueue(task)
        return task

    def close(self) -> None:
        """Drop what has not started. Takes no pool lock, since a finalizer may call it."""
        self.closed = True
        if self.pool.pid == os.getpid():
            for task in list(self.waiting):
                task.cancel()


class Pool:
    def __init__(self, concurrency: int) -> None:
        self.pid = os.getpid()
        self._shared = 2 * concurrency
        self._most = self._shared + max(16, 2 * concurrency)
        self._changed = threading.Condition()
        self._turns: deque[Lane] = deque()
        self._waiting = 0
        self._deadlines: dict[Task[Any], tuple[float, threading.Thread]] = {}
        self._workers: set[threading.Thread] = set()
        self._watcher: threading.Thread | None = None
        self._tick = threading.Event()
        self._closing = False
        self._last_served = 0.0
        self._failing = False

    def enqueue(self, task: Task[Any]) -> None:
        self.require_same_process()
        with self._changed:
            if not task.lane.waiting:
                self._turns.append(task.lane)
            task.lane.waiting.append(task)
            self._waiting += 1
            self._staff()

    def note_outcome(self, served: bool) -> None:
        self._failing = not served
        if served:
            self._last_served = time.monotonic()

    def require_same_process(self) -> None:
        if self.pid != os.getpid():
            raise RuntimeError("this read began before a fork; iterate the payload again")

    def close(self) -> None:
        """End the idle threads now; busy ones end when their work is done."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
            ending = [] if self._deadlines or self._waiting else [*self._workers, self._watcher]
        for thread in filter(None, ending):
            self._tick.set()
            thread.join(1)

    def _staff(self) -> None:
        wanted = min(self._most, len(self._deadlines) + self._waiting)
        if len(self._workers) < wanted:
            self._workers.add(_start(self._work))
        if self._watcher is None:
            self._watcher = _start(self._watch)
        self._changed.notify()

    def _pick(self) -> Task[Any] | None:
        crowded = len(self._deadlines) >= self._shared
        lane = next((lane for lane in self._turns if not (crowded and lane.running)), None)
        if lane is None:
            return None
        self._turns.remove(lane)
        task = lane.waiting.popleft()
        if lane.waiting:
            self._turns.append(lane)
        lane.running += 1
        self._waiting -= 1
        self._deadlines[task] = time.monotonic() + task.seconds, threading.current_thread()
        if self._waiting:
            self._staff()
        return task

    def _work(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        with self._changed:
            wait_more = not self._closing
            while (task := self._pick()) is None:
                if not wait_more:
                    self._workers.discard(threading.current_thread())
                    return False
                wait_more = self._changed.wait(_IDLE_SECONDS) and not self._closing
        unserved = time.monotonic() - max(task.queued, self._last_served)
        task.run(hopeless=self._failing and unserved > task.seconds)
        with self._changed:
            if self._deadlines.pop(task, None) is None:
                return False  # given up on, and replaced
            task.lane.running -= 1
        return True

    def _watch(self) -> None:
        while True:
            self._tick.wait(_WATCH_SECONDS)
            self._tick.clear()
            with self._changed:
                now = time.monotonic()
                late = [task for task, (due, _) in self._deadlines.items() if due < now]
                for task in late:
                    self._workers.discard(self._deadlines.pop(task)[1])
                    task.lane.running -= 1
                    self.note_outcome(served=False)
                    self._staff()
                if not (late or self._workers):
                    self._watcher = None
                    return
            for task in late:
                task.time_out()


def _start(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="claimcheck", daemon=True)
    thread.start()
    return thread
