"""RabbitMQ, through pika's thread-safe `Connection`. Each producer and loop opens a channel."""

from __future__ import annotations

import heapq
import queue
import threading
import time
from collections.abc import Collection
from typing import Any

from claimcheck import ClaimCheck, TooLarge
from claimcheck.errors import needs_extra, quoted

from ._consumer import Consumer
from ._loop import Rules
from ._producer import NotSent, Options, Outgoing, Outlet, Producer, require_known
from ._source import Held, Source, Take, require_between, require_seconds

with needs_extra("rabbitmq", "pika"):
    import pika

_DEFAULT_LIMIT = 16 << 20
_PROPERTY_BYTES = 131_072 - 20
"""Properties do not count towards the limit, but must fit in one frame."""
_POLL_SECONDS = 0.1
_MOST_DELAYED = 1000


def producer(
    cc: ClaimCheck,
    connection: Any,
    routing_key: str,
    *,
    exchange: str = "",
    limit: int = _DEFAULT_LIMIT,
    timeout: float = 30,
) -> Producer:
    """`send(items, routing_key=, properties=)`. `limit` is the server's `max_message_size`."""
    _require_thread_safe(connection)
    require_seconds("timeout", timeout)
    return Producer(cc, _Outlet(connection, exchange, routing_key, limit, timeout))


def consumer(
    cc: ClaimCheck,
    connection: Any,
    queue: str,
    *,
    prefetch: int = 1,
    ordered: bool = False,
    dead_letter: bool = False,
    **rules: Any,
) -> Consumer:
    """Set `dead_letter` only if the queue has a dead-letter exchange, which AMQP cannot show."""
    checked = Rules(**rules)
    _require_thread_safe(connection)
    require_between("prefetch", prefetch, 1, 1 if ordered else 1000)
    if not isinstance(dead_letter, bool):
        raise TypeError("dead_letter is True or False here; the queue's own settings say where to")
    return Consumer(cc, lambda: _Source(connection, queue, prefetch, ordered, dead_letter), checked)


def _require_thread_safe(connection: Any) -> None:
    if not isinstance(connection, pika.Connection):
        raise TypeError(
            f"pass a pika.Connection (pika 1.5 or later), not {type(connection).__name__}:"
            " only that keeps its heartbeat going while a handler runs"
        )


class _Outlet(Outlet):
    def __init__(
        self, connection: Any, exchange: str, key: str, limit: int, timeout: float
    ) -> None:
        self.limit = limit
        self._connection = connection
        self._exchange = exchange
        self._key = key
        self._timeout = timeout
        self._turn = threading.Lock()  # a return names no delivery tag, so one publish at a time
        self._channel: Any = None
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def overhead(self, options: Options) -> int:
        require_known(options, "routing_key", "properties")
        properties = options.get("properties")
        if properties is not None and sum(map(len, properties.encode())) > _PROPERTY_BYTES:
            raise TooLarge("the properties are past AMQP's frame of 128 KiB; shorten the headers")
        return 0

    def publish(self, message: Outgoing) -> None:
        key = message.options.get("routing_key", self._key)
        properties = message.options.get("properties") or pika.BasicProperties(
            content_type="application/json", delivery_mode=2, message_id=message.id
        )
        with self._turn:
            if self._channel is None or self._channel.is_closed:
                self._open()
            try:
                self._channel.basic_publish(self._exchange, key, message.text, properties, True)
                self._await_confirm(key)
            except BaseException:
                self._drop_channel()  # a late reply must not pass for the next message's
                raise

    def _open(self) -> None:
        replies = self._replies = queue.SimpleQueue()
        channel = self._connection.channel()
        channel.add_on_return_callback(lambda _channel, method, *_: replies.put(method))
        channel.confirm_delivery(lambda frame: replies.put(frame.method))
        self._channel = channel

    def _await_confirm(self, key: str) -> None:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if self._channel.is_closed:
                    raise NotSent(
                        "RabbitMQ closed the channel; check the connection, the exchange"
                        f" {quoted(self._exchange)}, the permissions and `limit`"
                    ) from None
                continue
            if isinstance(reply, pika.spec.Basic.Ack):
                return
            if isinstance(reply, pika.spec.Basic.Return):
                raise NotSent(f"no queue takes the routing key {quoted(key)}; declare or bind one")
            raise NotSent("RabbitMQ refused the message, perhaps for a full queue; send it later")
        raise NotSent(f"RabbitMQ did not confirm in {self._timeout} s; send the ticket again")

    def _drop_channel(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.abort(timeout=1)

    def close(self) -> None:
        with self._turn:
            self._drop_channel()


class _Source(Source):
    """AMQP has no delayed nack, so a message given back stays here unacked until it is due."""

    name = "rabbitmq"
    tick = 1.0

    def __init__(
        self, connection: Any, name: str, prefetch: int, ordered: bool, dead_letter: bool
    ) -> None:
        self._connection = connection
        self._queue = name
        self._prefetch = prefetch
        self._ordered = ordered
        self._dead_letter = dead_letter
        self._channel: Any = None
        self._tag: str | None = None
        self._arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._delayed: list[tuple[float, int]] = []
        self._delaying = threading.Lock()
        self._needs_credit = True
        self._failures: dict[int, int] = {}
        """By the body's hash, since classic queues count no deliveries."""

    def receive(self, take: Take) -> None:
        if self._channel is None:
            self._channel = self._connection.channel()
            self._channel.basic_qos(prefetch_count=self._prefetch)
            self._channel.add_on_cancel_callback(lambda _: self._arrived.put(None))
        if self._channel.is_closed:
            raise ConnectionError("RabbitMQ closed the channel; reconnect and consume again")
        self._nack_due()
        if self._needs_credit and self._arrived.empty() and len(self._delayed) < _MOST_DELAYED:
            self._subscribe()
        try:
            message = self._arrived.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return
        if message is None:
            raise ConnectionError(
                f"RabbitMQ cancelled the consumer; is {quoted(self._queue)} gone?"
            )
        method, properties, body = message
        counted = (properties.headers or {}).get("x-delivery-count")
        before = max(counted if isinstance(counted, int) else 0, method.redelivered)
        if method.redelivered:
            before = max(before, self._failures.get(hash(body), 0))
        take(Held(message, body, before + 1))

    def _subscribe(self) -> None:
        """Delayed messages use up a subscription's prefetch; a new one has all of its own."""
        old, self._needs_credit = self._tag, False
        self._tag = self._channel.basic_consume(
            self._queue, lambda _channel, *message: self._arrived.put(message)
        )
        if old is not None:  # second, or an auto-delete queue would go
            self._channel.basic_cancel(old)

    def _nack_due(self) -> None:
        with self._delaying:
            while self._delayed and self._delayed[0][0] <= time.monotonic():
                self._channel.basic_nack(heapq.heappop(self._delayed)[1], requeue=True)

    def renew(self, held: Collection[Held]) -> None:
        self._nack_due()

    def ack(self, held: Held) -> None:
        if self._channel.is_closed:
            raise ConnectionError("RabbitMQ closed the channel, and has requeued the message")
        self._channel.basic_ack(held.message[0].delivery_tag)
        if self._failures:
            self._failures.pop(hash(held.body), None)

    def ack_confirmed(self, held: Held) -> None:
        self.ack(held)
        self._channel.queue_declare(self._queue, passive=True)  # answered after the ack

    def give_back(self, held: Held, delay: float) -> None:
        self._failures[hash(held.body)] = held.attempt
        if len(self._failures) > 10 * _MOST_DELAYED:
            del self._failures[next(iter(self._failures))]
        with self._delaying:
            heapq.heappush(self._delayed, (time.monotonic() + delay, held.message[0].delivery_tag))
        self._needs_credit = not self._ordered

    def dead_letter(self, held: Held) -> bool:
        if self._dead_letter:
            self._channel.basic_reject(held.message[0].delivery_tag, requeue=False)
        return self._dead_letter

    def fans_out(self, held: Held) -> bool:
        """Only the default exchange is sure to reach one queue, and then only without CC."""
        method, properties, _ = held.message
        return bool(method.exchange or "CC" in (properties.headers or ()))

    def close(self) -> None:
        if self._channel is not None:
            self._channel.abort()  # requeues whatever is unacked
