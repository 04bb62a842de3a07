"""The threads that talk to the store.

Invariants:
- Callers take no lock, since a signal handler may raise in them at any moment. They append to
  `_arrivals`, and then wake an idle worker or the watcher. Only the pool's own threads take
  `_lock`, and each looks at `_arrivals` again after it has stopped being idle or watching.
- A watcher lives for as long as there is a worker or a task. Every task ends: one past its deadline
  fails at once, and its thread is replaced. While the store serves nobody, a task that has queued
  for as long fails without its turn.
- Deadlines go by `clock()`, which stands still while the process is frozen.
- Each payload has its own lane. Lanes take turns, and some threads are kept for lanes with nothing
  running, so a huge or slow payload cannot starve small ones.
- Threads are daemons, so a stalled server cannot hold up exit.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ..errors import StoreUnavailable
from . import task as tasks

T = TypeVar("T")
_IDLE_SECONDS = 10.0
_WATCH_SECONDS = 0.1
_NAME = "claimcheck"


class Task(tasks.Task[T]):
    def __init__(self, lane: Lane, work: Callable[[], T], seconds: float) -> None:
        super().__init__(work)
        self.lane = lane
        self.seconds = seconds
        self.queued = lane.pool.clock()

    def run(self, hopeless: bool) -> None:
        if (work := self.start()) is None:
            return
        if hopeless:
            return self.time_out()
        try:
            result = work()
        except BaseException as error:
            self.lane.pool.note_outcome(served=not isinstance(error, StoreUnavailable))
            self.settle(error=error)
        else:
            self.lane.pool.note_outcome(served=True)
            self.settle(result)

    def time_out(self) -> None:
        self.settle(
            error=StoreUnavailable(
                f"the store did not finish a request in {self.seconds:.3g} s;"
                " try again later, or raise `timeout`"
            )
        )


class Lane:
    """The tasks of one payload or one call."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.unfinished: set[Task[Any]] = set()
        self.waiting: deque[Task[Any]] = deque()
        """Those that the pool has taken in, but not begun."""
        self.running = 0
        self.closed = False

    def submit(self, work: Callable[[], T], seconds: float) -> Task[T]:
        task = Task(self, work, seconds)
        self.unfinished.add(task)
        self.pool.enqueue(task)
        return task

    def close(self) -> None:
        """Drop what has not started."""
        self.closed = True
        if self.pool.pid == os.getpid():
            for task in self.unfinished.copy():
                task.cancel()


class Pool:
    def __init__(self, concurrency: int) -> None:
        self.pid = os.getpid()
        self._shared = 2 * concurrency
        self._most = self._shared + max(16, 2 * concurrency)
        self._arrivals: deque[Task[Any]] = deque()
        self._wake_worker: SimpleQueue[None] = SimpleQueue()
        self._wake_watcher: SimpleQueue[None] = SimpleQueue()
        self._watching: list[bool] = []
        """Emptied by the watcher that it was made for, when that one ends."""
        self._closing = False
        self._lock = threading.Lock()
        self._turns: deque[Lane] = deque()
        self._waiting = self._idle = 0
        self._deadlines: dict[Task[Any], tuple[float, threading.Thread]] = {}
        self._workers: set[threading.Thread] = set()
        self._watchers: set[threading.Thread] = set()
        self._tick = time.monotonic(), 0.0
        self._last_served = 0.0
        self._failing = False

    def clock(self) -> float:
        """Seconds that the pool has been awake. A long gap between ticks counts as a short one."""
        at, seconds = self._tick
        return seconds + min(time.monotonic() - at, 2 * _WATCH_SECONDS)

    def enqueue(self, task: Task[Any]) -> None:
        self.require_same_process()
        self._arrivals.append(task)
        if not self._wake_idle():
            self._wake_watcher.put(None)
        if not self._watching:
            watching = [True]
            try:
                tasks.launch(partial(self._watch, watching), _NAME)
            except RuntimeError as error:
                task.cancel()
                raise _no_thread() from error
            self._watching = watching

    def note_outcome(self, served: bool) -> None:
        self._failing = not served
        if served:
            self._last_served = self.clock()

    def require_same_process(self) -> None:
        if self.pid != os.getpid():
            raise RuntimeError("this read began before a fork; iterate the payload again")

    def close(self) -> None:
        """End the idle threads now; busy ones end when their work is done."""
        self._closing = True
        workers, watchers = self._workers.copy(), self._watchers.copy()
        for _ in workers:
            self._wake_worker.put(None)
        if not (self._waiting or self._arrivals or any(map(Task.running, self._deadlines.copy()))):
            tasks.join(workers, 1)
            self._wake_watcher.put(None)
            tasks.join(watchers, 1)

    def _wake_idle(self) -> bool:
        idle = self._idle
        if self._wake_worker.qsize() < idle:
            self._wake_worker.put(None)
        return idle > 0

    def _admit(self) -> None:
        while self._arrivals:
            task = self._arrivals.popleft()
            if not task.lane.waiting:
                self._turns.append(task.lane)
            task.lane.waiting.append(task)
            self._waiting += 1

    def _staff(self) -> None:
        """Get one more thread going, which will do the same."""
        self._admit()
        if not self._waiting:
            return
        self._wake_idle()
        if len(self._workers) < min(self._most, len(self._deadlines) + self._waiting):
            worker = threading.Thread(target=self._work, name=_NAME, daemon=True)
            with suppress(RuntimeError):  # the watcher tries again
                worker.start()
                self._workers.add(worker)

    def _pick(self) -> Task[Any] | None:
        self._admit()
        crowded = len(self._deadlines) >= self._shared
        lane = next((lane for lane in self._turns if not (crowded and lane.running)), None)
        if lane is None:
            return None
        self._turns.remove(lane)
        task = lane.waiting.popleft()
        if lane.waiting:
            self._turns.append(lane)
        self._waiting -= 1
        return task

    def _work(self) -> None:
        while self._run_one():
            pass

    def _next_task(self) -> Task[Any] | None:
        wait_more, me = True, threading.current_thread()
        with self._lock:
            self._idle += 1
        while True:
            with self._lock:
                task = self._pick()
                if task is not None:
                    task.lane.running += 1
                    self._deadlines[task] = self.clock() + task.seconds, me
                elif self._closing or not wait_more:
                    self._workers.discard(me)
                if task is not None or me not in self._workers:
                    self._idle -= 1
                    self._staff()
                    return task
            try:
                self._wake_worker.get(timeout=_IDLE_SECONDS)
            except Empty:
                wait_more = False

    def _run_one(self) -> bool:
        if (task := self._next_task()) is None:
            return False
        unserved = self.clock() - max(task.queued, self._last_served)
        task.run(hopeless=self._failing and unserved > task.seconds)
        task.lane.unfinished.discard(task)
        with self._lock:
            if self._deadlines.pop(task, None) is None:
                return False  # given up on, and replaced
            task.lane.running -= 1
        return True

    def _watch(self, watching: list[bool]) -> None:
        self._watchers.add(me := threading.current_thread())
        while self._look(watching):
            with suppress(Empty):
                self._wake_watcher.get(timeout=_WATCH_SECONDS)
        self._watchers.discard(me)

    def _look(self, watching: list[bool]) -> bool:
        with self._lock:
            now = self.clock()
            self._tick = time.monotonic(), now
            for task in [task for task, (due, _) in self._deadlines.items() if due < now]:
                self._workers.discard(self._deadlines.pop(task)[1])
                task.lane.running -= 1
                self.note_outcome(served=False)
                task.time_out()
            self._staff()
            if self._workers:
                return True
            if (stranded := self._pick()) is not None:
                if stranded.start() is not None:
                    stranded.settle(error=_no_thread())
                self._wake_watcher.put(None)
                return True
            watching.clear()
            watching += [True] * bool(self._arrivals)
            return bool(watching)


def _no_thread() -> StoreUnavailable:
    return StoreUnavailable("the process cannot start a thread for the request; try again later")
