"""Publish to RabbitMQ, and wait for each message's confirmation."""

from __future__ import annotations

import copy
import queue
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from claimcheck import TooLarge

from . import NotSent, Outgoing, Publisher
from .toolkit import needs_extra, quoted, require_known

with needs_extra("rabbitmq", "pika"):
    import pika

DEFAULT_LIMIT = 16 << 20
_PROPERTY_BYTES = 131_072 - 200
"""Properties do not count towards the limit, but must fit in one frame beside those we add."""
_POLL_SECONDS = 0.1


@dataclass
class RabbitPublisher(Publisher):
    _connection: Any
    _exchange: str
    _key: str
    limit: int
    _timeout: float

    def __post_init__(self) -> None:
        # A returned message names no delivery tag, so only one may be unconfirmed at a time.
        self._turn = threading.Lock()
        self._channel: Any = None
        self._replies: queue.Queue[Any] = queue.Queue()

    def overhead(self, options: Mapping[str, Any]) -> int:
        require_known(options, "routing_key", "properties")
        properties = options.get("properties")
        if properties is not None and sum(map(len, properties.encode())) > _PROPERTY_BYTES:
            raise TooLarge("the properties are past AMQP's frame of 128 KiB; shorten the headers")
        return 0

    def carries(self, body: str | bytes) -> bool:
        return True

    def publish(self, message: Outgoing) -> None:
        key = message.options.get("routing_key", self._key)
        properties = copy.copy(message.options.get("properties")) or pika.BasicProperties()
        content_type = "application/json" if message.is_json else None
        ours = {"content_type": content_type, "delivery_mode": 2, "message_id": message.id}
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
                self._drop_channel()  # A late reply must not pass for the next message's.
                raise

    def _open(self) -> None:
        replies = self._replies = queue.Queue()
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
