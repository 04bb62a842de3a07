"""AWS Lambda functions that SQS or SNS invokes."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import update_wrapper
from typing import Any

from claimcheck import ClaimCheck, ClaimCheckError

from ._consumer import AsyncConsumer, Consumer, Handler
from ._loop import Rules
from ._source import Held, Source, Take

_REPLY_SECONDS = 0.5
_context: ContextVar[Any] = ContextVar("context")


class RecordsFailed(ClaimCheckError):
    """Fails the invocation, so that AWS delivers its records again."""

    retryable = True


def current_context() -> Any:
    """Lambda's context object, inside a handler."""
    return _context.get()


def handler(
    cc: ClaimCheck,
    *,
    item_type: Any = None,
    plain: Callable[[Any], Any] | None = None,
    on_error: Callable[..., Any] | None = None,
    max_attempts: int | None = None,
    report_failures: bool = False,
) -> Callable[[Handler], Callable[[Any, Any], Any]]:
    """Turn `handle(payload)`, sync or async, into a Lambda handler.

    Set `report_failures` only if the event source mapping has ReportBatchItemFailures: without
    that, Lambda ignores the reply and deletes the records that failed.
    """
    if not isinstance(cc, ClaimCheck):
        raise TypeError("write the decorator as @aws_lambda.handler(cc)")
    rules = Rules(item_type=item_type, plain=plain, on_error=on_error, max_attempts=max_attempts)

    def decorate(handle: Handler) -> Callable[[Any, Any], Any]:
        def invoke(event: Any, context: Any = None) -> Any:
            source = _Source(event, context)
            token = _context.set(context)
            try:
                if inspect.iscoroutinefunction(handle):
                    import asyncio

                    asyncio.run(AsyncConsumer(cc, lambda: source, rules).arun(handle))
                else:
                    Consumer(cc, lambda: source, rules).run(handle)
            finally:
                _context.reset(token)
            return source.reply(report_failures)

        update_wrapper(invoke, handle)
        del invoke.__dict__["__wrapped__"]  # tools that read the signature must see two arguments
        return invoke

    return decorate


def _held(record: Any) -> Held:
    if "Sns" in record:
        return Held(record, record["Sns"]["Message"])
    if record["eventSource"] != "aws:sqs":
        raise KeyError("eventSource")
    attempt = int(record.get("attributes", {}).get("ApproximateReceiveCount", 1))
    return Held(record, record["body"], attempt)


class _Source(Source):
    """Hands out one event's records. Whatever is not acked has failed."""

    name = "lambda"

    def __init__(self, event: Mapping[str, Any], context: Any) -> None:
        try:
            records = [_held(record) for record in event["Records"]]
        except (KeyError, TypeError):
            raise ValueError("this is no SQS or SNS event; check the function's trigger") from None
        self._unacked = dict.fromkeys(records)
        self._ahead = iter(records)
        self._total = len(records)
        self._millis_left = getattr(context, "get_remaining_time_in_millis", None)
        self._began: float | None = None
        self._slowest = 0.0

    def receive(self, take: Take) -> None:
        held = next(self._ahead, None)
        if held is None or self._out_of_time():
            self.exhausted = True
        else:
            take(held)

    def _out_of_time(self) -> bool:
        """A timeout would fail the records that are done too. The first one always starts."""
        began, self._began = self._began, time.monotonic()
        if began is None or self._millis_left is None:
            return False
        self._slowest = max(self._slowest, self._began - began)
        return bool(self._millis_left() / 1000 < self._slowest + _REPLY_SECONDS)

    def ack(self, held: Held) -> None:
        del self._unacked[held]

    def give_back(self, held: Held, delay: float) -> None:
        self.exhausted = held.message.get("eventSourceARN", "").endswith(".fifo")

    def reply(self, report_failures: bool) -> Any:
        failed = [held.message for held in self._unacked]
        if failed and (not report_failures or any("Sns" in record for record in failed)):
            raise RecordsFailed(
                f"{len(failed)} of {self._total} records were not handled; the log says why"
            )
        return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in failed]}
