"""Redis Streams with consumer groups, through a redis-py client. Needs Redis 6.2."""

from __future__ import annotations

import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from claimcheck import ClaimCheck
from claimcheck.errors import needs_extra

from ._calls import require_blocking
from ._consumer import Consumer
from ._loop import Rules
from ._producer import Options, Outgoing, Outlet, Producer, byte_size
from ._source import Held, Source, Take, log, refuse_delete, require_between, require_seconds

with needs_extra("redis", "redis"):
    import redis

_START = b"0-0"
_BLOCK_SECONDS = 0.5


def producer(
    cc: ClaimCheck, client: Any, stream: str, *, field: str = "ticket", limit: int = 512 << 20
) -> Producer:
    """`send(items, fields={...}, **options of xadd)`. `limit` is `proto-max-bulk-len`."""
    _require_direct(client)
    return Producer(cc, _Outlet(client, stream, field, limit))


def consumer(
    cc: ClaimCheck,
    client: Any,
    stream: str,
    group: str,
    *,
    field: str = "ticket",
    lease: float = 30,
    prefetch: int = 1,
    dead_letter: str | None = None,
    **rules: Any,
) -> Consumer:
    """Makes a missing group, from the stream's start. A group's consumers need the same `lease`."""
    checked = Rules(**rules)
    _require_direct(client)
    require_seconds("lease", lease)
    require_between("prefetch", prefetch, 1, 1000)
    if dead_letter == stream:
        raise ValueError("dead_letter must name another stream")
    try:
        client.xgroup_create(stream, group, id="0", mkstream=True)
    except redis.ResponseError as error:
        if "BUSYGROUP" not in str(error):
            raise
    if checked.delete and len(client.xinfo_groups(stream)) > 1:
        raise refuse_delete("the stream has several consumer groups")
    return Consumer(
        cc, lambda: _Source(client, stream, group, field, lease, prefetch, dead_letter), checked
    )


def _require_direct(client: Any) -> None:
    require_blocking(client)
    if isinstance(client, redis.client.Pipeline):
        raise TypeError("pass a blocking client, not a pipeline, which would only queue commands")


@dataclass
class _Outlet(Outlet):
    client: Any
    stream: str
    field: str
    limit: int

    def overhead(self, options: Options) -> int:
        fields = options.get("fields") or {}
        if self.field in fields or self.field.encode() in fields:
            raise ValueError(f"the field {self.field!r} holds the ticket; name yours otherwise")
        return byte_size(self.field) + sum(byte_size(k) + byte_size(v) for k, v in fields.items())

    def publish(self, message: Outgoing) -> Any:
        fields = {self.field: message.text, **(message.options.get("fields") or {})}
        entry_id = self.client.xadd(self.stream, **{**message.options, "fields": fields})
        if entry_id is None:
            raise redis.ResponseError("the stream does not exist; leave out nomkstream")
        return entry_id


@dataclass
class _Source(Source):
    """An entry that has been idle for a whole lease is anyone's to claim."""

    name = "redis"
    client: Any
    stream: str
    group: str
    field: str
    seconds: float
    prefetch: int
    dead_letters: str | None

    def __post_init__(self) -> None:
        self.lease, self.tick = self.seconds, self.seconds / 3
        self._me = f"claimcheck-{uuid.uuid4().hex}"
        self._cursor = _START
        self._next_scan = 0.0

    def _undecoded(self, *command: Any) -> Any:
        """With `decode_responses`, one entry that is not UTF-8 would fail every read."""
        return self.client.execute_command(*command, NEVER_DECODE=True)

    def receive(self, take: Take) -> None:
        if time.monotonic() >= self._next_scan and self._claim_idle(take):
            return
        scanning = self._cursor != _START
        block = () if scanning else ("BLOCK", int(_BLOCK_SECONDS * 1000))
        reply = self._undecoded(
            *("XREADGROUP", "GROUP", self.group, self._me, "COUNT", self.prefetch, *block),
            *("STREAMS", self.stream, ">"),
        )
        for entry in _entries(reply):
            take(self._held(entry, 1))

    def _claim_idle(self, take: Take) -> bool:
        self._cursor, entries, *trimmed = self._undecoded(
            *("XAUTOCLAIM", self.stream, self.group, self._me, int(self.lease * 1000)),
            *(self._cursor, "COUNT", self.prefetch),
        )
        if self._cursor == _START:
            self._next_scan = time.monotonic() + _BLOCK_SECONDS
        if trimmed and trimmed[0]:
            log.error("redis: %d entries were trimmed before they were handled", len(trimmed[0]))
        claimed = [(entry, self._pending(entry[0])) for entry in entries if entry[0] is not None]
        for entry, pending in claimed:
            if pending:
                take(self._held(entry, pending[0]["times_delivered"]))
        return bool(claimed)

    def _held(self, entry: Any, attempt: int) -> Held:
        return Held(tuple(entry), entry[1].get(self.field.encode(), b""), attempt)

    def _pending(self, entry_id: bytes) -> Any:
        return self.client.xpending_range(self.stream, self.group, entry_id, entry_id, 1, self._me)

    def _set_idle(self, held: Collection[Held], seconds: float) -> None:
        """XCLAIM ignores the owner, so first see that the entries are still ours."""
        rows = self.client.xpending_range(self.stream, self.group, *_span(held), 1 << 30, self._me)
        ours = {i if isinstance(i := row["message_id"], bytes) else i.encode() for row in rows}
        for one in held:
            one.lost = one.lost or one.message[0] not in ours
        if ids := [one.message[0] for one in held if one.message[0] in ours]:
            idle = int(seconds * 1000)
            self.client.xclaim(self.stream, self.group, self._me, 0, ids, idle=idle, justid=True)

    def renew(self, held: Collection[Held]) -> None:
        self._set_idle(held, 0)

    def ack(self, held: Held) -> None:
        if not self.client.xack(self.stream, self.group, held.message[0]):
            held.lost = True

    def give_back(self, held: Held, delay: float) -> None:
        self._set_idle([held], max(self.lease - delay, 0))

    def dead_letter(self, held: Held) -> bool:
        if self.dead_letters is None:
            return False
        self.client.xadd(self.dead_letters, held.message[1])
        self.ack(held)
        return True

    def fans_out(self, held: Held) -> bool:
        return len(self.client.xinfo_groups(self.stream)) > 1

    def recovers(self, error: Exception) -> bool:
        passing = isinstance(error, redis.ConnectionError | redis.TimeoutError)
        return passing and not isinstance(error, redis.AuthenticationError)

    def close(self) -> None:
        try:  # deleting a consumer would drop its pending entries
            if not self.client.xpending_range(self.stream, self.group, "-", "+", 1, self._me):
                self.client.xgroup_delconsumer(self.stream, self.group, self._me)
        except redis.RedisError as error:
            log.warning("redis: the consumer's name stays in its group: %r", error)


def _span(held: Collection[Held]) -> tuple[bytes, bytes]:
    ids = sorted((one.message[0] for one in held), key=lambda i: [*map(int, i.split(b"-"))])
    return ids[0], ids[-1]


def _entries(reply: Any) -> Any:
    """redis-py shapes this reply in three ways, by its `protocol` and `legacy_responses`."""
    if not reply:
        return ()
    if not isinstance(reply, dict):
        return reply[0][1]
    (entries,) = reply.values()
    return entries[0] if entries and isinstance(entries[0], list) else entries
