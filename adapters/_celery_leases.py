"""Keep a Celery worker's messages from being redelivered while it holds them.

A redelivered task runs twice, and if it fails, both copies send themselves again. Kombu has no
API to extend a lease or to tell a message's queue, so this module, and no other, relies on its
internals. That is why the `celery` extra bounds kombu's version:

- Redis: any worker puts back messages whose score in the `unacked_index` is too old.
- SQS: `delivery_info` has the queue's URL, and the delivery tag is the receipt handle.
- RabbitMQ: a consumer's `_active_tags` maps each queue to its consumer tag.
"""

from __future__ import annotations

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

QUEUE_HEADER = "claimcheck_queue"

_log = logging.getLogger("claimcheck.adapters")
_TICK = 0.25
_SQS_DEFAULT_LEASE = 30


class _Leases(ABC):
    """The messages that one channel holds, renewed on a thread that ends when there are none.

    The worker's own timer would not do, since the solo pool blocks it.
    """

    def __init__(self, channel: Any) -> None:
        self.channel = channel
        self._renewed: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._renewing = False

    @abstractmethod
    def _seconds(self, message: Any) -> float: ...

    @abstractmethod
    def _extend(self, message: Any) -> None: ...

    def hold(self, message: Any) -> None:
        with self._lock:
            self._renewed[message] = time.monotonic()
            if not self._renewing:
                threading.Thread(target=self._renew, name="claimcheck-leases", daemon=True).start()
                self._renewing = True

    def _still_held(self) -> list[tuple[Any, float]]:
        with self._lock:
            held = [entry for entry in self._renewed.items() if not entry[0].acknowledged]
            self._renewing = bool(held) and not self.channel.closed
            return held if self._renewing else []

    def _renew(self) -> None:
        while True:
            time.sleep(_TICK)
            if not (held := self._still_held()):
                return
            for message, renewed in held:
                now = time.monotonic()
                if now - renewed < self._seconds(message) / 4 or message.acknowledged:
                    continue
                with self._lock:
                    self._renewed[message] = now
                try:
                    self._extend(message)
                except Exception as error:
                    _log.warning("could not renew the lease of a task (%s)", type(error).__name__)


class _RedisLeases(_Leases):
    def _seconds(self, message: Any) -> float:
        return float(self.channel.visibility_timeout)

    def _extend(self, message: Any) -> None:
        with self.channel.conn_or_acquire() as client:
            now = {message.delivery_tag: time.time()}
            client.zadd(self.channel.unacked_index_key, now, xx=True)


class _SqsLeases(_Leases):
    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        self._timeouts: dict[str | None, int] = {}

    def _client(self, message: Any) -> Any:
        name = self.channel.canonical_queue_name(message.delivery_info["routing_key"])
        return self.channel.sqs(queue=name)

    def _seconds(self, message: Any) -> int:
        """The queue's own: Celery's setting applies only to a queue that it creates."""
        if (url := message.delivery_info.get("sqs_queue")) not in self._timeouts:
            try:
                ask = self._client(message).get_queue_attributes
                found = ask(QueueUrl=url, AttributeNames=["VisibilityTimeout"])["Attributes"]
                self._timeouts[url] = max(int(found["VisibilityTimeout"]), 1)
            except Exception as error:
                _log.warning("could not read a visibility timeout (%s)", type(error).__name__)
                self._timeouts[url] = _SQS_DEFAULT_LEASE
        return self._timeouts[url]

    def _extend(self, message: Any) -> None:
        self._client(message).change_message_visibility(
            QueueUrl=message.delivery_info["sqs_queue"],
            ReceiptHandle=message.delivery_tag,
            VisibilityTimeout=self._seconds(message),
        )


_LEASES: dict[str, Callable[[Any], _Leases]] = {"redis": _RedisLeases, "sqs": _SqsLeases}


def holding(receive: Callable[..., Any], driver: str, consumer: Any) -> Callable[..., Any]:
    """Wrap the function that a worker's main process calls with each message of a task."""
    leases: _Leases | None = None

    def receive_and_hold(message: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal leases
        if driver in _LEASES:
            if leases is None or leases.channel is not message.channel:
                leases = _LEASES[driver](message.channel)
            leases.hold(message)
        elif driver == "amqp":  # its exchange and routing key may lead to other queues too
            queues = {tag: name for name, tag in consumer.task_consumer._active_tags.items()}
            message.headers[QUEUE_HEADER] = queues.get(message.delivery_info.get("consumer_tag"))
        return receive(message, *args, **kwargs)

    return receive_and_hold
