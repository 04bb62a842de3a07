"""Celery tasks whose arguments and results are lists of any size."""

from __future__ import annotations

import copy
import inspect
import logging
import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any

from claimcheck import ClaimCheck, ClaimCheckError

from . import StoppedShort
from ._celery_leases import holding
from ._tasks import (
    MIB,
    RABBITMQ_LIMIT,
    REDIS_LIMIT,
    Call,
    OnInvalid,
    Parameter,
    Receivers,
    SendsPages,
    TaskPayloads,
    delivering,
    is_stream,
    skip_rest,
)
from .toolkit import needs_extra

with needs_extra("celery", "celery"):
    import celery
    from celery.exceptions import Retry, TaskPredicate
    from celery.result import AsyncResult
    from celery.utils.saferepr import saferepr

    from ._celery_failures import Attempt, OnError

__all__ = ["PayloadTask", "StoppedShort", "payload_task", "skip_rest"]

_BASE64 = 4 / 3
_LIMIT_AND_GROWTH = {
    "amqp": (RABBITMQ_LIMIT, 1),
    "redis": (REDIS_LIMIT, _BASE64),
    "sqs": (MIB, _BASE64**2),
}


class _Result(AsyncResult):  # type: ignore[misc]
    """Opens a result that is a ticket."""

    payloads: TaskPayloads | None = None

    def _opened(self, value: Any) -> Any:
        return self.payloads.open_result(value) if self.payloads else value

    def get(self, *args: Any, **options: Any) -> Any:
        return self._opened(super().get(*args, **options))

    @property
    def result(self) -> Any:
        return self._opened(super().result)

    info, wait = result, get

    @property
    def supports_native_join(self) -> bool:
        """A group's native join would read the backend past `get`."""
        stores = self.payloads and self.payloads.returns_payload
        return not stores and bool(super().supports_native_join)


class PayloadTask(SendsPages, celery.Task):  # type: ignore[misc]
    """A Celery task with `send_pages`, made by `payload_task`."""

    acks_late = True
    reject_on_worker_lost = True
    run: Callable[..., Any]
    _on_error: OnError | None
    _broker_limit: int | None
    _driver = ""

    def __init__(self) -> None:
        super().__init__()
        function = self.run

        # Inside `autoretry_for`, and out of sight of `request`, which a retry publishes again.
        @wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            return self._payloads.run(function, Call(args, kwargs), (TaskPredicate,))

        self.run = run

    def _check_broker(self) -> None:
        """Not at import, when the app may not be configured yet."""
        if self._driver or self.app.conf.task_always_eager:
            return
        with self.app.connection_for_write() as connection:  # lazy: this does not connect
            driver = connection.transport.driver_type
            if driver == "amqp" and not connection.transport_options.get("confirm_publish"):
                raise ValueError(
                    "without confirms RabbitMQ can drop a task unnoticed;"
                    ' set broker_transport_options = {"confirm_publish": True}'
                )
        limit, growth = _LIMIT_AND_GROWTH.get(driver, (MIB, _BASE64))
        self._payloads.require_room(self._broker_limit or limit, growth)
        self._driver = driver

    # Sending

    def apply_async(self, args: Any = None, kwargs: Any = None, *more: Any, **options: Any) -> Any:
        """Store the payload arguments, then send as Celery does. A broker's error has `.ticket`."""
        self._check_broker()
        call, send, amqp = Call.of(args, kwargs), super().apply_async, self.app.amqp

        def publish(stored: Call) -> Any:
            shown = self._payloads.hidden(stored)
            options.setdefault("argsrepr", saferepr(shown.args, amqp.argsrepr_maxsize))
            options.setdefault("kwargsrepr", saferepr(shown.kwargs, amqp.kwargsrepr_maxsize))
            return send(*stored, *more, **options)

        return self._payloads.send(call, self._to_store(call, self._payloads.parameters), publish)

    def _send_call(self, call: Call, options: dict[str, Any]) -> Any:
        return self.apply_async(*call, **options)

    def signature(self, args: Any = None, *more: Any, **options: Any) -> Any:
        """Celery's signature, with each payload stored or copied as it is now."""
        made, payloads = super().signature(args, *more, **options), self._payloads
        call = Call.of(made.args, made.kwargs)
        # Celery may yet put the result of another task in front of the positional arguments.
        if made.immutable or not self._takes((None, *call.args), call.kwargs):
            known = payloads.parameters
        else:
            call, known = self._freeze_unsettled(call)
        made.args, made.kwargs = payloads.send(call, self._to_store(call, known), lambda sent: sent)
        return made

    def _takes(self, args: tuple[Any, ...], kwargs: dict[str, Any], whole: bool = False) -> bool:
        signature = self._payloads.signature
        try:
            (signature.bind if whole else signature.bind_partial)(*args, **kwargs)
        except TypeError:
            return False
        return True

    def _freeze_unsettled(self, call: Call) -> tuple[Call, list[Parameter]]:
        """Copy what could be another parameter's value, and pick what can only be a payload."""
        known = [p for p in self._payloads.parameters if p.name in call.kwargs]
        positions = {p.position: p for p in self._payloads.parameters if p not in known}
        stays, args = self._takes(*call, whole=True), list(call.args)
        for position, value in enumerate(call.args):
            here, behind = positions.get(position), positions.get(position + 1)
            if (parameter := (here or behind) if stays else (behind or here)) is None:
                continue
            if isinstance(value, list):
                if self._to_store(call, [parameter._replace(position=position)]):
                    args[position] = _snapshot(value)
            elif is_stream(value):
                known.append(parameter._replace(position=position))
            elif parameter is here and _is_indexed(value):
                known.append(parameter)
        return Call(tuple(args), call.kwargs), known

    def _to_store(self, call: Call, parameters: list[Parameter]) -> list[Parameter]:
        """A retry sends what arrived as it is, even a plain list or garbage."""
        given, request = [p for p in parameters if p.is_in(call)], self.request
        if request.called_directly:
            return given
        arrived = Call.of(request.args, request.kwargs)
        return [p for p in given if p.value(call) is not p.value(arrived)]

    def AsyncResult(self, task_id: str, **options: Any) -> Any:
        """The result of the task with this id. Its `get` opens a stored result as a `Payload`."""
        if super().AsyncResult.__func__ is not celery.Task.AsyncResult:  # the base has its own
            return super().AsyncResult(task_id, **options)
        result = _Result(task_id, backend=self.backend, app=self.app, **options)
        result.payloads = self._payloads
        return result

    # Receiving

    def start_strategy(self, app: Any, consumer: Any, **options: Any) -> Any:
        """Celery's hook at a worker's start. Raises `ValueError` for an unsafe broker setting."""
        self._check_broker()
        return holding(super().start_strategy(app, consumer, **options), self._driver, consumer)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.request.called_directly or self.request.is_eager:
            return super().__call__(*args, **kwargs)
        self._check_broker()  # a pool's process starts before the main one has looked
        attempt = Attempt(self, self._payloads, self._driver)
        attempt.count_redelivery()
        token = delivering.set((self._payloads, self._receivers()))
        try:
            attempt.begin()
            if inspect.iscoroutine(result := super().__call__(*args, **kwargs)):
                result.close()
                raise TypeError("Celery awaits nothing, so the task never ran; use a plain `def`")
            return result
        except ClaimCheckError as error:
            if (outcome := attempt.settle(error, self._on_error)) is error:
                raise
            raise outcome from error
        except Exception as error:
            if isinstance(error, Retry) and isinstance(error.exc, Exception):
                attempt.log("is retried", error.exc, logging.WARNING)
            elif not isinstance(error, TaskPredicate):
                attempt.log("failed", error)
            raise
        finally:
            delivering.reset(token)

    def _receivers(self) -> Receivers:
        request, tasks = self.request, self.app.tasks

        def takes(name: str) -> bool | None:
            task = tasks.get(name)
            return task and isinstance(task, PayloadTask) and task._payloads.takes(0)

        steps = [*(request.chain or ())[-1:], *(request.callbacks or ())]
        body = {name: takes(name) and None for name in _first_tasks(request.chord or ())}
        return {name: takes(name) for name in _first_tasks(steps)} | body


def _first_tasks(steps: Any) -> Iterator[str]:
    """The tasks, in one or several serialized signatures, that get a result as an argument."""
    for step in [steps] if isinstance(steps, dict) else steps:
        if kind := step.get("subtask_type"):
            inner = step["kwargs"].get("header" if kind == "chord" else "tasks", ())
            yield from _first_tasks(inner[:1] if kind == "chain" else inner)
        elif not step.get("immutable"):
            yield step["task"]


def _snapshot(rows: list[Any]) -> Any:
    try:
        return pickle.loads(pickle.dumps(rows))  # far quicker than deepcopy
    except Exception:  # such as a class that is local to a function
        return copy.deepcopy(rows)


def _is_indexed(value: object) -> bool:
    """A queryset, a range or an array: a sequence that Celery's JSON cannot carry."""
    sequence = hasattr(value, "__getitem__") and hasattr(value, "__len__")
    return sequence and not isinstance(value, str | bytes | tuple | Mapping)


def payload_task(
    cc: ClaimCheck,
    app: celery.Celery,
    *arguments: str,
    item_type: Any = None,
    on_invalid: OnInvalid | None = None,
    returns_payload: bool = False,
    result_type: Any = None,
    on_error: OnError | None = None,
    broker_limit: int | None = None,
    log_details: bool = False,
    **options: Any,
) -> Callable[[Callable[..., Any]], PayloadTask]:
    """Like `app.task(**options)`, for a function whose `arguments` arrive as `Payload`s.

    Args:
        arguments: The names of the parameters that take a list, a generator, a table or a ticket.
        item_type: The type of their items, or a dict with one for each name.
        on_invalid: Gets each item that fails its type, and the error; reading goes on.
        returns_payload: Store the returned list, and keep only its ticket as the result.
            A generator, table or `Payload` is always stored. `get()` gives a `Payload`.
        result_type: The type of the result's items. Implies `returns_payload`.
        on_error: Takes over a message that cannot succeed; gets the error and Celery's request.
        broker_limit: The broker's largest message in bytes, if it is not the default.
        log_details: Add the exception's text and traceback, which may quote items, to the log.

    Raises:
        ValueError: For a name that is no parameter. At the first send or a worker's start, also
            for RabbitMQ without confirms, or tickets that may not fit in a message.
    """
    settings = item_type, on_invalid, returns_payload, result_type, log_details
    bases = PayloadTask, options.pop("base", None) or app.Task

    def declare(function: Callable[..., Any]) -> Any:
        payloads = TaskPayloads(cc, function, arguments, *settings, bound=bool(options.get("bind")))
        members: dict[str, Any] = {
            "_payloads": payloads,
            "_on_error": staticmethod(on_error) if on_error else None,
            "_broker_limit": broker_limit,
        }
        if payloads.returns_payload:  # Celery logs a result; a ticket may hold items
            members["resultrepr_maxsize"] = 64
        return app.task(base=type("PayloadTask", bases, members), **options)(function)

    return declare
