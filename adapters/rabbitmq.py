"""RabbitMQ, through pika's thread-safe `Connection`. Each producer and loop opens a channel."""

from __future__ import annotations

import copy
import heapq
import queue
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from claimcheck import ClaimCheck, TooLarge

from . import Consumer, ConsumerOptions, Incoming, NotSent, Outgoing, Producer, Publisher, Receiver
from .toolkit import (
    log_failure,
    needs_extra,
    quoted,
    require_between,
    require_known,
    require_seconds,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


with needs_extra("rabbitmq", "pika"):
    import pika

_DEFAULT_LIMIT = 16 << 20
_PROPERTY_BYTES = 131_072 - 200
"""Properties do not count towards the limit, but must fit in one frame beside those we add."""
_POLL_SECONDS = 0.1
_MOST_RETURNS = 15
"""From RabbitMQ 4.0, a quorum queue drops a message that was returned 20 times."""
_LONGEST_HOLD = 900
"""Seconds that a message may wait unacked, well within the default `consumer_timeout`."""
_COUNTERS = ("x-delivery-count", "x-acquired-count")
_EARLIER_ATTEMPTS = "x-claimcheck-attempts"


def producer(
    cc: ClaimCheck,
    connection: Any,
    routing_key: str,
    *,
    exchange: str = "",
    limit: int = _DEFAULT_LIMIT,
    timeout: float = 30,
) -> Producer:
    """`send(items, routing_key=, properties=)`. `limit` is the server's `max_message_size`.

    A send raises `NotSent` if no queue takes the message, or after `timeout` seconds unconfirmed.
    """
    _require_thread_safe(connection)
    require_seconds("timeout", timeout)
    return Producer(cc, _Publisher(connection, exchange, routing_key, limit, timeout))


def consumer(
    cc: ClaimCheck,
    connection: Any,
    queue: str,
    *,
    prefetch: int = 1,
    ordered: bool = False,
    dead_letter: bool = False,
    **options: Unpack[ConsumerOptions],
) -> Consumer:
    """A consumer of `queue`. With `ordered`, no message passes one that waits for its retry.

    `dead_letter` says that the queue has a dead-letter exchange, which AMQP cannot show; poison
    messages are then rejected. `ConsumerOptions` describes the other options.
    """
    _require_thread_safe(connection)
    require_between("prefetch", prefetch, 1, 1 if ordered else 1000)
    if not isinstance(dead_letter, bool):
        raise TypeError("dead_letter is True or False here; the queue's own settings say where to")
    return Consumer(
        cc, lambda: _Receiver(connection, queue, prefetch, ordered, dead_letter), **options
    )


def _require_thread_safe(connection: Any) -> None:
    if not isinstance(connection, pika.Connection):
        raise TypeError(
            f"pass a pika.Connection (pika 1.5 or later), not {type(connection).__name__}:"
            " only that keeps its heartbeat going while a handler runs"
        )


@dataclass
class _Publisher(Publisher):
    _connection: Any
    _exchange: str
    _key: str
    limit: int
    _timeout: float

    def __post_init__(self) -> None:
        self._turn = threading.Lock()  # a return names no delivery tag, so one publish at a time
        self._channel: Any = None
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def overhead(self, options: Mapping[str, Any]) -> int:
        require_known(options, "routing_key", "properties")
        properties = options.get("properties")
        if properties is not None and sum(map(len, properties.encode())) > _PROPERTY_BYTES:
            raise TooLarge("the properties are past AMQP's frame of 128 KiB; shorten the headers")
        return 0

    def publish(self, message: Outgoing) -> None:
        key = message.options.get("routing_key", self._key)
        properties = copy.copy(message.options.get("properties")) or pika.BasicProperties()
        ours = {"content_type": "application/json", "delivery_mode": 2, "message_id": message.id}
        for name, value in ours.items():
            if getattr(properties, name) is None:
                setattr(properties, name, value)
        self.send(key, message.text, properties)

    def send(self, key: str, body: str | bytes, properties: Any) -> None:
        with self._turn:
            if self._channel is None or self._channel.is_closed:
                self._open()
            try:
                self._channel.basic_publish(self._exchange, key, body, properties, True)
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


@dataclass
class _Receiver(Receiver):
    """AMQP has no delayed nack, so a message that failed stays here unacked until it is due."""

    broker = "rabbitmq"
    renew_every = 1.0
    _connection: Any
    queue: str
    _prefetch: int
    _ordered: bool
    _dead_letter: bool

    def __post_init__(self) -> None:
        self._channel: Any = None
        self._tag: str | None = None
        self._arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._delayed: list[tuple[float, int]] = []
        self._delaying = threading.Lock()
        self._needs_credit = True
        self._tail = _Publisher(self._connection, "", self.queue, _DEFAULT_LIMIT, 30)

    def receive(self) -> list[Incoming]:
        if self._channel is None:
            self._channel = self._connection.channel()
            self._channel.basic_qos(prefetch_count=self._prefetch)
            self._channel.add_on_cancel_callback(lambda _: self._arrived.put(None))
        if self._channel.is_closed:
            raise ConnectionError("RabbitMQ closed the channel; reconnect and consume again")
        self._nack_due()
        if self._needs_credit and self._arrived.empty():
            self._subscribe()
        try:
            message = self._arrived.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return []
        if message is None:
            self._resubscribe()
            return []
        method, properties, body = message
        # A classic queue counts no deliveries, and leaves that to the consumer.
        returns = max(1, *(_count(properties, name) for name in _COUNTERS)) * method.redelivered
        attempt = _count(properties, _EARLIER_ATTEMPTS) + returns + 1
        return [Incoming(message, body, properties.message_id, attempt)]

    def _resubscribe(self) -> None:
        """The server cancels a consumer when its queue fails over, or is deleted."""
        self._tag = None
        try:
            self._subscribe()
        except pika.exceptions.AMQPChannelError as error:
            raise ConnectionError(
                f"RabbitMQ cancelled the consumer; is {quoted(self.queue)} gone?"
            ) from error

    def _subscribe(self) -> None:
        """Delayed messages use up a subscription's prefetch; a new one has all of its own."""
        old, self._needs_credit = self._tag, False
        self._tag = self._channel.basic_consume(
            self.queue, lambda _channel, *message: self._arrived.put(message)
        )
        if old is not None:  # second, or an auto-delete queue would go
            self._channel.basic_cancel(old)

    def _nack_due(self) -> None:
        with self._delaying:
            while True:
                if not self._delayed or self._delayed[0][0] > time.monotonic():
                    return
                # From RabbitMQ 4.3, only a reject counts towards the queue's delivery limit.
                requeue = (
                    self._channel.basic_reject if self._dead_letter else self._channel.basic_nack
                )
                requeue(heapq.heappop(self._delayed)[1], requeue=True)

    def renew(self, incoming: Collection[Incoming]) -> None:
        self._nack_due()

    def ack(self, incoming: Incoming) -> None:
        if self._channel.is_closed:
            raise ConnectionError("RabbitMQ closed the channel, and has requeued the message")
        self._channel.basic_ack(incoming.message[0].delivery_tag)

    def ack_confirmed(self, incoming: Incoming) -> None:
        self.ack(incoming)
        self._channel.queue_declare(self.queue, passive=True)  # answered after the ack

    def nack(self, incoming: Incoming, delay: float) -> None:
        method, properties, _ = incoming.message
        movable = method.redelivered and not (self._dead_letter or self._ordered)
        overdue = delay > _LONGEST_HOLD or _count(properties, _COUNTERS[0]) >= _MOST_RETURNS
        if movable and overdue and self._move_to_tail(incoming):
            return
        due = time.monotonic() + min(delay, _LONGEST_HOLD)
        with self._delaying:
            heapq.heappush(self._delayed, (due, method.delivery_tag))
        self._needs_credit = not self._ordered

    def _move_to_tail(self, incoming: Incoming) -> bool:
        """Replace the message with a copy, whose returns the queue counts from zero."""
        if self._channel.is_closed:  # it has been requeued already
            return False
        properties = copy.copy(incoming.message[1])
        # CC would route the copy to other queues, and the server checks user_id against ours.
        headers = properties.headers or {}
        kept = {k: v for k, v in headers.items() if k not in (*_COUNTERS, "CC")}
        properties.headers, properties.user_id = {**kept, _EARLIER_ATTEMPTS: incoming.attempt}, None
        try:
            self._tail.send(self.queue, incoming.body, properties)
        except NotSent as error:
            text = "a failing message was not moved to the queue's tail"
            log_failure(text, error, broker=self.broker, queue=self.queue, message_id=incoming.id)
            return False
        self.ack(incoming)
        return True

    def dead_letter(self, incoming: Incoming) -> bool:
        if self._dead_letter:
            self._channel.basic_reject(incoming.message[0].delivery_tag, requeue=False)
        return self._dead_letter

    def fans_out(self, incoming: Incoming) -> bool:
        """Only the default exchange is sure to reach one queue, and then only without CC."""
        method, properties, _ = incoming.message
        return bool(method.exchange or {"CC", _EARLIER_ATTEMPTS} & set(properties.headers or ()))

    def close(self) -> None:
        self._tail.close()
        if self._channel is not None:
            self._channel.abort()  # requeues whatever is unacked


def _count(properties: Any, header: str) -> int:
    value = (properties.headers or {}).get(header)
    return max(value, 0) if isinstance(value, int) else 0
