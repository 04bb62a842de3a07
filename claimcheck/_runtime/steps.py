"""One piece of logic, two faces.

Whatever does I/O is a generator of steps. It yields a `Wait` for a task, `None` where an event
loop may run something else, or (for the async face only) a coroutine to await. A streaming
generator also yields its values, wrapped in `Out`. The drivers here run them, sync or async.
"""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Coroutine, Generator
from concurrent.futures import CancelledError, TimeoutError
from contextlib import closing, suppress
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from .pool import Task

T = TypeVar("T")
_TURN_SECONDS = 0.002


class Wait(NamedTuple):
    task: Task[Any]
    seconds: float | None = None


class Out(Generic[T]):
    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value


Step: TypeAlias = Wait | Coroutine[Any, Any, None] | None
Steps: TypeAlias = Generator[Step, None, T]
Stream: TypeAlias = Generator[Step | Out[T], None, None]


def result_of(task: Task[T]) -> Steps[T]:
    if not task.done():
        yield Wait(task)
    return task.result()


def collect(steps: Stream[T]) -> Steps[list[T]]:
    """All the values of a stream."""
    values = []
    with closing(steps):
        for step in steps:
            if isinstance(step, Out):
                values.append(step.value)
                yield None
            else:
                yield step
    return values


def _block(step: Step) -> None:
    if isinstance(step, Wait):
        step.task.lane.pool.require_same_process()
        with suppress(CancelledError, TimeoutError):
            step.task.exception(step.seconds)


def run(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                _block(step)
            except BaseException as interruption:
                step = steps.throw(interruption)
            else:
                step = next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def stream(steps: Stream[T]) -> Generator[T, None, None]:
    with closing(steps):
        for step in steps:
            if isinstance(step, Out):
                yield step.value
            else:
                _block(step)


class Turns:
    """Awaits steps, and gives the event loop a turn when it has been held long enough."""

    def __init__(self) -> None:
        import asyncio

        self._asyncio = asyncio
        self._end = time.perf_counter() + _TURN_SECONDS

    def due(self) -> bool:
        return time.perf_counter() > self._end

    async def take(self, step: Step) -> None:
        if isinstance(step, Wait):
            await self._wait(step)
        else:
            if step is not None:
                await step
            if not self.due():
                return
            await self._asyncio.sleep(0)
        self._end = time.perf_counter() + _TURN_SECONDS

    async def _wait(self, step: Wait) -> None:
        step.task.lane.pool.require_same_process()
        loop, done = self._asyncio.get_running_loop(), self._asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(done.set)

        step.task.add_done_callback(wake)
        if step.seconds is not None:
            loop.call_later(step.seconds, done.set)
        await done.wait()


async def arun(steps: Steps[T]) -> T:
    turns = Turns()
    try:
        step = next(steps)
        while True:
            try:
                await turns.take(step)
            except GeneratorExit:
                raise
            except BaseException as interruption:
                step = steps.throw(interruption)
            else:
                step = next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()


async def astream(steps: Stream[T]) -> AsyncGenerator[T, None]:
    turns = Turns()
    with closing(steps):
        for step in steps:
            if isinstance(step, Out):
                yield step.value
                step = None
            if step is not None or turns.due():
                await turns.take(step)
