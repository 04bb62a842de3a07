"""One message in a handler's hands."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from claimcheck import Payload

from ._calls import finish
from ._source import Held

T = TypeVar("T")
Settle = Callable[["Delivery[Any]", BaseException | None], Coroutine[Any, Any, None]]

handling: ContextVar[Delivery[Any]] = ContextVar("delivery")


def current_delivery() -> Delivery[Any]:
    """The delivery whose payload the running handler was given."""
    try:
        return handling.get()
    except LookupError:
        raise RuntimeError("current_delivery() works only inside a consumer's handler") from None


class Delivery(Generic[T]):
    """`with delivery as payload` acks if the block succeeds, and else gives the message back."""

    _payload: Payload[T]

    def __init__(self, held: Held, settle: Settle, awaits: bool) -> None:
        self._held = held
        self._settle = settle
        self._awaits = awaits
        self._acked = self._settled = False

    @property
    def message(self) -> Any:
        """As the broker's client gave it, with its attributes, headers, key or receipt handle."""
        return self._held.message

    @property
    def body(self) -> str | bytes:
        return self._held.body

    @property
    def attempt(self) -> int:
        """1 at the first delivery."""
        return self._held.attempt

    def ack(self) -> None:
        """Count the message as handled, however little was read. The broker hears at the end."""
        self._require_unsettled()
        self._acked = True

    def __enter__(self) -> Payload[T]:
        if self._awaits:
            raise TypeError("this delivery is from an async loop; use `async with`")
        self._require_unsettled()
        return self._payload

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        finish(self._settle(self, error))

    async def __aenter__(self) -> Payload[T]:
        self._require_unsettled()
        return self._payload

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._settle(self, error)

    def _require_unsettled(self) -> None:
        if self._settled:
            raise RuntimeError(
                "this delivery is already settled; use it once, before its `for` loop moves on"
            )
