"""What Celery and Dramatiq share: arguments and results that travel as tickets.

- A worker never changes the message, so a retry publishes the same tickets again.
- An argument travels as a ticket's text. A result travels as a ticket's JSON object, which no
  text that a task returns can be mistaken for.
- A list that holds results, as a chord's body gets, arrives as a list with a payload for each.
"""

from __future__ import annotations

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from typing import Any, NamedTuple

from claimcheck import ClaimCheck, ClaimCheckError, InvalidItem, InvalidTicket, Payload, Ticket

from .toolkit import failure_of, log_failure

OnInvalid = Callable[[Any, InvalidItem], object]
Receivers = Mapping[str, bool | None]
"""Whether each next task takes a result as a payload; None if it may, or gets it in a list."""

MIB = 1 << 20
REDIS_LIMIT = 512 * MIB
RABBITMQ_LIMIT = 16 * MIB
_ENVELOPE_BYTES = 8192
_RESULTS_HEADER = {"claimcheck": "results"}

delivering: ContextVar[tuple[TaskPayloads | None, Receivers]] = ContextVar(
    "delivering", default=(None, {})
)
"""The task that a worker is about to call, and who gets its result. Other calls are direct."""


def skip_rest(payload: Payload[Any]) -> None:
    """Say that the unread items are not needed, so that the task may succeed without them."""
    list(payload.batches(start=len(payload)))


def is_stream(value: object) -> bool:
    """Whether no serializer could carry it, so that it is meant as a payload."""
    table = any(hasattr(type(value), name) for name in ("__arrow_c_stream__", "collect_batches"))
    return table or isinstance(value, Iterator | Payload | Ticket)


def _is_result(value: object) -> bool:
    return type(value) is dict and "claimcheck" in value and "raw_bytes" in value


def _holds_results(value: object) -> bool:
    if type(value) is not list:
        return False
    # A long list of rows is not worth a second pass.
    first = islice((item for item in value if item is not None), 100)
    return any(_is_result(item) or type(item) is Payload for item in first)


def _as_result(ticket: Ticket) -> Any:
    return json.loads(str(ticket))


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None) -> Call:
        return cls(tuple(args or ()), dict(kwargs or {}))


class Parameter(NamedTuple):
    """A parameter of a task's function that takes a payload."""

    name: str
    position: int | None
    optional: bool
    item_type: Any

    def is_in(self, call: Call) -> bool:
        given = self.name in call.kwargs or self._is_positional(call)
        return given and not (self.optional and self.value(call) is None)

    def _is_positional(self, call: Call) -> bool:
        return self.position is not None and self.position < len(call.args)

    def value(self, call: Call) -> Any:
        if self.position is not None and self._is_positional(call):
            return call.args[self.position]
        return call.kwargs.get(self.name)

    def replaced(self, call: Call, value: object) -> Call:
        if self.position is not None and self._is_positional(call):
            before, after = call.args[: self.position], call.args[self.position + 1 :]
            return Call((*before, value, *after), call.kwargs)
        return Call(call.args, {**call.kwargs, self.name: value})


class TaskPayloads:
    """How one task's payload arguments and result are stored and opened."""

    def __init__(
        self,
        cc: ClaimCheck,
        function: Callable[..., Any],
        names: Sequence[str],
        item_type: Any,
        on_invalid: OnInvalid | None,
        returns_payload: bool,
        result_type: Any,
        log_details: bool,
        bound: bool = False,
    ) -> None:
        parameters = list(inspect.signature(function).parameters.values())[bound:]
        positional = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        types = item_type if isinstance(item_type, Mapping) else dict.fromkeys(names, item_type)
        if unknown := [name for name in names if name not in named]:
            raise ValueError(
                f"{function.__name__} has no parameter {unknown[0]!r};"
                " name the one that takes the list"
            )
        if stray := [name for name in types if name not in names]:
            raise ValueError(f"item_type names {stray[0]!r}, which is not a payload argument")
        if on_invalid is not None and not callable(on_invalid):
            raise TypeError(f"on_invalid must be a function, not {type(on_invalid).__name__}")
        self.cc, self.log_details = cc, log_details
        self.parameters = [
            Parameter(
                name,
                positional.index(name) if name in positional else None,
                named[name].default is None,
                types.get(name),
            )
            for name in dict.fromkeys(names)
        ]
        self.signature = inspect.Signature(parameters)
        self.returns_payload = (
            returns_payload or result_type is not None or inspect.isgeneratorfunction(function)
        )
        self._is_typed = item_type is not None
        self._result_type = result_type
        self._on_invalid = on_invalid

    def given(self, call: Call) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.is_in(call)]

    def takes(self, position: int) -> bool:
        return any(parameter.position == position for parameter in self.parameters)

    def hidden(self, call: Call) -> Call:
        """For a log: a ticket may hold its items."""
        for parameter in self.given(call):
            call = parameter.replaced(call, "<payload>")
        return call

    def require_room(self, limit: int, growth: float = 1) -> None:
        """JSON escapes can double a ticket; the transport then multiplies it by `growth`."""
        most = int((limit / growth - _ENVELOPE_BYTES) / 2 / max(len(self.parameters), 1))
        if self.cc.max_message_bytes > most:
            raise ValueError(
                f"max_message_bytes is {self.cc.max_message_bytes:,}, but a task message of"
                f" {limit:,} bytes has room for a ticket of {max(most, 0):,};"
                " lower it, or pass the real `broker_limit`"
            )

    # Sending

    def send(
        self, call: Call, parameters: Sequence[Parameter], publish: Callable[[Call], Any]
    ) -> Any:
        """Call `publish` with tickets in place. Through `wrap`, so its rules for errors hold."""
        if not parameters:
            return publish(call)
        first, *rest = parameters
        items, options = self._sendable(first, first.value(call))
        send = self.cc.wrap(lambda text: self.send(first.replaced(call, text), rest, publish))
        return send(items, **options).result

    def _sendable(self, parameter: Parameter, value: Any) -> tuple[Any, dict[str, Any]]:
        """A ticket, or items with the options to store them."""
        if isinstance(value, Payload) and value.ticket is not None:
            return value.ticket, {}
        if isinstance(value, Ticket | str) or _is_result(value):
            try:
                return self.cc.ticket(value), {}
            except InvalidTicket as error:
                raise InvalidTicket(
                    f"{parameter.name} takes a list, a generator or a ticket: {error}"
                ) from None
        if hasattr(value, "model_dump"):  # `wrap` would send it as a message of its own
            raise InvalidItem(f"{parameter.name} takes a list, not a model; pass the model's list")
        if _holds_results(value):
            parts = (_as_result(self._ticket(v)) if type(v) is Payload else v for v in value)
            return parts, {"header": _RESULTS_HEADER}
        # With `on_invalid`, one bad item must not stop the send.
        return value, {"item_type": None if self._on_invalid else parameter.item_type}

    def _ticket(self, items: Any, **options: Any) -> Ticket:
        stored = items.ticket if isinstance(items, Payload) else items
        return stored if isinstance(stored, Ticket) else self.cc.put(items, **options)

    # Running

    def run(
        self, function: Callable[..., Any], call: Call, signals: tuple[type[Exception], ...]
    ) -> Any:
        """Call `function` with payloads. `signals` are the framework's, and pass unchanged."""
        running, receivers = delivering.get()
        direct = running is not self
        opened, payloads = self._open(call, self._on_invalid, direct)
        token = delivering.set((None, {}))
        try:
            result = self._stored(
                function(*opened.args, **opened.kwargs), {} if direct else receivers
            )
        except signals:
            raise
        except Exception as error:
            if (failure := failure_of(payloads, error)) is None or failure is error:
                raise
            raise failure  # noqa: B904 (it keeps its own cause)
        finally:
            delivering.reset(token)
        if (failure := failure_of(payloads, None)) is not None:
            raise failure
        return self.open_result(result) if direct else result

    def _stored(self, result: Any, receivers: Receivers) -> Any:
        """A list stays one unless declared or awaited as a payload: its reader may expect one."""
        awaited = receivers and all(receivers.values()) and not _holds_results(result)
        declared = self.returns_payload and result is not None
        if not (declared or is_stream(result) or (awaited and type(result) is list)):
            return result
        if ordinary := [name for name, takes in receivers.items() if takes is False]:
            raise ClaimCheckError(
                f"{ordinary[0]} would get a ticket in place of the items; name its parameter as a"
                " payload argument, or have it ignore the result (.si() or pipe_ignore)"
            )
        return _as_result(self._ticket(result, item_type=self._result_type))

    def check(self, call: Call, read: bool) -> None:
        """Raise if a blob is not there or, with `read`, if an item cannot be read."""
        for payload in self._open(call, self._on_invalid and (lambda *_: None), False)[1]:
            if read and hasattr(payload, "__arrow_c_stream__") and not self._is_typed:
                for _ in payload.tables():  # not every table can be read as items
                    pass
            elif read:
                for _ in payload.batches(1000):
                    pass
            else:
                payload.verify()

    def log(self, text: str, error: BaseException, call: Call, **fields: Any) -> None:
        ids = []
        for parameter in self.given(call):
            if isinstance(value := parameter.value(call), str) or _is_result(value):
                with suppress(ClaimCheckError):
                    ids.append(self._sendable(parameter, value)[0].id)
        payload_id = ",".join(ids) or None
        log_failure(text, error, details=self.log_details, payload_id=payload_id, **fields)

    def open_result(self, value: Any) -> Any:
        return self.cc.open(value, self._result_type) if _is_result(value) else value

    def _open(
        self, call: Call, on_invalid: OnInvalid | None, direct: bool
    ) -> tuple[Call, list[Payload[Any]]]:
        payloads: list[Payload[Any]] = []

        def open_one(value: Any, item_type: Any) -> Any:
            if _holds_results(value):
                return [open_one(v, item_type) if _is_result(v) else v for v in value]
            plain = None
            if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
                items = list(value)  # from a sender without the adapter
                value, plain = "", lambda _: items
            elif not (isinstance(value, str | bytes) or _is_result(value)):
                raise InvalidTicket(f"the argument is a {type(value).__name__}, not a ticket")
            payload = self.cc.open(value, item_type, plain=plain, on_invalid=on_invalid)
            if payload.header == _RESULTS_HEADER:
                return open_one(list(self.cc.open(value)), item_type)
            payloads.append(payload)
            return payload

        for parameter in self.given(call):
            value = parameter.value(call)
            if isinstance(value, Payload) and parameter.item_type is None:
                payloads.append(value)
                continue
            # A pickled frame, from a sender without the adapter, would iterate as its labels.
            if (direct and not isinstance(value, str | bytes)) or hasattr(value, "columns"):
                value = parameter.value(self.send(call, [parameter], lambda sent: sent))
            call = parameter.replaced(call, open_one(value, parameter.item_type))
        return call, payloads


class SendsPages(ABC):
    _payloads: TaskPayloads

    @abstractmethod
    def _send_call(self, call: Call, options: dict[str, Any]) -> Any: ...

    def send_pages(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Store the payload once, and send one task for each of its batches.

        Gives the Celery results or Dramatiq messages. See `send_pages_with_options`.
        """
        return self.send_pages_with_options(args=args, kwargs=kwargs)

    def send_pages_with_options(
        self,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        batches: int = 1,
        **options: Any,
    ) -> list[Any]:
        """Send one task for every `batches` batches, each with the framework's `options`.

        The first payload argument is cut into pages; every task gets the others whole.
        An error of the broker carries the whole payload's `.ticket`.
        """
        payloads, call = self._payloads, Call.of(args, kwargs)
        if not payloads.parameters:
            raise TypeError("there is nothing to cut into pages; declare a payload argument")
        if not (first := payloads.parameters[0]).is_in(call):
            raise TypeError(f"there is nothing to cut into pages; pass {first.name}")
        if "task_id" in options:
            raise TypeError("each page is a task with an id of its own; leave out task_id")

        def publish(stored: Call) -> list[Any]:
            pages = payloads.cc.pages(first.value(stored), batches)
            return [self._send_call(first.replaced(stored, page), options) for page in pages]

        return list(payloads.send(call, payloads.given(call), publish))
