"""Where a consumer's handlers run: on the caller's thread, on threads, or in asyncio tasks.

A job is a coroutine that takes one message from its start until it is settled, or that receives
once. All jobs run on the loop's own thread, so they share the loop's state without locks. A job
passes whatever may take long, such as the handler, to `Workers.run`.
"""

from __future__ import annotations

import asyncio
import queue
import threading
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from .._runtime.task import Mailbox
from .calls import finish
from .logs import log

T = TypeVar("T")
Job = Coroutine[Any, Any, None]
_Call = Callable[[], Any]
_SIGNAL_SECONDS = 0.1
"""A signal that another thread has received ends no wait, so the loop wakes this often."""


class Workers:
    """The loop's own thread or task, which is all that a concurrency of 1 needs."""

    def run(self, work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> Awaitable[T]:
        """Await `work(*arguments)` where it holds up no other job."""
        return work(*arguments)

    def fail(self, error: BaseException) -> None:
        """End the loop with `error`, once the other jobs have ended."""
        raise error


class ConcurrentWorkers(Workers, ABC):
    """Runs several jobs at once."""

    error: BaseException | None = None
    """The first error that is to end the loop."""

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error

    @property
    @abstractmethod
    def jobs(self) -> int:
        """The number of jobs that have not ended."""

    @abstractmethod
    def start(self, job: Job) -> None:
        """Begin a job."""

    @abstractmethod
    async def wait(self) -> None:
        """Let the jobs go on. Returns when one has ended, or sooner."""

    @abstractmethod
    async def close(self) -> None:
        """See any remaining jobs to their end. Some remain only if the loop was interrupted."""

    async def _wait_for_all(self) -> None:
        while self.jobs:
            await self.wait()


class TaskWorkers(ConcurrentWorkers):
    """Each job is an asyncio task."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._working: set[asyncio.Task[Any]] = set()
        """The tasks that are inside `run`. The others are settling their messages."""
        self._one_ended = asyncio.Event()

    @property
    def jobs(self) -> int:
        return len(self._tasks)

    async def run(self, work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._working.add(task)
        try:
            return await work(*arguments)
        finally:
            self._working.remove(task)

    def start(self, job: Job) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self.fail(error)
        self._one_ended.set()

    async def wait(self) -> None:
        await self._one_ended.wait()
        self._one_ended.clear()

    async def close(self) -> None:
        """Cancel the handlers and the poll, and wait until their messages are settled.

        A further cancellation also cuts short the calls to the broker.
        """
        to_cancel = self._working
        while self._tasks:
            for task in to_cancel:
                task.cancel()
            to_cancel = self._tasks
            with suppress(asyncio.CancelledError):
                await self._wait_for_all()


class ThreadWorkers(ConcurrentWorkers):
    """A job that awaits `run` is suspended, and `wait` resumes it once a thread has the result.

    The threads are daemons, so that a second interrupt can end a process whose handler hangs.
    """

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._calls: queue.SimpleQueue[tuple[Job, _Call] | None] = queue.SimpleQueue()
        self._suspended: set[Job] = set()
        # Outcomes do not travel in the queue, since an interrupt could lose one on its way out.
        self._outcomes: dict[Job, tuple[Any, BaseException | None]] = {}
        self._wake_ups: Mailbox[None] = Mailbox()

    @property
    def jobs(self) -> int:
        return len(self._suspended)

    def run(self, work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> Awaitable[T]:
        return _suspend_for(partial(copy_context().run, lambda: finish(work(*arguments))))

    def start(self, job: Job) -> None:
        self._resume(job, None, None)

    async def wait(self) -> None:
        self._wake_ups.wait(_SIGNAL_SECONDS)
        for job in list(self._outcomes):
            self._suspended.discard(job)
            self._resume(job, *self._outcomes.pop(job))

    async def close(self) -> None:
        """A thread cannot be interrupted, so wait for the handlers, and settle their messages."""
        try:
            if self._suspended:
                log.warning(
                    "waiting for %d running handlers and polls; interrupt again to leave them",
                    len(self._suspended),
                )
            await self._wait_for_all()
        finally:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _resume(self, job: Job, result: Any, error: BaseException | None) -> None:
        try:
            call = job.send(result) if error is None else job.throw(error)
        except StopIteration:
            return
        except BaseException as raised:
            if raised is not error and not isinstance(raised, Exception):
                raise  # A signal has interrupted this thread.
            self.fail(raised)
            return
        if len(self._threads) <= len(self._suspended):
            thread = threading.Thread(target=self._serve, name="claimcheck-handler", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._calls.put((job, call))
        self._suspended.add(job)

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        """A function of its own, so that an idle thread keeps no message alive."""
        if (request := self._calls.get()) is None:
            self._calls.put(None)  # This ends every thread, even one whose start was interrupted.
            return False
        job, call = request
        try:
            self._outcomes[job] = call(), None
        except BaseException as error:
            self._outcomes[job] = None, error
        self._wake_ups.put(None)
        return True


@types.coroutine
def _suspend_for(call: _Call) -> Generator[_Call, Any, Any]:
    return (yield call)
