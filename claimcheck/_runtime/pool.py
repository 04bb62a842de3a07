"""The threads that talk to the store.

A `Job` is one request. Jobs wait in the `JobQueue` of their payload. Worker threads run them, and
one watcher thread starts workers and enforces deadlines.

Invariants:
- Callers take no lock, because a signal handler may raise in them at any moment. They append to
  `_arrivals`, and then wake an idle worker or the watcher. Only the pool's own threads take
  `_lock`, and each checks `_arrivals` again after it has stopped being idle or watching.
- A watcher lives for as long as there is a worker or a job.
- Every job ends. One that is past its deadline fails at once, and its thread is replaced. While the
  store answers nobody, a job that has waited for its whole timeout fails without being run.
- Deadlines go by `clock()`, which stands still while the process is frozen.
- Queues take turns, and some threads are kept for queues with nothing running, so a huge or slow
  payload cannot starve small ones.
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
from typing import Any, TypeVar

from ..errors import StoreUnavailable
from .task import Mailbox, Task, join, launch

T = TypeVar("T")
_IDLE_SECONDS = 1.0
"""Starting a thread costs far less than a request, so an idle one is not kept for long."""
_WATCH_SECONDS = 0.1
_NAME = "claimcheck"


class Job(Task[T]):
    """Work for the pool, which has `seconds` to finish once it has started."""

    def __init__(self, queue: JobQueue, work: Callable[[], T], seconds: float) -> None:
        super().__init__(work)
        self.queue = queue
        self.seconds = seconds
        self.queued_at = queue.pool.clock()

    def run(self, hopeless: bool) -> None:
        """Do the work, unless it was cancelled. A `hopeless` job times out without a try."""
        if (work := self.start()) is None:
            return
        if hopeless:
            return self.time_out()
        try:
            result = work()
        except BaseException as error:
            self.queue.pool.note_outcome(served=not isinstance(error, StoreUnavailable))
            self.settle(error=error)
        else:
            self.queue.pool.note_outcome(served=True)
            self.settle(result)

    def time_out(self) -> None:
        self.settle(
            error=StoreUnavailable(
                f"the store did not finish a request in {self.seconds:.3g} s;"
                " try again later, or raise `timeout`"
            )
        )


class JobQueue:
    """The jobs of one payload or one call. They start in order, and may run at the same time."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.unfinished: set[Job[Any]] = set()
        self.waiting: deque[Job[Any]] = deque()
        """The jobs that the pool has taken in, but not started."""
        self.running = 0
        self.closed = False

    def submit(self, work: Callable[[], T], seconds: float) -> Job[T]:
        job = Job(self, work, seconds)
        self.unfinished.add(job)
        self.pool.enqueue(job)
        return job

    def close(self) -> None:
        """Cancel the jobs that have not started."""
        self.closed = True
        if self.pool.is_usable():
            for job in self.unfinished.copy():
                job.cancel()


class Pool:
    """Starts threads as jobs need them, and lets them end when they are idle."""

    def __init__(self, concurrency: int) -> None:
        self._pid = os.getpid()
        self._shared_workers = 2 * concurrency
        """With this many at work, only a queue that has nothing running gets another."""
        self._most_workers = self._shared_workers + max(16, 2 * concurrency)
        self._arrivals: deque[Job[Any]] = deque()
        self._wake_worker: Mailbox[None] = Mailbox()
        self._wake_watcher: Mailbox[None] = Mailbox()
        self._watching: list[bool] = []
        """Not empty while a watcher lives. Each gets its own list, and empties it as it ends."""
        self._closing = False
        self._lock = threading.Lock()
        self._turns: deque[JobQueue] = deque()
        """The queues with waiting jobs, in the order in which they will be served."""
        self._waiting = self._idle = 0
        self._deadlines: dict[Job[Any], tuple[float, threading.Thread]] = {}
        self._workers: set[threading.Thread] = set()
        self._leaving: list[threading.Thread] = []
        """Idle workers that have resigned, and whose threads may not have ended yet."""
        self._watchers: set[threading.Thread] = set()
        self._tick = time.monotonic(), 0.0
        """The real time and `clock()` when the watcher last woke."""
        self._last_served = 0.0
        self._failing = False

    def clock(self) -> float:
        """Seconds that the pool has been awake. A long gap between ticks counts as a short one."""
        at, seconds = self._tick
        return seconds + min(time.monotonic() - at, 2 * _WATCH_SECONDS)

    def is_usable(self) -> bool:
        """False after a fork, which no thread survives, and after gevent or eventlet has patched.

        New threads are then greenlets, which would block the process on this pool's old locks.
        """
        return self._pid == os.getpid() and self._wake_worker.is_current()

    def require_usable(self) -> None:
        if not self.is_usable():
            raise RuntimeError(
                "this read began before a fork or a monkey patch; iterate the payload again"
            )

    def enqueue(self, job: Job[Any]) -> None:
        self.require_usable()
        self._arrivals.append(job)
        if not self._wake_idle_worker():
            self._wake_watcher.put(None)
        if not self._watching:
            watching = [True]
            try:
                launch(partial(self._watch, watching), _NAME)
            except RuntimeError as error:
                job.cancel()
                raise _no_thread() from error
            self._watching = watching

    def note_outcome(self, served: bool) -> None:
        self._failing = not served
        if served:
            self._last_served = self.clock()

    def dismiss(self) -> None:
        """Have each thread end as soon as it is idle. Never blocks, so a finalizer may call it."""
        self._closing = True
        for _ in self._workers.copy():
            self._wake_worker.put(None)

    def close(self) -> None:
        """`dismiss`, and wait for the threads to end unless some of them still have work."""
        workers, watchers = self._workers.copy(), self._watchers.copy()
        self.dismiss()
        if not (self._waiting or self._arrivals or any(map(Job.running, self._deadlines.copy()))):
            join(workers, 1)
            self._wake_watcher.put(None)
            join(watchers, 1)

    def _wake_idle_worker(self) -> bool:
        """Returns whether there is one."""
        idle = self._idle
        if self._wake_worker.size() < idle:
            self._wake_worker.put(None)
        return idle > 0

    # The next four methods are called with `_lock` held.

    def _forget_ended(self) -> None:
        self._leaving = list(filter(threading.Thread.is_alive, self._leaving))

    def _admit_arrivals(self) -> None:
        while self._arrivals:
            job = self._arrivals.popleft()
            if not job.queue.waiting:
                self._turns.append(job.queue)
            job.queue.waiting.append(job)
            self._waiting += 1

    def _call_worker(self) -> None:
        """If jobs are waiting, wake or start one more worker, which will do the same in turn."""
        self._admit_arrivals()
        if not self._waiting:
            return
        self._wake_idle_worker()
        # Threads that are still ending count against the cap, but must not leave a job unserved.
        self._forget_ended()
        room = max(1, self._most_workers - len(self._leaving))
        if len(self._workers) < min(room, len(self._deadlines) + self._waiting):
            worker = threading.Thread(target=self._work, name=_NAME, daemon=True)
            with suppress(RuntimeError):  # no thread can start now; the watcher tries again
                worker.start()
                self._workers.add(worker)

    def _pick_job(self) -> Job[Any] | None:
        self._admit_arrivals()
        crowded = len(self._deadlines) >= self._shared_workers
        queue = next((queue for queue in self._turns if not (crowded and queue.running)), None)
        if queue is None:
            return None
        self._turns.remove(queue)
        job = queue.waiting.popleft()
        if queue.waiting:
            self._turns.append(queue)
        self._waiting -= 1
        return job

    # A worker

    def _work(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        """Returns whether this worker is to go on."""
        if (job := self._wait_for_job()) is None:
            return False
        unserved = self.clock() - max(job.queued_at, self._last_served)
        job.run(hopeless=self._failing and unserved > job.seconds)
        job.queue.unfinished.discard(job)
        with self._lock:
            if self._deadlines.pop(job, None) is None:
                return False  # the job ran past its deadline, and another worker took our place
            job.queue.running -= 1
        return True

    def _wait_for_job(self) -> Job[Any] | None:
        may_wait, me = True, threading.current_thread()
        with self._lock:
            self._idle += 1
        while True:
            with self._lock:
                job = self._pick_job()
                if job is not None:
                    job.queue.running += 1
                    self._deadlines[job] = self.clock() + job.seconds, me
                elif self._closing or not may_wait:
                    self._workers.discard(me)
                    self._forget_ended()
                    self._leaving.append(me)
                if job is not None or me not in self._workers:
                    self._idle -= 1
                    self._call_worker()
                    return job
            may_wait = self._wake_worker.wait(_IDLE_SECONDS)

    # The watcher

    def _watch(self, watching: list[bool]) -> None:
        self._watchers.add(me := threading.current_thread())
        while self._supervise(watching):
            self._wake_watcher.wait(_WATCH_SECONDS)
        self._watchers.discard(me)

    def _overdue(self, now: float) -> list[Job[Any]]:
        return [job for job, (due, _) in self._deadlines.items() if due < now]

    def _supervise(self, watching: list[bool]) -> bool:
        """Fail overdue jobs and see that waiting ones get a worker. Returns whether to go on."""
        with self._lock:
            now = self.clock()
            self._tick = time.monotonic(), now
            for job in self._overdue(now):
                self._workers.discard(self._deadlines.pop(job)[1])
                job.queue.running -= 1
                self.note_outcome(served=False)
                job.time_out()
            self._call_worker()
            if self._workers:
                return True
            # A job that is left without any worker shows that the process can start no thread.
            if (stranded := self._pick_job()) is not None:
                if stranded.start() is not None:
                    stranded.settle(error=_no_thread())
                self._wake_watcher.put(None)
                return True
            # Announce our end first, and then check once more. A caller that has added a job
            # meanwhile has then either seen the announcement, or is seen here.
            watching.clear()
            if self._arrivals:
                watching.append(True)
            return bool(watching)


def _no_thread() -> StoreUnavailable:
    return StoreUnavailable("the process cannot start a thread for the request; try again later")
