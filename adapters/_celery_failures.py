"""What becomes of a Celery task that fails with one of the library's errors.

- The message is acked only once a copy is published, or the task has failed for good.
- There is one copy, and it goes to the same queue and waits where it blocks no other task.
- A copy runs the function only once its payloads can be read. So a task outlasts any outage,
  and a poison message stays on the queue, without repeating the function's side effects.
- A function runs at most 20 times for one message, even if it kills its worker.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import kombu
from celery.exceptions import Reject, Retry

from claimcheck import ClaimCheckError

from . import StoppedShort
from ._celery_leases import QUEUE_HEADER
from ._tasks import Call, TaskPayloads
from .toolkit import backoff

OnError = Callable[[ClaimCheckError, Any], object]
"""Takes the error and Celery's request."""

_ATTEMPTS, _RUNS, _POISON = "claimcheck_attempts", "claimcheck_runs", "claimcheck_poison"
_RETRIES = "claimcheck_retries"
_Queue: Any = kombu.Queue  # type: ignore[attr-defined]
_MOST_RUNS = 20
_LONGEST_DELAY = 600  # SQS delays a message by 15 minutes at most
_LONGEST_PAUSE = 5
_IMPATIENT = {"retry": False, "confirm_timeout": 10}


class Attempt:
    """One delivery of a task to a worker."""

    def __init__(self, task: Any, payloads: TaskPayloads, driver: str) -> None:
        self._task, self._request = task, task.request
        self._payloads = payloads
        self._driver = driver
        self._call = Call.of(self._request.args, self._request.kwargs)
        self._headers = self._request.headers or {}
        self._ran = False
        # The function's own retry copies the headers, but is a message of its own.
        self._runs = self._count(_RUNS) if self._count(_RETRIES) == self._request.retries else 0
        self._lost: ClaimCheckError | None = None

    def _count(self, header: str) -> int:
        count = self._headers.get(header)
        return count if isinstance(count, int) else 0

    def count_redelivery(self) -> None:
        """A killed worker counts nothing, so replace the message with a copy that has one run more.

        If the broker takes no copy, perhaps because it is full, the task just runs.
        """
        if (self._request.delivery_info or {}).get("redelivered"):
            error = ClaimCheckError("a worker stopped while it held the task")
            if self._runs + 1 >= _MOST_RUNS:
                self._lost = error
            elif retry := self._copy(error, 1, {_RUNS: self._runs + 1}, **_IMPATIENT):
                raise retry

    def begin(self) -> None:
        """Raise if the task failed before and would fail again."""
        if self._lost:
            self._ran = True
            raise self._lost
        if self._count(_ATTEMPTS):
            self._payloads.check(self._call, read=bool(self._count(_POISON)))
        self._ran = True

    def log(self, outcome: str, error: BaseException, level: int = logging.ERROR) -> None:
        request = self._request
        self._payloads.log(
            f"task {self._task.name} {outcome}",
            error,
            self._call,
            level=level,
            broker="celery",
            queue=self._queue_name(),
            message_id=request.id,
            attempt=request.retries + self._count(_ATTEMPTS) + 1,
        )

    def settle(self, error: ClaimCheckError, on_error: OnError | None) -> Any:
        """The exception that tells Celery what to do."""
        if error.retryable and not (self._ran and self._runs + 1 >= _MOST_RUNS):
            return self._send_again(error, poison=bool(self._count(_POISON)))
        outcome: Exception = error
        if isinstance(error, StoppedShort):  # the function's fault, not the message's
            pass
        elif on_error is None and self._has_dead_letter_exchange():
            outcome = Reject(error, requeue=False)
        elif not (on_error and self._handed_over(on_error, error)) and self._is_poison():
            return self._send_again(error, poison=True)
        self.log("failed", error)
        return outcome

    def _is_poison(self) -> bool:
        """Otherwise the error is the function's own, and waiting would not cure it."""
        if self._ran:
            with suppress(ClaimCheckError):
                self._payloads.check(self._call, read=True)
                return False
        return True

    def _handed_over(self, on_error: OnError, error: ClaimCheckError) -> bool:
        try:
            on_error(error, self._request)
        except Reject:
            self.log("was rejected", error)
            raise
        except Exception as failure:
            self.log("failed in on_error", failure)
            return False
        return True

    def _queue_name(self) -> Any:
        delivery = self._request.delivery_info or {}
        return self._headers.get(QUEUE_HEADER) or delivery.get("routing_key")

    def _has_dead_letter_exchange(self) -> bool:
        queue = self._task.app.amqp.queues.get(self._queue_name())
        arguments = getattr(queue, "queue_arguments", None) or {}
        return self._driver == "amqp" and "x-dead-letter-exchange" in arguments

    def _send_again(self, error: ClaimCheckError, poison: bool) -> Any:
        """Not `retry`: that gives up at `max_retries`, and drops the task if the publish fails."""
        attempts = self._count(_ATTEMPTS) + 1
        if not self._ways_to_wait(attempts):
            self.log("failed", error)
            return error
        counts = {_ATTEMPTS: attempts, _RUNS: self._runs + self._ran, _POISON: int(poison)}
        if retry := self._copy(error, attempts, counts):
            return retry
        time.sleep(backoff(attempts, 1, _LONGEST_PAUSE))  # a requeue comes back at once
        return Reject(error, requeue=True)

    def _copy(
        self, error: ClaimCheckError, step: int, counts: dict[str, int], **options: Any
    ) -> Any:
        """`Retry` once a copy is published, with the delay of that `step`; else None."""
        request, level = self._request, logging.WARNING if error.retryable else logging.ERROR
        headers = (request.as_execution_options()["headers"] or {}) | counts
        headers[_RETRIES] = request.retries
        for delay, route in self._ways_to_wait(step):
            try:
                again = self._task.signature_from_request(request, headers=headers)
                again.apply_async(**route, **options)
            except Exception as failure:
                self.log("could not be sent again", failure)
            else:
                self.log(f"is tried again in {delay} s", error, level)
                return Retry(exc=error, when=delay)
        return None

    def _ways_to_wait(self, attempts: int) -> list[tuple[int, dict[str, Any]]]:
        """Delays in whole seconds, each with the options to publish by; the best comes first."""
        name = self._queue_name()
        delay = math.ceil(backoff(attempts, 1, _LONGEST_DELAY, jitter=0.25))
        if self._driver == "sqs" and not name.endswith(".fifo"):
            return [(delay, {"DelaySeconds": delay})]
        if self._driver == "sqs":  # a waiting message holds up its group
            return [(delay, {"countdown": delay, "MessageGroupId": self._request.id})]
        if not self._headers.get(QUEUE_HEADER):
            exchange = (self._request.delivery_info or {}).get("exchange")
            queues = self._task.app.amqp.queues.consume_from.values()
            bound = [q for q in queues if exchange and getattr(q.exchange, "name", "") == exchange]
            if not bound or bound[0].exchange.type == "direct":
                return [(delay, {"countdown": delay})]
            if bound[0].exchange.type == "fanout":  # no queue: every worker would get the copy
                return []
            name = bound[0].name
        ways = [(delay, {**_straight_to(_Queue(name)), "declare": [], "countdown": delay})]
        # With a quorum queue the prefetch count is fixed, and tasks with a countdown would use it
        # up. Celery's own delay queues serve no direct exchange, which is its default.
        declared = [queue.queue_arguments or {} for queue in self._task.app.amqp.queues.values()]
        if self._driver == "amqp" and any(a.get("x-queue-type") == "quorum" for a in declared):
            delay = int(backoff(attempts, 1, _LONGEST_DELAY))
            ways.insert(0, (delay, _straight_to(_delay_queue(name, delay))))
        return ways


def _straight_to(queue: Any) -> dict[str, Any]:
    return {"queue": queue, "exchange": "", "exchange_type": "direct", "routing_key": queue.name}


def _delay_queue(name: str, seconds: int) -> Any:
    arguments = {
        "x-queue-type": "quorum",
        "x-message-ttl": seconds * 1000,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": name,
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # which at-least-once requires
    }
    return _Queue(f"{name}.delay.{seconds}s", queue_arguments=arguments)
