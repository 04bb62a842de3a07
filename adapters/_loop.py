"""The rules of consuming, for every broker, sync and async.

A message is acked only after a handler has finished with it, or after `on_error` or the
dead-letter route has taken it over. In every other case it goes back to the broker.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from claimcheck import ClaimCheck, ClaimCheckError
from claimcheck._telemetry import count

from ._calls import Calls, NeverRan
from ._delivery import Delivery, handling
from ._source import Held, Keeper, Source, describe, log, require_between, require_seconds

LONGEST_DELAY = 900
_RECONNECT_SECONDS = 1.0


class StoppedShort(ClaimCheckError):
    retryable = True


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The options that every consumer takes."""

    item_type: Any = None
    plain: Callable[[Any], Any] | None = None
    on_error: Callable[[Delivery[Any], Exception], Any] | None = None
    retry_delay: float = 5.0
    max_attempts: int | None = None
    delete: bool = False

    def __post_init__(self) -> None:
        require_seconds("retry_delay", self.retry_delay)
        if self.max_attempts is not None:
            require_between("max_attempts", self.max_attempts, 1, 1_000_000)
        for name in ("plain", "on_error"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise TypeError(f"{name} must be a function, not {type(function).__name__}")

    def delay(self, attempt: int) -> float:
        return min(self.retry_delay * 2.0 ** min(attempt - 1, 30), LONGEST_DELAY)

    def hopeless(self, attempt: int, error: Exception) -> bool:
        if isinstance(error, ClaimCheckError) and not error.retryable:
            return True
        return self.max_attempts is not None and attempt >= self.max_attempts


class Loop:
    """One pass over a source, a delivery at a time."""

    def __init__(
        self, cc: ClaimCheck, source: Source, rules: Rules, calls: Calls, stop: Callable[[], bool]
    ) -> None:
        self._cc = cc
        self._source = source
        self._rules = rules
        self._calls = calls
        self._stop = stop
        self._keeper = Keeper(source)
        self._waiting: deque[Held] = deque()
        self._current: Delivery[Any] | None = None
        self._told_of_fan_out = False

    async def run(self, handle: Callable[[Any], Any]) -> None:
        try:
            if not callable(handle):
                raise TypeError(f"the handler must be a function, not {type(handle).__name__}")
            while delivery := await self.next():
                await self._handle(delivery, handle)
        finally:
            await self.close()

    async def _handle(self, delivery: Delivery[Any], handle: Callable[[Any], Any]) -> None:
        token = handling.set(delivery)
        try:
            await self._calls.user(handle, delivery._payload)
        except BaseException as error:
            await self._settle(delivery, error)
            if not isinstance(error, Exception) or isinstance(error, NeverRan):
                raise
        else:
            await self._settle(delivery, None)
        finally:
            handling.reset(token)

    async def next(self) -> Delivery[Any] | None:
        """The next message that opens; None once the consumer is stopped."""
        await self._leave_current()
        while not self._stop():
            if not self._waiting:
                if self._source.exhausted:
                    break
                await self._receive()
                continue
            held = self._waiting.popleft()
            if self._keeper.lapsed(held):  # it is someone else's by now
                await self._calls.broker(self._keeper.release, held)
                await self._give_back_group(held)
                continue
            delivery: Delivery[Any] = Delivery(held, self._settle, self._calls.awaits)
            self._current = delivery
            try:
                rules = self._rules
                delivery._payload = self._cc.open(held.body, rules.item_type, plain=rules.plain)
            except ClaimCheckError as error:
                await self._settle(delivery, error)
            else:
                return delivery
        return None

    async def close(self) -> None:
        try:
            await self._leave_current()
        finally:
            await self._calls.last(self._let_go)

    async def _let_go(self, calls: Calls) -> None:
        self._calls = calls
        self._keeper.stop()
        while self._waiting:
            await self._tell(self._source.give_back, self._waiting.popleft(), 0)
        await calls.broker(self._source.close)

    async def _leave_current(self) -> None:
        delivery, self._current = self._current, None
        if delivery is not None and not delivery._settled:
            skipped = StoppedShort("the loop moved on without `with delivery` or delivery.ack()")
            await self._settle(delivery, None if delivery._acked else skipped)

    async def _receive(self) -> None:
        try:
            await self._calls.broker(self._source.receive, self._take)
        except Exception as error:
            if not self._source.recovers(error):
                raise
            log.warning("%s: cannot receive, and will try again: %r", self._source.name, error)
            if self._calls.awaits:
                import asyncio

                await asyncio.sleep(_RECONNECT_SECONDS)
            else:
                time.sleep(_RECONNECT_SECONDS)

    def _take(self, held: Held) -> None:
        self._keeper.keep(held)
        self._waiting.append(held)

    async def _settle(self, delivery: Delivery[Any], error: BaseException | None) -> None:
        if delivery._settled:
            return
        if error is None and delivery._payload.unfinished and not delivery._acked:
            error = StoppedShort(
                "the handler stopped before the payload's end; if it meant to, call delivery.ack()"
            )
        try:
            if error is None:
                outcome = await self._succeed(delivery._held)
            else:
                outcome = await self._fail(delivery, error)
        finally:
            delivery._settled = True
        count("deliveries", outcome=outcome, broker=self._source.name)

    async def _succeed(self, held: Held) -> str:
        delete = self._rules.delete and not self._keeper.lapsed(held)
        if not await self._tell(self._source.ack_confirmed if delete else self._source.ack, held):
            await self._give_back_group(held)
            return "returned"
        if delete and not held.lost:
            try:
                await self._delete(held)
            except Exception as error:
                log.warning("%s: blobs are left to expire: %s", self._source.name, describe(error))
        return "acked"

    async def _delete(self, held: Held) -> None:
        if await self._calls.broker(self._source.fans_out, held):
            if not self._told_of_fan_out:
                log.warning("%s: keeping blobs that other subscribers may need", self._source.name)
            self._told_of_fan_out = True
        elif self._calls.awaits:
            await self._cc.adelete(held.body)
        else:
            self._cc.delete(held.body)

    async def _fail(self, delivery: Delivery[Any], error: BaseException) -> str:
        held, name = delivery._held, self._source.name
        hopeless = False
        if isinstance(error, Exception) and not isinstance(error, NeverRan):
            log.error("%s: attempt %d failed: %s", name, held.attempt, describe(error))
            hopeless = self._rules.hopeless(held.attempt, error)
        if not (hopeless and await self._hand_over(delivery, error)):
            await self._tell(self._source.give_back, held, self._rules.delay(held.attempt))
            await self._give_back_group(held)
        return "rejected" if hopeless else "returned"

    async def _hand_over(self, delivery: Delivery[Any], error: BaseException) -> bool:
        """Whether `on_error` or the dead-letter route has taken the message off the queue."""
        try:
            if self._rules.on_error is None:
                moved = await self._calls.broker(self._source.dead_letter, delivery._held)
                if moved:
                    await self._calls.broker(self._keeper.release, delivery._held)
                return bool(moved)
            await self._calls.user(self._rules.on_error, delivery, error)
        except Exception as failure:
            log.error("%s: the bad message stays: %s", self._source.name, describe(failure))
            return False
        return await self._tell(self._source.ack, delivery._held)

    async def _give_back_group(self, held: Held) -> None:
        """Messages behind one that will come again must not overtake it."""
        if held.group is not None:
            for behind in [one for one in self._waiting if one.group == held.group]:
                self._waiting.remove(behind)
                await self._tell(self._source.give_back, behind, 0)

    async def _tell(self, settle: Callable[..., Any], held: Held, *arguments: Any) -> bool:
        """End the lease and settle. If the broker does not hear, it delivers the message again."""

        def release_and_settle() -> Any:
            self._keeper.release(held)
            return settle(held, *arguments)

        try:
            await self._calls.broker(release_and_settle)
        except Exception as error:
            log.error("%s: a message was not settled: %r", self._source.name, error)
            return False
        return True
