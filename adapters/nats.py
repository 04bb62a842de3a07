"""NATS JetStream, through a nats-py connection. Everything here is async."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from claimcheck import ClaimCheck
from claimcheck.errors import needs_extra, quoted

from ._calls import AsyncCalls
from ._consumer import AsyncConsumer
from ._loop import Rules
from ._producer import (
    LONGEST_ID,
    AsyncProducer,
    Options,
    Outgoing,
    Outlet,
    byte_size,
    require_known,
)
from ._source import Held, Source, Take, refuse_delete

with needs_extra("nats", "nats-py"):
    from nats import errors
    from nats.js.errors import ServiceUnavailableError

_ID = "Nats-Msg-Id"
_WAIT_SECONDS = 0.5
_REPLY_SECONDS = 5.0
_PULL = json.dumps({"batch": 1, "expires": int(_WAIT_SECONDS * 1e9)}).encode()


async def producer(
    cc: ClaimCheck, client: Any, subject: str, *, domain: str | None = None
) -> AsyncProducer:
    """`await send(items, subject=, headers=, timeout=)`. A stream must hold the subject."""
    jetstream = _jetstream(client, domain)
    stream = await jetstream.stream_info(await jetstream.find_stream_name_by_subject(subject))
    own = stream.config.max_msg_size or -1
    limit = min(client.max_payload, own) if own > 0 else client.max_payload
    return AsyncProducer(cc, _Outlet(jetstream, subject, limit), AsyncCalls())


async def consumer(
    cc: ClaimCheck,
    client: Any,
    stream: str,
    durable: str,
    *,
    dead_letter: str | None = None,
    domain: str | None = None,
    **rules: Any,
) -> AsyncConsumer:
    """Binds to an existing pull consumer. `dead_letter` is a subject that a stream holds."""
    checked = Rules(**rules)
    jetstream = _jetstream(client, domain)
    config = (await jetstream.consumer_info(stream, durable)).config
    if config.ack_policy != "explicit" or config.deliver_subject or config.headers_only:
        raise ValueError(
            f"{quoted(durable)} must be a pull consumer of whole messages with explicit acks"
        )
    lease = min(config.backoff or [config.ack_wait])
    api = f"$JS.{domain}.API" if domain else "$JS.API"

    def source() -> _Source:
        return _Source(client, jetstream, api, stream, durable, lease, dead_letter)

    if checked.delete and await source().fans_out():
        raise refuse_delete("the stream has several consumers")
    return AsyncConsumer(cc, source, checked)


def _jetstream(client: Any, domain: str | None) -> Any:
    if not hasattr(client, "jetstream"):
        raise TypeError(f"pass what nats.connect() gave, not a {type(client).__name__}")
    return client.jetstream(domain=domain)


@dataclass
class _Outlet(Outlet):
    jetstream: Any
    subject: str
    limit: int

    def overhead(self, options: Options) -> int:
        """The server counts headers and hangs up on excess; nats-py counts only the body."""
        require_known(options, "subject", "headers", "timeout")
        headers = {_ID: LONGEST_ID, **(options.get("headers") or {})}
        return len("NATS/1.0\r\n\r\n") + sum(byte_size(f"{k}: {v}\r\n") for k, v in headers.items())

    def own_id(self, options: Options) -> object:
        return (options.get("headers") or {}).get(_ID)

    def publish(self, message: Outgoing) -> Any:
        options = message.options
        return self.jetstream.publish(
            options.get("subject", self.subject),
            message.text.encode(),
            timeout=options.get("timeout"),
            headers={_ID: message.id, **(options.get("headers") or {})},
        )


@dataclass
class _Source(Source):
    """Pulls by hand. After a timeout, nats-py's `fetch` can leave a second request open, whose
    message then waits in the client with nobody to keep its lease."""

    name = "nats"
    client: Any
    jetstream: Any
    api: str
    stream: str
    durable: str
    seconds: float
    dead_letters: str | None

    def __post_init__(self) -> None:
        self.lease, self.tick = self.seconds, self.seconds / 3
        self._loop = asyncio.get_running_loop()
        self._inbox: Any = None

    async def receive(self, take: Take) -> None:
        if self._inbox is None:
            self._inbox = await self.client.subscribe(self.client.new_inbox())
        subject = f"{self.api}.CONSUMER.MSG.NEXT.{self.stream}.{self.durable}"
        if not self._inbox.pending_msgs:
            await self.client.publish(subject, _PULL, self._inbox.subject)
        try:
            message = await self._inbox.next_msg(_WAIT_SECONDS + _REPLY_SECONDS)
        except errors.TimeoutError:
            message = None
        if message is not None and message.reply:
            take(Held(message, message.data, message.metadata.num_delivered))
        elif message is None or (message.headers or {}).get("Status") not in ("404", "408"):
            await self.jetstream.consumer_info(self.stream, self.durable)  # raises if it is gone
            await asyncio.sleep(_WAIT_SECONDS)

    def renew(self, held: Collection[Held]) -> None:
        asyncio.run_coroutine_threadsafe(self._renew(held), self._loop)

    async def _renew(self, held: Collection[Held]) -> None:
        for one in held:
            if not one.message.is_acked:
                one.lost = one.lost or not self.client.is_connected
                await one.message.in_progress()

    def ack(self, held: Held) -> Any:
        return held.message.ack()

    def ack_confirmed(self, held: Held) -> Any:
        return held.message.ack_sync(_REPLY_SECONDS)

    def give_back(self, held: Held, delay: float) -> Any:
        return held.message.nak(delay)

    async def dead_letter(self, held: Held) -> bool:
        if self.dead_letters is None:
            return False
        # The server acts on its own headers: with the old id it could drop the copy as a repeat.
        headers = {k: v for k, v in (held.message.headers or {}).items() if k[:5] != "Nats-"}
        await self.jetstream.publish(self.dead_letters, held.message.data, headers=headers or None)
        await held.message.ack()
        return True

    async def fans_out(self, held: Held | None = None) -> bool:
        info = await self.jetstream.stream_info(self.stream)
        return bool(info.config.retention != "workqueue" and info.state.consumer_count > 1)

    def recovers(self, error: Exception) -> bool:
        passing = errors.TimeoutError | errors.OutboundBufferLimitError | ServiceUnavailableError
        return isinstance(error, passing) and not self.client.is_closed

    async def close(self) -> None:
        if self._inbox is not None and self.client.is_connected:
            await self._inbox.unsubscribe()
            await self.client.flush()
