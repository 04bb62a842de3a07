"""Dramatiq actors whose arguments and results are lists of any size."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from claimcheck import ClaimCheck, ClaimCheckError

from . import StoppedShort
from ._tasks import (
    RABBITMQ_LIMIT,
    REDIS_LIMIT,
    Call,
    OnInvalid,
    SendsPages,
    TaskPayloads,
    delivering,
    skip_rest,
)
from .toolkit import needs_extra

with needs_extra("dramatiq", "dramatiq"):
    import dramatiq
    from dramatiq.middleware import Retries, SkipMessage

__all__ = ["PayloadActor", "StoppedShort", "payload_actor", "skip_rest"]

_SIGNALS = (dramatiq.Retry, dramatiq.RateLimitExceeded, SkipMessage)
_by_actor: WeakValueDictionary[str, TaskPayloads] = WeakValueDictionary()


def _hide_payloads(record: logging.LogRecord) -> bool:
    """A worker logs a failed message's arguments, and a ticket may hold its items."""
    message, *rest = record.args if isinstance(record.args, tuple) and record.args else [None]
    if isinstance(message, dramatiq.MessageProxy) and message.actor_name in _by_actor:
        shown = _by_actor[message.actor_name].hidden(Call.of(message.args, message.kwargs))
        record.args = message.copy(args=shown.args, kwargs=shown.kwargs), *rest
    return True


class _ByRetryable(type):
    def __instancecheck__(cls, error: object) -> bool:
        return isinstance(error, ClaimCheckError) and not error.retryable


class _Permanent(Exception, metaclass=_ByRetryable):
    """For `throws`, which takes classes and dead-letters their instances at once."""


class _Deliveries(dramatiq.Middleware):
    """Tells a worker's call from a direct one, and logs its failure."""

    def before_process_message(self, broker: dramatiq.Broker, message: Any) -> None:
        actor = broker.actors.get(message.actor_name)
        receivers, target = {}, message.options.get("pipe_target")
        if actor and target and (taker := broker.actors.get(target["actor_name"])):
            takes = isinstance(taker, PayloadActor) and taker._payloads.takes(len(target["args"]))
            if not (target["options"].get("pipe_ignore") or actor.options.get("pipe_ignore")):
                receivers[taker.actor_name] = takes
        delivering.set((actor._payloads if isinstance(actor, PayloadActor) else None, receivers))

    def after_process_message(
        self,
        broker: dramatiq.Broker,
        message: Any,
        *,
        result: Any = None,
        exception: BaseException | None = None,
    ) -> None:
        delivering.set((None, {}))
        actor = broker.actors.get(message.actor_name)
        if isinstance(actor, PayloadActor) and exception and not isinstance(exception, _SIGNALS):
            actor._payloads.log(
                f"actor {actor.actor_name} failed",
                exception,
                Call.of(message.args, message.kwargs),
                broker="dramatiq",
                queue=message.queue_name,
                message_id=message.message_id,
                attempt=message.options.get("retries", 0) + 1,  # Retries, added before, runs after
            )


def _message_class(payloads: TaskPayloads) -> type[dramatiq.Message[Any]]:
    """A class for each actor, since a pipeline's copies keep only that and Dramatiq's fields."""

    class Message(dramatiq.Message[Any]):
        def get_result(self, **options: Any) -> Any:
            return payloads.open_result(super().get_result(**options))

        def __eq__(self, other: object) -> bool:
            return isinstance(other, dramatiq.Message) and self.asdict() == other.asdict()

    return Message


class PayloadActor(SendsPages, dramatiq.Actor[..., Any]):
    """A Dramatiq actor with `send_pages`, made by `payload_actor`."""

    def __init__(self, fn: Callable[..., Any], *, payloads: TaskPayloads, **settings: Any) -> None:
        # First, since a running worker may call the actor once it is declared.
        self._payloads = _by_actor[settings["actor_name"]] = payloads
        self._message_class = _message_class(payloads)
        logging.getLogger("dramatiq.worker.WorkerThread").addFilter(_hide_payloads)
        super().__init__(fn, **settings)

    def message_with_options(
        self, *, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None, **options: Any
    ) -> dramatiq.Message[Any]:
        """Store the payload arguments, and give a message that holds their tickets."""
        call = Call.of(args, kwargs)
        call = self._payloads.send(call, self._payloads.given(call), lambda stored: stored)
        message = super().message_with_options(args=call.args, kwargs=call.kwargs, **options)
        return self._message_class(**message.asdict())

    def send_with_options(
        self, *, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None, **options: Any
    ) -> dramatiq.Message[Any]:
        """Store the payload arguments, then send. A broker's error has `.ticket`."""
        payloads, call = self._payloads, Call.of(args, kwargs)
        message: dramatiq.Message[Any] = payloads.send(
            call, payloads.given(call), lambda stored: self._send_call(stored, options)
        )
        return message

    def _send_call(self, call: Call, options: dict[str, Any]) -> dramatiq.Message[Any]:
        return super().send_with_options(args=call.args, kwargs=call.kwargs, **options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._payloads.run(super().__call__, Call(args, kwargs), _SIGNALS)


def payload_actor(
    cc: ClaimCheck,
    broker: dramatiq.Broker,
    *arguments: str,
    item_type: Any = None,
    on_invalid: OnInvalid | None = None,
    returns_payload: bool = False,
    result_type: Any = None,
    broker_limit: int | None = None,
    log_details: bool = False,
    **options: Any,
) -> Callable[[Callable[..., Any]], PayloadActor]:
    """Like `dramatiq.actor(**options)`, for a function whose `arguments` arrive as `Payload`s.

    Args:
        arguments: The names of the parameters that take a list, a generator, a table or a ticket.
        item_type: The type of their items, or a dict with one for each name.
        on_invalid: Gets each item that fails its type, and the error; reading goes on.
        returns_payload: Store the returned list, and keep only its ticket as the result.
            A generator, table or `Payload` is always stored. `get_result()` gives a `Payload`.
        result_type: The type of the result's items. Implies `returns_payload`.
        broker_limit: The broker's largest message in bytes, if it is not the default.
        log_details: Add the exception's text and traceback, which may quote items, to the log.

    Raises:
        ValueError: For a name that is no parameter, a broker without confirms or `Retries`, or
            tickets that may not fit in a message.
    """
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
    if not any(isinstance(middleware, _Deliveries) for middleware in broker.middleware):
        broker.add_middleware(_Deliveries())
    throws = options.pop("throws", ())
    options["throws"] = (*(throws if isinstance(throws, tuple) else [throws]), _Permanent)

    def build(function: Callable[..., Any], **settings: Any) -> PayloadActor:
        declared = item_type, on_invalid, returns_payload, result_type, log_details
        payloads = TaskPayloads(cc, function, arguments, *declared)
        payloads.require_room(broker_limit or (RABBITMQ_LIMIT if confirms else REDIS_LIMIT))

        @wraps(function)
        async def store_yielded(*args: Any, **kwargs: Any) -> Any:
            return await cc.aput(function(*args, **kwargs), item_type=result_type)

        fn = store_yielded if inspect.isasyncgenfunction(function) else function
        return PayloadActor(fn, payloads=payloads, **settings)

    return dramatiq.actor(actor_class=build, broker=broker, **options)  # type: ignore[return-value]
