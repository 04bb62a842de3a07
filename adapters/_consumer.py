"""The consumer that every adapter returns."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from claimcheck import ClaimCheck, Payload

from ._calls import AsyncCalls, Calls, OrderedThreadCalls, finish
from ._delivery import Delivery
from ._loop import Loop, Rules
from ._source import Source

Handler = Callable[[Payload[Any]], Any]


class AsyncConsumer:
    """`await consumer.arun(handle)`, or `async for delivery in consumer`."""

    _async_calls: type[Calls] = AsyncCalls

    def __init__(self, cc: ClaimCheck, source: Callable[[], Source], rules: Rules) -> None:
        self._cc = cc
        self._source = source
        self._rules = rules
        self._stopped = False

    def stop(self) -> None:
        """End every loop after the message in hand, for good. Safe in a signal handler."""
        self._stopped = True

    async def arun(self, handle: Handler) -> None:
        """Await `handle(payload)` for each message until `stop()`, whatever the handler raises."""
        await self._loop(self._async_calls()).run(handle)

    async def __aiter__(self) -> AsyncGenerator[Delivery[Any], None]:
        loop = self._loop(self._async_calls())
        try:
            while delivery := await loop.next():
                yield delivery
        finally:
            await loop.close()

    def _loop(self, calls: Calls) -> Loop:
        return Loop(self._cc, self._source(), self._rules, calls, lambda: self._stopped)


class Consumer(AsyncConsumer):
    """`consumer.run(handle)`, or `for delivery in consumer`; both have async twins."""

    _async_calls = OrderedThreadCalls

    def run(self, handle: Handler) -> None:
        """Call `handle(payload)` for each message until `stop()`, whatever the handler raises."""
        finish(self._loop(Calls()).run(handle))

    def __iter__(self) -> Generator[Delivery[Any], None, None]:
        loop = self._loop(Calls())
        try:
            while delivery := finish(loop.next()):
                yield delivery
        finally:
            finish(loop.close())
