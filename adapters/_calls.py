"""The shared rules are coroutines, so that they exist once. A `Calls` says how they wait."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose calls all block, with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call was suspended")


def require_blocking(client: object) -> None:
    """An async client would seem to succeed, with a coroutine that nobody awaits."""
    if hasattr(client, "__aenter__"):
        raise TypeError(
            f"pass a blocking client, not an async {type(client).__name__};"
            " async code then uses send.aio and consumer.arun"
        )


class Calls:
    """A blocking caller with a blocking client."""

    awaits = False

    async def broker(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(*arguments)

    async def user(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call a handler. One that has only made a coroutine or generator has done nothing."""
        result = function(*arguments)
        if result is None:
            return
        if self.awaits and inspect.isawaitable(result):
            await result
        elif inspect.isawaitable(result):
            getattr(result, "close", lambda: None)()
            raise NeverRan("the handler is async, so it never ran; use `await consumer.arun()`")
        elif inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise NeverRan("the handler is a generator, so it never ran; take out its `yield`")

    async def last(self, work: Callable[[Calls], Coroutine[Any, Any, None]]) -> None:
        """Clean up with `work`. No call follows."""
        await work(self)


class NeverRan(TypeError):
    pass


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
        from concurrent.futures import ThreadPoolExecutor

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
