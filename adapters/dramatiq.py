"""Dramatiq actors with an argument that takes a list of any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from claimcheck import (
    ClaimCheck,
    InvalidItem,
    InvalidTicket,
    KeyConflict,
    PayloadCorrupt,
    PayloadMissing,
    TooLarge,
)
from claimcheck._writing.wrap import sending
from claimcheck.errors import needs_extra

from . import StoppedShort
from ._tasks import RABBITMQ_LIMIT, REDIS_LIMIT, Argument, Call, SendsPages, require_room, skip_rest

with needs_extra("dramatiq", "dramatiq"):
    import dramatiq
    from dramatiq.middleware import Retries

__all__ = ["PayloadActor", "StoppedShort", "payload_actor", "skip_rest"]

_HOPELESS = (PayloadMissing, PayloadCorrupt, InvalidTicket, InvalidItem, TooLarge, KeyConflict)


class PayloadActor(SendsPages, dramatiq.Actor[..., Any]):
    """Made by `payload_actor`."""

    def __init__(self, fn: Callable[..., Any], *, argument: Argument, **settings: Any) -> None:
        self._argument = argument  # first: a running worker may call the actor once it is declared
        super().__init__(fn, **settings)

    def message_with_options(
        self, *, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None, **options: Any
    ) -> dramatiq.Message[Any]:
        argument, call = self._argument, Call.of(args, kwargs)
        if argument.is_in(call):
            call = argument.with_ticket(call, argument.ticket(call))
        return super().message_with_options(args=call.args, kwargs=call.kwargs, **options)

    def send_with_options(
        self, *, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None, **options: Any
    ) -> dramatiq.Message[Any]:
        argument, call = self._argument, Call.of(args, kwargs)
        if not argument.is_in(call):
            return self._send_call(call, options)
        ticket = argument.ticket(call)
        with sending(ticket):
            return self._send_call(argument.replaced(call, ticket), options)

    def _send_call(self, call: Call, options: dict[str, Any]) -> dramatiq.Message[Any]:
        return super().send_with_options(args=call.args, kwargs=call.kwargs, **options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._argument.run(super().__call__, Call(args, kwargs))


def payload_actor(
    cc: ClaimCheck,
    broker: dramatiq.Broker,
    argument: str,
    *,
    item_type: Any = None,
    broker_limit: int | None = None,
    **options: Any,
) -> Callable[[Callable[..., Any]], PayloadActor]:
    """Like `dramatiq.actor(**options)`, for a function whose `argument` is a `Payload`."""
    confirms = getattr(broker, "confirm_delivery", None)  # only RabbitMQ's broker has it
    if confirms is False:
        raise ValueError(
            "without confirms RabbitMQ can drop a message unnoticed;"
            " use RabbitmqBroker(confirm_delivery=True)"
        )
    if not any(isinstance(middleware, Retries) for middleware in broker.middleware):
        raise ValueError(
            "without retries a store outage would lose the message;"
            " add the Retries middleware to the broker first"
        )
    require_room(cc, broker_limit or (RABBITMQ_LIMIT if confirms else REDIS_LIMIT))
    # Dramatiq dead-letters what an actor `throws` at once, and retries the rest.
    throws = options.pop("throws", ())
    options["throws"] = (*(throws if isinstance(throws, tuple) else [throws]), *_HOPELESS)

    def build(function: Callable[..., Any], **settings: Any) -> PayloadActor:
        declared = Argument(cc, function, argument, item_type, bound=False)
        return PayloadActor(function, argument=declared, **settings)

    return dramatiq.actor(actor_class=build, broker=broker, **options)  # type: ignore[return-value]
