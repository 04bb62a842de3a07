"""One ticket per idempotency key, from any process and under a race.

A sender stores its blobs first, since only then is the content known. It then creates the key's
record with a conditional put; whoever loses deletes their copy and returns the winner's ticket.
A record whose payload is gone or old is replaced by a race of the same kind, on a key derived
from that record.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from .._codec.encoder import Encoder
from .._format import blobs, layout
from .._format.encryption import keys_for, signed_again
from .._format.ticket import Ticket
from .._runtime.steps import Steps, result_of
from .._transfer import download
from .._transfer.context import Context
from .._transfer.upload import Upload, require_fit, rule_keeper
from .._upkeep import payloads
from ..errors import (
    InvalidItem,
    KeyConflict,
    PayloadCorrupt,
    PayloadMissing,
    StoreUnavailable,
    naming,
    quoted,
)

_MOST_ROUNDS = 10


class _Record(msgspec.Struct, frozen=True):
    digest: str
    ticket: str
    sha256: str
    """Of the other two, to tell a damaged transfer from other content."""

    @staticmethod
    def checksum(digest: str, ticket: str) -> str:
        return blobs.digest((digest + ticket).encode())


def _record_fault(data: bytes) -> str | None:
    try:
        record = msgspec.json.decode(data, type=_Record)
    except (ValueError, RecursionError, msgspec.DecodeError):
        record = None
    if record is None or record.sha256 != record.checksum(record.digest, record.ticket):
        return "the key's record is damaged"
    return None


class Claim:
    def __init__(self, context: Context, key: str, header: dict[str, Any]) -> None:
        if not isinstance(key, str) or not key:
            raise ValueError("idempotency_key must be a str that is not empty")
        self._context = context
        self._key = key
        self.prepare: Callable[[Any, int], Any] | None = None
        self._encoder = Encoder(context.limits, canonical=True)
        self._content = hashlib.sha256(self._encoder.encode(key, 0))
        self._content.update(self._encoder.encode(header, 0))
        self._home = layout.record_key(context.ttl, key.encode("utf-8", "surrogatepass"))

    def begin(self) -> Steps[None]:
        """Comes before the first item is drawn."""
        with naming(f"idempotency key {quoted(self._key, 60)}"):
            yield from self._require_conditions()

    def absorb(self, item: Any, index: int) -> Any:
        stored = item if self.prepare is None else self.prepare(item, index)
        try:
            # As given, since validation may fill in defaults that differ each time.
            self._content.update(self._encoder.encode(item, index))
        except InvalidItem:
            self._content.update(self._encoder.encode(stored, index))
        return stored

    def _digest(self, ticket: Ticket) -> str:
        """The digest of our content, under the key that `ticket` is encrypted with."""
        digest, seal = self._content.hexdigest(), ticket.encryption
        if seal is None:
            return digest
        return keys_for(self._context.encryption, ticket, seal).keyed_digest(seal, digest)

    def settle(self, fresh: Ticket, upload: Upload, budget: int) -> Steps[Ticket]:
        """The ticket to hand out: `fresh`, which `upload` holds, or an earlier one."""
        with naming(f"idempotency key {quoted(self._key, 60)}"):
            offer = self._changed(fresh, id=self._digest(fresh)[:32])
            key, holder = self._home, upload
            for _ in range(_MOST_ROUNDS):
                data = yield from self._race(key, offer, holder)
                if data is None:
                    continue
                record = msgspec.json.decode(data, type=_Record)
                winner = Ticket.parse(record.ticket, self._context.limits)
                if holder is not upload and winner != offer:
                    yield from holder.undo()
                if record.digest != self._digest(winner):
                    raise KeyConflict(
                        "it was used for another header or other items; use a new key"
                    )
                intact = winner == offer or (yield from self._is_intact(winner))
                if winner == offer or (intact and self._lasts(winner)):
                    if key != self._home:
                        yield from self._context.call(
                            partial(self._context.store.put, self._home, data)
                        )
                    if winner.folder != fresh.folder:
                        yield from upload.undo()
                    return require_fit(winner, budget)
                key = layout.record_key(self._context.ttl, b"\xff" + data)
                if intact:  # a copy keeps the batches, which a ledger may be halfway through
                    holder = Upload(self._context, self._context.ttl)
                    offer = yield from payloads.renew(holder, winner, budget)
                else:
                    offer = self._changed(fresh, id=winner.id, created=winner.created)
                    holder = upload
            raise StoreUnavailable("its record keeps changing; try again later")

    def _changed(self, ticket: Ticket, **changes: Any) -> Ticket:
        return signed_again(self._context.encryption, ticket, replace(ticket, **changes))

    def _require_conditions(self) -> Steps[None]:
        """Some look-alikes ignore the condition, and would overwrite the first record."""
        context = self._context
        yield from rule_keeper(context, context.ttl)
        if context.honours_conditions:
            return
        probe = Upload(context, context.ttl)
        try:
            yield from probe.write(layout.PROBE, lambda key: context.store.put(key, b"1"), 0)
            yield from probe.finish()
            if (yield from context.call(partial(context.store.create, probe.names[0], b"2"))):
                raise context.store.no_conditional_put()
        except BaseException as error:
            yield from probe.undo(error)
            raise
        yield from probe.undo()
        context.honours_conditions = True

    def _race(self, key: str, offer: Ticket, holder: Upload) -> Steps[bytes | None]:
        """The record at `key`, ours unless another was first. None if it has just gone."""
        context, digest, text = self._context, self._digest(offer), str(offer)
        ours = msgspec.json.encode(_Record(digest, text, _Record.checksum(digest, text)))
        # Until the outcome is known, someone may be handing out a ticket for these blobs.
        names, holder.names = holder.names, []
        if (yield from context.call(partial(context.store.create, key, ours))):
            return ours
        lane = context.lane()
        get = partial(context.store.get, key, 2 * context.limits.max_message_bytes + 1024)
        try:
            found = yield from result_of(
                context.submit(lane, partial(download.read_intact, lane, get, _record_fault))
            )
        except PayloadMissing:
            return None
        if found != ours:  # else our write had landed, and only its reply was lost
            holder.names = names
        return found

    def _is_intact(self, ticket: Ticket) -> Steps[bool]:
        if self._context.encryption is not None and ticket.encryption is None:
            return False
        try:
            yield from download.verify(self._context, ticket)
        except (PayloadMissing, PayloadCorrupt):
            return False
        return True

    def _lasts(self, ticket: Ticket) -> bool:
        return ticket.expires - layout.now() > self._context.ttl / 2
