"""Celery tasks with an argument that takes a list of any size."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from claimcheck import ClaimCheck, ClaimCheckError
from claimcheck._writing.wrap import sending
from claimcheck.errors import needs_extra

from ._celery_leases import renewing_leases
from . import StoppedShort
from ._tasks import (
    MIB,
    RABBITMQ_LIMIT,
    REDIS_LIMIT,
    Argument,
    Call,
    SendsPages,
    require_room,
    skip_rest,
)

with needs_extra("celery", "celery"):
    import celery
    from celery.exceptions import Reject, Retry
    from celery.utils.saferepr import saferepr

__all__ = ["PayloadTask", "StoppedShort", "payload_task", "skip_rest"]

OnError = Callable[[ClaimCheckError, Any], object]
"""Takes the error and Celery's request."""

_log = logging.getLogger("claimcheck")
_jitter = random.SystemRandom()
_ATTEMPTS = "claimcheck_attempts"
_LONGEST_DELAY = 600  # RabbitMQ and SQS give a held message 30 minutes
_LONGEST_PAUSE = 5
_BASE64 = 4 / 3
_LIMIT_AND_GROWTH = {
    "amqp": (RABBITMQ_LIMIT, 1),
    "redis": (REDIS_LIMIT, _BASE64),
    "sqs": (MIB, _BASE64**2),
}


class PayloadTask(SendsPages, celery.Task):  # type: ignore[misc]
    """The base of what `payload_task` makes."""

    acks_late = True
    reject_on_worker_lost = True
    run: Callable[..., Any]
    _on_error: OnError | None
    _broker_limit: int | None
    _driver: str | None = None

    def __init__(self) -> None:
        super().__init__()
        function = self.run

        # Inside `autoretry_for`, and out of sight of `request`, which a retry publishes again.
        @wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            return self._argument.run(function, Call(args, kwargs))

        self.run = run

    def _check_broker(self) -> None:
        """Not at import, when the app may not be configured yet."""
        if self._driver is not None or self.app.conf.task_always_eager:
            return
        with self.app.connection_for_write() as connection:  # lazy: this does not connect
            driver = connection.transport.driver_type
            if driver == "amqp" and not connection.transport_options.get("confirm_publish"):
                raise ValueError(
                    "without confirms RabbitMQ can drop a task unnoticed;"
                    ' set broker_transport_options = {"confirm_publish": True}'
                )
        limit, growth = _LIMIT_AND_GROWTH.get(driver, (MIB, _BASE64))
        require_room(self._argument.cc, self._broker_limit or limit, growth)
        self._driver = driver

    # Sending

    def apply_async(self, args: Any = None, kwargs: Any = None, *more: Any, **options: Any) -> Any:
        argument, call = self._argument, Call.of(args, kwargs)
        self._check_broker()
        ticket = argument.ticket(call) if self._needs_ticket(call) else None
        # Celery logs these, and an inline ticket holds the items.
        shown = argument.replaced(call, ticket or "<payload>") if argument.is_in(call) else call
        options.setdefault("argsrepr", saferepr(shown.args, self.app.amqp.argsrepr_maxsize))
        options.setdefault("kwargsrepr", saferepr(shown.kwargs, self.app.amqp.kwargsrepr_maxsize))
        if ticket is None:
            return super().apply_async(*call, *more, **options)
        with sending(ticket):
            return super().apply_async(*argument.with_ticket(call, ticket), *more, **options)

    def _send_call(self, call: Call, options: dict[str, Any]) -> Any:
        return self.apply_async(*call, **options)

    def signature(self, args: Any = None, *more: Any, **options: Any) -> Any:
        """A later step of a canvas travels inside earlier messages, so it needs its ticket now."""
        made, argument = super().signature(args, *more, **options), self._argument
        call = Call.of(made.args, made.kwargs)
        # Celery may yet put the result of another task in front of the positional arguments.
        settled = made.immutable or len(call.args) == argument.most_positional
        known = call if settled and argument.name not in call.kwargs else Call((), call.kwargs)
        if self._needs_ticket(known):
            known = argument.with_ticket(known, argument.ticket(known))
            made.args, made.kwargs = known.args or call.args, known.kwargs
        return made

    def _needs_ticket(self, call: Call) -> bool:
        """A retry sends what arrived as it is, even a plain list or garbage."""
        argument, request = self._argument, self.request
        arrived = argument.value(Call.of(request.args, request.kwargs))
        return argument.is_in(call) and (
            request.called_directly or argument.value(call) is not arrived
        )

    # Receiving

    def start_strategy(self, app: Any, consumer: Any, **options: Any) -> Any:
        self._check_broker()
        receive = super().start_strategy(app, consumer, **options)
        return renewing_leases(receive) if self._driver == "redis" and self.acks_late else receive

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except ClaimCheckError as error:
            if self.request.called_directly or self.request.is_eager:
                raise
            if not error.retryable:
                if self._on_error is not None:
                    if self._handed_over(self._on_error, error):
                        raise
                elif self._has_dead_letter_exchange():
                    raise Reject(error, requeue=False) from error
            raise self._send_again(error) from error

    def _handed_over(self, on_error: OnError, error: ClaimCheckError) -> bool:
        try:
            on_error(error, self.request)
        except Reject:
            raise
        except Exception:
            _log.exception("on_error of task %s failed", self.name)
            return False
        return True

    def _has_dead_letter_exchange(self) -> bool:
        delivery = self.request.delivery_info or {}
        route = delivery.get("exchange"), delivery.get("routing_key")
        queues = [
            queue
            for queue in self.app.amqp.queues.consume_from.values()
            if route in (("", queue.name), (getattr(queue.exchange, "name", ""), queue.routing_key))
        ]
        routed = ["x-dead-letter-exchange" in (queue.queue_arguments or {}) for queue in queues]
        return self._driver == "amqp" and bool(routed) and all(routed)

    def _send_again(self, error: ClaimCheckError) -> Exception:
        """Not `retry`: that gives up at `max_retries`, and drops the task if the publish fails."""
        request = self.request
        headers = request.as_execution_options()["headers"] or {}
        attempts = headers.get(_ATTEMPTS)
        attempts = attempts if isinstance(attempts, int) else 0
        delay = min(2 ** min(attempts, 10), _LONGEST_DELAY) * _jitter.uniform(0.75, 1)
        level = logging.WARNING if error.retryable else logging.ERROR
        _log.log(level, "task %s runs again in %.0f s: %s", self.name, delay, error)
        try:
            again = self.signature_from_request(
                request, countdown=delay, headers={**headers, _ATTEMPTS: attempts + 1}
            )
            again.apply_async()
        except Exception as failure:
            time.sleep(min(delay, _LONGEST_PAUSE))  # a requeue comes back at once
            return Reject(failure, requeue=True)  # type: ignore[no-any-return]
        return Retry(exc=error, when=delay, sig=again)  # type: ignore[no-any-return]


def payload_task(
    cc: ClaimCheck,
    app: celery.Celery,
    argument: str,
    *,
    item_type: Any = None,
    on_error: OnError | None = None,
    broker_limit: int | None = None,
    **options: Any,
) -> Callable[[Callable[..., Any]], PayloadTask]:
    """Like `app.task(**options)`, for a function whose `argument` is a `Payload`."""
    bases = PayloadTask, options.pop("base", None) or app.Task

    def declare(function: Callable[..., Any]) -> Any:
        members = {
            "_argument": Argument(cc, function, argument, item_type, bool(options.get("bind"))),
            "_on_error": staticmethod(on_error) if on_error else None,
            "_broker_limit": broker_limit,
        }
        return app.task(base=type("PayloadTask", bases, members), **options)(function)

    return declare
