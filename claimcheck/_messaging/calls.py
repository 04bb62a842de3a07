"""The shared rules are coroutines, so that they exist once. A `Calls` says how they wait."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
_SEVERAL = (list, tuple, set)


class NeverRan(TypeError):
    """A mistake in the program, which no retry fixes."""


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose calls all block, with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call was suspended")


def _is_pending(result: object) -> bool:
    """Whether a handler's result stands for work that may not be done yet."""
    if isinstance(result, _SEVERAL):
        result = next(iter(result), None)
    return result is not None and (
        isinstance(result, Future)
        or inspect.isawaitable(result)
        or inspect.isgenerator(result)
        or inspect.isasyncgen(result)
    )


class Calls:
    """A blocking caller with a blocking client."""

    awaits = False
    cancelled = False
    """Whether the caller has cancelled the loop, as opposed to a handler its own task."""

    async def broker(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(*arguments)

    async def user(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call a handler, and see through whatever work it hands back."""
        try:
            if (result := function(*arguments)) is not None:
                await self._complete(result)
        except Exception:
            raise
        except BaseException as error:
            import asyncio

            if not isinstance(error, asyncio.CancelledError):
                raise
            if self.awaits and not self.cancelled:
                await asyncio.sleep(0)  # a shutdown cancels all tasks, and wakes them in any order
            if self.cancelled:
                raise
            raise RuntimeError("a task that the handler awaited was cancelled") from error

    async def _complete(self, result: Any) -> None:
        while _is_pending(result):
            if isinstance(result, _SEVERAL):
                for one in result:
                    await self._complete(one)
                return
            if isinstance(result, Future):
                import asyncio

                result = await asyncio.wrap_future(result) if self.awaits else result.result()
            elif not inspect.isawaitable(result):
                raise NeverRan("the handler made a generator that never ran; use a plain loop")
            elif self.awaits:
                awaited, result = result, await result
                if result is awaited:  # as some clients do
                    return
            else:
                getattr(result, "close", lambda: None)()
                raise NeverRan("the handler is async, so it never ran; use `await consumer.arun()`")

    async def last(self, work: Callable[[Calls], Coroutine[Any, Any, None]]) -> None:
        """Clean up with `work`. No call follows."""
        await work(self)


class AsyncCalls(Calls):
    """An async caller with an async client."""

    awaits = True

    async def broker(self, method: Callable[..., Any], *arguments: Any) -> Any:
        result = method(*arguments)
        return await result if inspect.isawaitable(result) else result


class ThreadCalls(Calls):
    """An async caller with a blocking client."""

    awaits = True

    async def broker(self, method: Callable[..., Any], *arguments: Any) -> Any:
        import asyncio

        return await asyncio.to_thread(method, *arguments)


class OrderedThreadCalls(Calls):
    """The same on one thread, where a call that was cancelled ends before the next begins."""

    awaits = True

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "claimcheck-broker")

    async def broker(self, method: Callable[..., Any], *arguments: Any) -> Any:
        import asyncio

        call = self._thread.submit(copy_context().run, method, *arguments)
        return await asyncio.shield(asyncio.wrap_future(call))

    async def last(self, work: Callable[[Calls], Coroutine[Any, Any, None]]) -> None:
        """As one job, which even the end of the event loop does not cut short."""
        try:
            await self.broker(lambda: finish(work(Calls())))
        finally:
            self._thread.shutdown(wait=False)
