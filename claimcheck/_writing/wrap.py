"""Wrap a function that sends text, so that it sends lists."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from .._format.ticket import Ticket
from .._runtime import steps
from .._runtime.steps import Steps
from .._transfer.context import Context
from .._transfer.upload import require_fit
from . import put


class Sent(NamedTuple):
    ticket: Ticket
    result: Any
    """What the wrapped function returned."""


class Send(Protocol):
    def __call__(
        self,
        items: Any,
        /,
        *,
        header: Mapping[str, Any] | None = None,
        item_type: Any = None,
        idempotency_key: str | None = None,
        **send_options: Any,
    ) -> Sent: ...


AsyncSend = Callable[..., Awaitable[Sent]]


@contextmanager
def sending(ticket: Ticket) -> Iterator[None]:
    """Put the ticket on any error as `.ticket`: the message may have got through all the same."""
    try:
        yield
    except BaseException as error:
        error.__dict__["ticket"] = ticket
        raise


def _ticket_for(
    context: Context, items: Any, options: dict[str, Any], awaits: bool
) -> Steps[Ticket]:
    """Takes put's options out of `options`."""
    ours = {name: options.pop(name, None) for name in ("header", "item_type", "idempotency_key")}
    if not isinstance(items, Ticket):
        return (yield from put.put(context, items, awaits, **ours))
    if any(value is not None for value in ours.values()):
        raise ValueError("a ticket is sent as it is; leave out header, item_type and the key")
    return require_fit(items, context.max_message_bytes)


def wrap(context: Context, send: Callable[..., Any]) -> Any:
    if not callable(send):
        raise TypeError(f"send must be a function that sends text, not {type(send).__name__}")

    def send_list(items: Any, /, **options: Any) -> Sent:
        ticket = steps.run(_ticket_for(context, items, options, False))
        with sending(ticket):
            result = send(str(ticket), **options)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(
                    "send returned a coroutine, so nothing was sent; wrap an `async def` instead"
                )
        return Sent(ticket, result)

    async def asend_list(items: Any, /, **options: Any) -> Sent:
        ticket = await steps.arun(_ticket_for(context, items, options, True))
        with sending(ticket):
            return Sent(ticket, await send(str(ticket), **options))

    return asend_list if is_async(send) else send_list


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
