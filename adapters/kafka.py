"""Kafka, through confluent-kafka's `Producer` and `Consumer`."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from claimcheck import ClaimCheck

from . import Consumer, ConsumerOptions, Incoming, NotSent, Outgoing, Producer, Publisher, Receiver
from .toolkit import (
    byte_size,
    log_failure,
    needs_extra,
    refuse_delete,
    require_blocking,
    require_known,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


with needs_extra("kafka", "confluent-kafka"):
    from confluent_kafka import KafkaError, KafkaException, TopicPartition

_FRAMING_BYTES = 100
"""A record batch's header of 61 bytes, and a record's own of 36 at most."""
_HEADER_FRAMING_BYTES = 10
_POLL_SECONDS = 0.1
_TICK_SECONDS = 0.5
_MOST_WAITING = 100
_Key = tuple[str, int]


def producer(cc: ClaimCheck, client: Any, topic: str, *, limit: int = 1_000_000) -> Producer:
    """`send(items, key=, headers=, partition=, timestamp=)`.

    `limit` is the lower of the client's `message.max.bytes` and the topic's `max.message.bytes`.
    """
    require_blocking(client)
    return Producer(cc, _Publisher(client, topic, limit))


def consumer(
    cc: ClaimCheck,
    client: Any,
    topics: str | Sequence[str],
    *,
    dead_letter: tuple[Any, str] | None = None,
    **options: Unpack[ConsumerOptions],
) -> Consumer:
    """A consumer that subscribes `client` to `topics` while a loop runs, and commits for it.

    `dead_letter` is a Kafka producer and a topic; `ConsumerOptions` describes the other options.
    Raises `ValueError` for `delete=True`, or a client that stores offsets by itself.
    """
    require_blocking(client)
    if options.get("delete"):
        raise refuse_delete("any group may read a Kafka topic, and read it again")
    if dead_letter is not None and not (isinstance(dead_letter, tuple) and len(dead_letter) == 2):
        raise TypeError('dead_letter must be like (producer, "orders.dead")')
    try:
        client.store_offsets(offsets=[])
    except KafkaException:
        raise ValueError(
            "this client would commit messages that are not handled yet;"
            ' make it with {"enable.auto.offset.store": False}'
        ) from None
    names = [topics] if isinstance(topics, str) else list(topics)
    in_use = threading.Lock()
    return Consumer(cc, lambda: _Receiver(client, names, dead_letter, in_use), **options)


def _produce(client: Any, topic: str, records: Sequence[Mapping[str, Any]]) -> list[Any]:
    """The delivered message or a `NotSent` for each record, within `message.timeout.ms`."""
    results: dict[int, Any] = {}

    def report(number: int, error: Any, message: Any) -> None:
        results[number] = message if error is None else _not_sent(error)

    for number, record in enumerate(records):
        try:
            client.produce(topic, on_delivery=partial(report, number), **record)
        except (BufferError, KafkaException) as error:
            results |= dict.fromkeys(range(number, len(records)), _not_sent(error.args[0]))
            break
    while len(results) < len(records):
        client.flush(_POLL_SECONDS)
    return [results[number] for number in range(len(records))]


def _produce_one(client: Any, topic: str, record: Mapping[str, Any]) -> Any:
    (result,) = _produce(client, topic, [record])
    if isinstance(result, NotSent):
        raise result
    return result


def _is_fatal(error: Any) -> bool:
    """A polled error says so only by its code."""
    return isinstance(error, KafkaError) and (error.fatal() or error.code() == KafkaError._FATAL)


def _not_sent(error: Any) -> NotSent:
    if _is_fatal(error):
        return NotSent(f"the Kafka client is dead ({error}); make a new one", retryable=False)
    too_large = isinstance(error, KafkaError) and error.code() == KafkaError.MSG_SIZE_TOO_LARGE
    remedy = "lower `max_message_bytes`" if too_large else "send the ticket again"
    return NotSent(f"Kafka did not take the message ({error}); {remedy}", not too_large)


@dataclass
class _Publisher(Publisher):
    batch_size = 1000
    client: Any
    topic: str
    limit: int

    def overhead(self, options: Mapping[str, Any]) -> int:
        require_known(options, "key", "headers", "partition", "timestamp")
        headers = options.get("headers") or ()
        pairs = headers.items() if isinstance(headers, dict) else headers
        beside = sum(byte_size(k) + byte_size(v) + _HEADER_FRAMING_BYTES for k, v in pairs)
        return _FRAMING_BYTES + byte_size(options.get("key")) + beside

    def publish(self, message: Outgoing) -> Any:
        return _produce_one(self.client, self.topic, {"value": message.text, **message.options})

    def publish_batch(self, messages: Sequence[Outgoing]) -> list[Any]:
        return _produce(self.client, self.topic, [{"value": m.text, **m.options} for m in messages])


@dataclass
class _Partition:
    """Polled messages that are not handled yet. The first stays until it is."""

    key: _Key
    messages: deque[Any] = field(default_factory=deque)
    due: float = 0.0
    paused: bool = False
    anchored: bool = False


class _Receiver(Receiver):
    """Polling is the lease, so it goes on while a handler runs, and what it brings waits here."""

    broker = "kafka"
    renew_every = _TICK_SECONDS

    def __init__(
        self, client: Any, topics: list[str], dead_letter: Any, in_use: threading.Lock
    ) -> None:
        if not in_use.acquire(blocking=False):
            raise RuntimeError("a Kafka client serves one loop at a time; make one for each")
        self._in_use = in_use
        self._client = client
        self._topics = topics
        self.queue = ",".join(topics)
        self._dead_letter = dead_letter
        self._partitions: dict[_Key, _Partition] = {}
        self._busy: dict[_Key, _Partition] = {}
        """The partitions with messages, in the order of their turns."""
        self._in_hand: _Partition | None = None
        self._lock = threading.RLock()
        self._subscribed = self._uncommitted = False
        self._polled = self._committed = 0.0
        self._fatal: Any = None

    def receive(self) -> list[Incoming]:
        if not self._subscribed:
            self._client.subscribe(self._topics, on_revoke=self._revoked, on_lost=self._lost)
            self._subscribed = True
        with self._lock:
            ready = self._ready()
            if ready is None or time.monotonic() - self._polled > _TICK_SECONDS:
                self._poll(0 if ready else _POLL_SECONDS)
                ready = self._ready()
            if self._fatal is not None:
                raise KafkaException(self._fatal)
            if ready is not None:
                self._in_hand, message = ready, ready.messages[0]
                self._anchor(ready)
                position = f"{message.topic()}:{message.partition()}:{message.offset()}"
                return [Incoming(message, message.value() or b"", position)]
            return []

    def _ready(self) -> _Partition | None:
        now = time.monotonic()
        for partition in self._busy.values():
            if partition.due <= now:
                return partition
        return None

    def _anchor(self, partition: _Partition) -> None:
        """With no offset committed, `auto.offset.reset=latest` would skip a failed message."""
        if not partition.anchored:
            partition.anchored = True
            first = TopicPartition(*partition.key, partition.messages[0].offset())
            self._client.store_offsets(offsets=[first])
            self._uncommitted = True
            self._commit(wait=True)

    def _poll(self, seconds: float) -> None:
        message = self._client.poll(seconds)
        self._polled = time.monotonic()
        if self._polled - self._committed > _TICK_SECONDS:
            self._commit(wait=False)
        if message is None:
            return
        if (error := message.error()) is not None:
            if _is_fatal(error):
                self._fatal = error
            elif error.code() != KafkaError._PARTITION_EOF:
                self._warn(str(error))
            return
        key = message.topic(), message.partition()
        partition = self._partitions.get(key) or self._partitions.setdefault(key, _Partition(key))
        partition.messages.append(message)
        self._busy[key] = partition
        if len(partition.messages) >= _MOST_WAITING:
            self._pause(partition, True)

    def _warn(self, text: str) -> None:
        log_failure(text, level=logging.WARNING, broker=self.broker, queue=self.queue)

    def _pause(self, partition: _Partition, paused: bool) -> None:
        if partition.paused != paused:
            partition.paused = paused
            (self._client.pause if paused else self._client.resume)(
                [TopicPartition(*partition.key)]
            )

    def _commit(self, wait: bool) -> None:
        if self._uncommitted:
            self._committed = time.monotonic()
            self._uncommitted = not wait  # librdkafka sends only offsets that it still lacks
            try:
                self._client.commit(asynchronous=not wait)
            except KafkaException as error:
                if error.args[0].code() != KafkaError._NO_OFFSET:
                    self._warn(f"offsets were not committed: {error}")

    def _revoked(self, client: Any, partitions: list[Any]) -> None:
        with self._lock:
            self._commit(wait=True)
            self._lost(client, partitions)

    def _lost(self, _client: Any, partitions: list[Any]) -> None:
        with self._lock:
            self._forget(partitions)

    def _forget(self, partitions: list[Any]) -> None:
        for one in partitions:
            if partition := self._partitions.pop((one.topic, one.partition), None):
                self._busy.pop(partition.key, None)
                self._pause(partition, False)  # a pause outlives the assignment

    def renew(self, incoming: Collection[Incoming]) -> None:
        with self._lock:
            self._poll(0)

    def _still_ours(self) -> _Partition | None:
        partition = self._in_hand
        return partition if partition and self._partitions.get(partition.key) is partition else None

    def ack(self, incoming: Incoming) -> None:
        with self._lock:
            if (partition := self._still_ours()) is None:
                raise RuntimeError("the partition was reassigned, so the message will come again")
            self._client.store_offsets(incoming.message)
            self._uncommitted = True
            partition.messages.popleft()
            del self._busy[partition.key]
            if partition.messages:
                self._busy[partition.key] = partition
            else:
                self._pause(partition, False)

    def nack(self, incoming: Incoming, delay: float) -> None:
        with self._lock:
            if partition := self._still_ours():
                partition.due = time.monotonic() + delay

    def dead_letter(self, incoming: Incoming) -> bool:
        if self._dead_letter is None:
            return False
        (client, topic), old = self._dead_letter, incoming.message
        copy = {"value": old.value(), "key": old.key(), "headers": old.headers()}
        _produce_one(client, topic, copy)
        self.ack(incoming)
        return True

    def close(self) -> None:
        """Leave the group, so that whoever is next starts at the first unhandled message."""
        try:
            if self._subscribed and self._fatal is None:
                self._commit(wait=True)
                self._client.unsubscribe()
                deadline = time.monotonic() + 10
                while True:
                    if not self._client.assignment() or time.monotonic() > deadline:
                        break
                    self._client.poll(0.01)
        finally:
            self._in_use.release()
