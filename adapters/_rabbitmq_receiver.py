"""Receive from RabbitMQ, and keep a quorum queue from dropping messages.

AMQP has no delayed nack, so a message that failed stays here unacked until it is due.

From RabbitMQ 4.0, a quorum queue drops a message that has been returned 20 times. A closed channel
returns every unacked message, so each stop or crash counts against all that were prefetched.
AMQP cannot reset the count, but a copy at the queue's tail starts from zero. We call a message
that has been returned 10 times a suspect, since it may be the one that kills its worker:

- A message that we nack is replaced by a copy before it becomes a suspect.
- One suspect at a time is handled, and alone. Any others are replaced by copies first. So if the
  worker dies again, only the message that killed it goes on towards the limit.
"""

from __future__ import annotations

import copy
import heapq
import queue
import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from . import Incoming, NotSent, Receiver
from ._rabbitmq_publisher import DEFAULT_LIMIT, RabbitPublisher
from .toolkit import log_failure, needs_extra, quoted

with needs_extra("rabbitmq", "pika"):
    import pika

_POLL_SECONDS = 0.1
_STRAGGLER_SECONDS = 0.05
_SUSPECT_RETURNS = 10
_LONGEST_HOLD = 900
"""Seconds that a message may wait unacked, well within the default `consumer_timeout`."""
_MOST_REMEMBERED = 100_000
_RETURNS, _ACQUISITIONS = "x-delivery-count", "x-acquired-count"
_STREAM_OFFSET = "x-stream-offset"
# A copy carries what it would otherwise lose in these headers.
_EARLIER_ATTEMPTS = "x-claimcheck-attempts"
_EXCHANGE, _ROUTING_KEY = "x-claimcheck-exchange", "x-claimcheck-routing-key"


@dataclass
class RabbitReceiver(Receiver):
    broker = "rabbitmq"
    renew_every = 1.0
    concurrent_receive = True
    _connection: Any
    queue: str
    _prefetch: int
    _ordered: bool
    _dead_letter: bool
    ack_batch_size: int

    def __post_init__(self) -> None:
        self._channel: Any = None
        self._consumer_tag: str | None = None
        self._needs_credit = True
        self._is_no_stream = False
        # Before Python 3.13, a timed `get` of a `SimpleQueue` may wait for ever.
        self._arrived: queue.Queue[Any] = queue.Queue()
        """What pika's thread has received. None means that the server cancelled the consumer."""
        self._ready: list[Incoming] = []
        self._suspects: deque[Incoming] = deque()
        """Those that wait to be handled alone. There are several only if copying has failed."""
        self._alone: Incoming | None = None
        self._in_hand: set[Incoming] = set()
        self._open_tags: set[int] = set()
        """The delivery tags of all messages that were admitted and are not acked or returned."""
        self._failed_here: set[int] = set()
        """With `dead_letter`, failures are meant to reach the limit, and so make no suspect."""
        self._delayed: list[tuple[float, int]] = []
        """A heap of the due time and the delivery tag of each message that waits for its retry."""
        self._delaying = threading.Lock()
        self._tail = RabbitPublisher(self._connection, "", self.queue, DEFAULT_LIMIT, 30)

    # Receiving

    def receive(self) -> list[Incoming]:
        if self._channel is None:
            self._channel = self._connection.channel()
            self._channel.basic_qos(prefetch_count=self._prefetch)
            self._channel.add_on_cancel_callback(lambda _: self._arrived.put(None))
        if self._channel.is_closed:
            raise ConnectionError("RabbitMQ closed the channel; reconnect and consume again")
        self._return_due()
        if self._needs_credit and self._arrived.empty() and not (self._ready or self._suspects):
            self._subscribe()
        self._collect()
        if self._alone in self._in_hand or (self._suspects and self._in_hand):
            return []
        if self._suspects:
            self._alone = self._suspects.popleft()
            messages = [self._alone]
        else:
            messages, self._ready = self._ready, []
        self._in_hand.update(messages)
        return messages

    def _collect(self) -> None:
        """Wait for a message, then take all that have arrived."""
        wait, redelivered = _POLL_SECONDS, False
        while True:
            try:
                message = self._arrived.get(timeout=wait)
            except queue.Empty:
                return
            if message is None:
                self._resubscribe()
                return
            self._admit(message)
            # Messages that were returned together come again together. Wait for the rest of them,
            # to find every suspect before a handler can crash.
            redelivered = redelivered or message[0].redelivered
            held = len(self._ready) + len(self._suspects) + len(self._in_hand)
            wait = _STRAGGLER_SECONDS if redelivered and held < self._prefetch else 0

    def _admit(self, message: Any) -> None:
        incoming = _incoming(message)
        self._open_tags.add(_tag(incoming))
        if not self._is_no_stream and _STREAM_OFFSET in (message[1].headers or ()):
            self._refuse_stream()
        if not self._is_suspect(incoming):
            self._ready.append(incoming)
        elif not (self._suspects and self._move_to_tail(incoming)):
            self._suspects.append(incoming)

    def _is_suspect(self, incoming: Incoming) -> bool:
        return _returns(incoming) >= _SUSPECT_RETURNS and _key(incoming) not in self._failed_here

    def _refuse_stream(self) -> None:
        """A stream sets the offset header, but a message from one may keep it in another queue.

        Only a stream accepts a subscription with an offset, so that settles it.
        """
        channel = self._connection.channel()
        try:
            channel.basic_qos(prefetch_count=1)
            channel.basic_consume(self.queue, lambda *_: None, arguments={_STREAM_OFFSET: "next"})
        except pika.exceptions.ChannelClosedByBroker:
            self._is_no_stream = True
            return
        finally:
            channel.abort()
        raise ValueError(
            f"{quoted(self.queue)} is a stream, which cannot deliver a failed message again;"
            " consume from a quorum or classic queue"
        )

    def _subscribe(self) -> None:
        """Delayed messages use up a subscription's prefetch; a new one has all of its own."""
        old, self._needs_credit = self._consumer_tag, False
        self._consumer_tag = self._channel.basic_consume(
            self.queue, lambda _channel, *message: self._arrived.put(message)
        )
        if old is not None:  # In the other order, an auto-delete queue would be deleted.
            self._channel.basic_cancel(old)

    def _resubscribe(self) -> None:
        """The server cancels a consumer when its queue fails over, or is deleted."""
        self._consumer_tag = None
        try:
            self._subscribe()
        except pika.exceptions.AMQPChannelError as error:
            raise ConnectionError(
                f"RabbitMQ cancelled the consumer; is {quoted(self.queue)} gone?"
            ) from error

    # Settling

    def ack(self, incoming: Incoming) -> None:
        self.ack_batch([incoming])

    def ack_batch(self, incoming: Sequence[Incoming]) -> dict[Incoming, Exception]:
        self._in_hand.difference_update(incoming)
        if self._channel.is_closed:
            raise ConnectionError("RabbitMQ closed the channel, and has requeued the message")
        tags = sorted(map(_tag, incoming))
        prefix = 0
        if len(tags) > 1:
            # `multiple` acks every earlier tag too, so it may only reach the first that is open.
            first_open = min(self._open_tags.difference(tags), default=tags[-1] + 1)
            if prefix := bisect_left(tags, first_open):
                self._channel.basic_ack(tags[prefix - 1], multiple=True)
        for tag in tags[prefix:]:
            self._channel.basic_ack(tag)
        self._open_tags.difference_update(tags)
        return {}

    def ack_confirmed(self, incoming: Incoming) -> None:
        self.ack(incoming)
        self._channel.queue_declare(self.queue, passive=True)  # Its reply comes after the ack.

    def nack(self, incoming: Incoming, delay: float) -> None:
        self._in_hand.discard(incoming)
        method = incoming.message[0]
        if self._dead_letter and incoming.error is not None:
            if len(self._failed_here) >= _MOST_REMEMBERED:
                self._failed_here.clear()
            self._failed_here.add(_key(incoming))
        elif method.redelivered and not self._ordered:
            overdue = delay > _LONGEST_HOLD or _returns(incoming) + 1 >= _SUSPECT_RETURNS
            if overdue and self._move_to_tail(incoming):
                return
        due = time.monotonic() + min(delay, _LONGEST_HOLD)
        with self._delaying:
            heapq.heappush(self._delayed, (due, method.delivery_tag))
        self._needs_credit = not self._ordered

    def renew(self, incoming: Collection[Incoming]) -> None:
        """There is no lease, but retries come due while every handler is busy too."""
        self._return_due()

    def _return_due(self) -> None:
        # From RabbitMQ 4.3, only a reject counts towards the queue's delivery limit.
        requeue = self._channel.basic_reject if self._dead_letter else self._channel.basic_nack
        with self._delaying:
            while True:
                if not self._delayed or self._delayed[0][0] > time.monotonic():
                    return
                _, tag = heapq.heappop(self._delayed)
                requeue(tag, requeue=True)
                self._open_tags.discard(tag)

    def _move_to_tail(self, incoming: Incoming) -> bool:
        """Replace the message with a copy, whose returns the queue counts from zero."""
        if self._channel.is_closed:  # The message has been requeued already.
            return False
        method, properties = incoming.message[0], copy.copy(incoming.message[1])
        # CC would route the copy to other queues, and the server checks user_id against ours.
        dropped = _RETURNS, _ACQUISITIONS, "CC"
        properties.user_id = None
        properties.headers = {
            **{k: v for k, v in (properties.headers or {}).items() if k not in dropped},
            _EARLIER_ATTEMPTS: incoming.attempt if incoming.error else incoming.attempt - 1,
            _EXCHANGE: method.exchange,
            _ROUTING_KEY: method.routing_key,
        }
        try:
            self._tail.send(self.queue, incoming.body, properties)
        except NotSent as error:
            text = "a message near the queue's delivery limit was not moved to its tail"
            log_failure(text, error, broker=self.broker, queue=self.queue, message_id=incoming.id)
            return False
        self.ack(incoming)
        return True

    def dead_letter(self, incoming: Incoming) -> bool:
        if self._dead_letter:
            self._in_hand.discard(incoming)
            self._channel.basic_reject(_tag(incoming), requeue=False)
            self._open_tags.discard(_tag(incoming))
        return self._dead_letter

    def fans_out(self, incoming: Incoming) -> bool:
        """Only the default exchange is sure to reach one queue, and then only without CC."""
        method, properties, _ = incoming.message
        return bool(method.exchange or {"CC", _EARLIER_ATTEMPTS} & set(properties.headers or ()))

    def close(self) -> None:
        try:
            if not self._ordered:
                self._save_suspects()
        finally:
            self._tail.close()
            if self._channel is not None:
                self._channel.abort()  # This returns whatever is unacked.

    def _save_suspects(self) -> None:
        """Closing counts against those that the loop never got, too."""
        arrived = [self._arrived.get() for _ in range(self._arrived.qsize())]
        for incoming in [*self._suspects, *map(_incoming, filter(None, arrived))]:
            if self._is_suspect(incoming):
                self._move_to_tail(incoming)


def _incoming(message: Any) -> Incoming:
    method, properties, body = message
    headers, attempt = properties.headers or {}, 1
    if _EARLIER_ATTEMPTS in headers:  # This is our copy. A handler may depend on the routing key.
        attempt += _count(headers, _EARLIER_ATTEMPTS)
        method.exchange = headers.get(_EXCHANGE, method.exchange)
        method.routing_key = headers.get(_ROUTING_KEY, method.routing_key)
    if method.redelivered:  # A classic queue has no counters, and leaves the rest to the consumer.
        attempt += max(1, _count(headers, _RETURNS), _count(headers, _ACQUISITIONS))
    return Incoming(message, body, properties.message_id, attempt)


def _tag(incoming: Incoming) -> int:
    return int(incoming.message[0].delivery_tag)


def _returns(incoming: Incoming) -> int:
    """How often the queue has counted this message towards its delivery limit."""
    method, properties, _ = incoming.message
    return _count(properties.headers or {}, _RETURNS) if method.redelivered else 0


def _count(headers: dict[str, Any], name: str) -> int:
    value = headers.get(name)
    return max(value, 0) if isinstance(value, int) else 0


def _key(incoming: Incoming) -> int:
    return hash((incoming.id, incoming.body))
