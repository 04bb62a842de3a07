"""What Celery and Dramatiq share: one argument that is sent as a ticket and arrives as a payload.

The message itself is never changed on the worker, so a retry publishes the same ticket again.
"""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from claimcheck import ClaimCheck, InvalidTicket, Payload, Ticket, TooLarge
from claimcheck._writing.wrap import sending

from . import StoppedShort

MIB = 1 << 20
REDIS_LIMIT = 512 * MIB
RABBITMQ_LIMIT = 16 * MIB
_ENVELOPE_BYTES = 8192


def skip_rest(payload: Payload[Any]) -> None:
    """Say that the unread items are not needed, so that the task may succeed without them."""
    list(payload.batches(start=len(payload)))


def require_room(cc: ClaimCheck, limit: int, growth: float = 1) -> None:
    """JSON escapes can double a ticket, before the transport makes it `growth` times as long."""
    most = int((limit / growth - _ENVELOPE_BYTES) / 2)
    if cc.max_message_bytes > most:
        raise ValueError(
            f"max_message_bytes is {cc.max_message_bytes:,}, but a task message of {limit:,} bytes"
            f" has room for a ticket of {max(most, 0):,}; lower it, or pass the real `broker_limit`"
        )


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Call:
        return cls(tuple(args or ()), dict(kwargs or {}))


class Argument:
    """The payload parameter of a task's function."""

    def __init__(
        self, cc: ClaimCheck, function: Callable[..., Any], name: str, item_type: Any, bound: bool
    ) -> None:
        parameters = list(inspect.signature(function).parameters.values())[bound:]
        positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        if name not in named:
            raise ValueError(
                f"{function.__name__} has no parameter {name!r}; name the one that takes the list"
            )
        self.cc = cc
        self.name = name
        self._item_type = item_type
        self._position = positional.index(name) if name in positional else None
        self._optional = named[name].default is None
        takes_any_number = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.most_positional = None if takes_any_number else len(positional)

    def is_in(self, call: Call) -> bool:
        given = self.name in call.kwargs or self._is_positional(call)
        return given and not (self._optional and self.value(call) is None)

    def _is_positional(self, call: Call) -> bool:
        return self._position is not None and self._position < len(call.args)

    def value(self, call: Call) -> Any:
        if self._position is not None and self._is_positional(call):
            return call.args[self._position]
        return call.kwargs.get(self.name)

    def replaced(self, call: Call, value: object) -> Call:
        if self._position is not None and self._is_positional(call):
            before, after = call.args[: self._position], call.args[self._position + 1 :]
            return Call((*before, value, *after), call.kwargs)
        return Call(call.args, {**call.kwargs, self.name: value})

    def ticket(self, call: Call) -> Ticket:
        """Stores the caller's items, unless they have a ticket already."""
        value = self.value(call)
        if isinstance(value, Payload) and value.ticket is not None:
            return value.ticket
        if isinstance(value, Ticket | str):
            try:
                return self.cc.ticket(value)
            except InvalidTicket as error:
                raise InvalidTicket(
                    f"{self.name} takes a list, a generator or a ticket: {error}"
                ) from None
        return self.cc.put(value, item_type=self._item_type)

    def with_ticket(self, call: Call, ticket: Ticket) -> Call:
        if len(text := str(ticket)) > self.cc.max_message_bytes:
            raise TooLarge(
                f"the ticket has {len(text):,} bytes, which is past this task's max_message_bytes;"
                " make it with the task's own ClaimCheck"
            )
        return self.replaced(call, text)

    def run(self, function: Callable[..., Any], call: Call) -> Any:
        if not self.is_in(call):
            return function(*call.args, **call.kwargs)
        payload = self._open(self.value(call))
        args, kwargs = self.replaced(call, payload)
        result = function(*args, **kwargs)
        if payload.unfinished:
            raise StoppedShort(
                f"the task returned before it had read all of {payload!r};"
                " read to the end, or call skip_rest(payload) if that is meant"
            )
        return result

    def _open(self, value: Any) -> Payload[Any]:
        if isinstance(value, Payload):
            return value
        if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
            items = list(value)  # from a direct call, or a sender without the adapter
            return self.cc.open("", self._item_type, plain=lambda _: items)
        return self.cc.open(value, self._item_type)


class SendsPages(ABC):
    _argument: Argument

    @abstractmethod
    def _send_call(self, call: Call, options: dict[str, Any]) -> Any: ...

    def send_pages(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Store the payload once, and send one task for each of its batches."""
        return self.send_pages_with_options(args=args, kwargs=kwargs)

    def send_pages_with_options(
        self,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        batches: int = 1,
        **options: Any,
    ) -> list[Any]:
        """One task for every `batches` batches. An error carries the whole payload's `.ticket`."""
        argument, call = self._argument, Call.of(args, kwargs)
        if not argument.is_in(call):
            raise TypeError(f"there is nothing to cut into pages; pass {argument.name}")
        if "task_id" in options:
            raise TypeError("each page is a task with an id of its own; leave out task_id")
        ticket = argument.ticket(call)
        with sending(ticket):
            pages = argument.cc.pages(ticket, batches)
            return [self._send_call(argument.replaced(call, page), options) for page in pages]
