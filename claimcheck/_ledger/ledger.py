"""Apply each batch once, however often and in whatever order its tickets arrive.

A batch's record is inserted before `apply` runs and commits with it, so the record's key is the
only lock that a page holds. The payload's own row is written when the payload is first seen,
renewed or completed, and only read otherwise. Every worker looks for a missing batch after it has
committed, so the last to commit finds none; after a crash, the redelivery looks instead.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from .._format import layout
from .._format.ticket import Ticket
from .._reading.payload import Payload
from ..errors import InvalidTicket, KeyConflict, PayloadExpired
from . import sql as sql
from .connections import Values, database_of

T = TypeVar("T")

_KEPT_PAST_EXPIRY = timedelta(days=45)
# On PostgreSQL, a rival's record could commit and be pruned while our own insert is under way.
# Since a prune waits this many seconds before it commits, only a slow insert need check for that.
_PRUNE_LINGERS = 0.2
_LONGEST_NAME = 200
_END_OF_TIME = 1 << 62


class Processed(NamedTuple):
    """What one call of `Ledger.process` did."""

    applied: int
    skipped: int
    """Batches that had been applied before."""
    completed: bool
    """Whether this call ran `on_complete`."""


class Progress(NamedTuple):
    """How far a whole payload is."""

    batches: int
    batch_count: int
    items: int
    all_applied: bool
    completed: bool
    """Whether `on_complete` has run."""


class Ledger:
    """Records in your own database what `consumer` has applied. Use one for each connection."""

    def __init__(self, connection: Any, consumer: str) -> None:
        if not (
            isinstance(consumer, str)
            and 0 < len(consumer) <= _LONGEST_NAME
            and consumer.isprintable()
        ):
            raise ValueError(
                f"consumer must be a name of 1 to {_LONGEST_NAME} printable characters"
            )
        self._db = database_of(connection)
        self._consumer = consumer
        self._found_tables = False

    def process(
        self,
        payload: Payload[T],
        apply: Callable[[list[T]], object],
        on_complete: Callable[[], object] | None = None,
    ) -> Processed:
        """Call `apply` on each batch that is not in yet, in a transaction with its record.

        `on_complete` runs once, in a transaction of its own, when the whole payload is in.
        Both write on the ledger's connection, and neither commits.
        """
        ticket = _ticket_of(payload)
        this = self._values(ticket)
        self._prepare()
        recorded, completed = self._state(ticket, this)
        applied = 0
        # A finished ticket needs no blob, not even its index.
        if len(recorded) < ticket.span or payload.unfinished:
            places = [place for place in payload.places() if place.number not in recorded]
            with closing(payload.batches_at(places)) as batches:
                for (number, start, size), batch in zip(places, batches, strict=True):
                    record = {**this, "batch": number, "first_item": start, "item_count": size}
                    applied += self._once(sql.RECORD, record, apply, batch)
        completes = (
            on_complete is not None
            and not completed
            and self._all_recorded(ticket, this)
            and self._once(sql.COMPLETE, {**this, "now": int(time.time())}, on_complete)
        )
        return Processed(applied, ticket.span - applied, completes)

    def progress(self, ticket: Ticket | str | bytes) -> Progress:
        """How far the whole payload is, given its ticket or that of any page. Writes nothing."""
        ticket = ticket if isinstance(ticket, Ticket) else Ticket.parse(ticket)
        this = self._values(ticket)
        if self._has_tables():
            for same_cut, completed, batches, items in self._db.read(sql.PROGRESS, this):
                if not same_cut:
                    raise _other_cut(ticket)
                total = ticket.batch_count
                return Progress(batches, total, int(items), batches == total, bool(completed))
            self._refuse_if_pruned(this)
        return Progress(0, ticket.batch_count, 0, False, False)

    def prune(self, older_than: timedelta | str | None = None) -> int:
        """Drop this consumer's records of old payloads; gives the number of payloads.

        Old means created longer ago than `older_than`, or by default expired over 45 days ago.
        From then on, unknown tickets that are no newer than a dropped one are refused.
        """
        old: dict[str, str | int] = {"consumer": self._consumer}
        if older_than is None:
            old.update(created=_END_OF_TIME, expires=_ago(_KEPT_PAST_EXPIRY))
        else:
            age = layout.parse_duration(older_than, "older_than")
            old.update(created=_ago(age), expires=_END_OF_TIME)
        self._prepare()
        with self._db.transaction():
            [[newest]] = self._db.read(sql.NEWEST_OLD, old)
            if newest is None:
                return 0
            old["newest"] = newest
            self._db.write(sql.MARK_PRUNED, old)
            dropped = self._db.write(sql.DROP_PAYLOADS, old)
            self._db.write(sql.DROP_BATCHES, old)
            if self._db.dialect == "postgresql":
                time.sleep(_PRUNE_LINGERS)
        return dropped

    def _values(self, ticket: Ticket) -> Values:
        return {
            "consumer": self._consumer,
            "id": ticket.id,
            "batch_count": ticket.batch_count,
            "cut": ticket.cut,
            "created": int(ticket.created.timestamp()),
            "expires": int(ticket.expires.timestamp()),
            "first": ticket.first_batch,
            "end": ticket.first_batch + ticket.span,
        }

    def _has_tables(self) -> bool:
        if not self._found_tables:
            self._found_tables = bool(self._db.read(sql.HAS_TABLES[self._db.dialect], {}))
        return self._found_tables

    def _prepare(self) -> None:
        self._require_idle()
        if not self._has_tables():
            with self._db.transaction():
                if self._db.dialect == "postgresql":
                    self._db.read(sql.LOCK_FOR_CREATING, {})
                for table in sql.TABLES:
                    self._db.write(table, {})

    def _require_idle(self) -> None:
        if self._db.in_transaction():
            raise RuntimeError(
                "the connection has a transaction open, which the ledger must not commit;"
                " commit or roll back first (even a SELECT may have opened one)"
            )

    def _state(self, ticket: Ticket, this: Values) -> tuple[set[int], bool]:
        """Which of the ticket's batches are recorded, and whether the payload is completed."""
        while True:
            if rows := self._db.read(sql.STATE, this):
                same_cut, outlasts_ticket, completed, _ = rows[0]
                if not same_cut:
                    raise _other_cut(ticket)
                if outlasts_ticket:
                    return {row[-1] for row in rows} - {None}, bool(completed)
            with self._db.transaction():
                if self._db.write(sql.REGISTER, this):
                    self._refuse_if_pruned(this)
                    return set(), False
                self._db.write(sql.EXTEND, this)

    def _refuse_if_pruned(self, this: Values) -> None:
        if self._db.read(sql.IS_PRUNED, this):
            raise _pruned(this)

    def _once(self, claim: str, values: Values, work: Callable[..., object], *given: Any) -> bool:
        """Run `work` if the statement `claim` changes a row, and commit both together."""
        self._require_idle()  # an item's validator may have used the connection
        with self._db.transaction():
            began = time.monotonic()
            claimed = bool(self._db.write(claim, values))
            doubtful = not claimed or time.monotonic() - began > _PRUNE_LINGERS / 2
            if doubtful and not self._db.read(sql.IS_REGISTERED, values):
                raise _pruned(values)
            if claimed:
                _require_done(work(*given))
        return claimed

    def _all_recorded(self, ticket: Ticket, this: Values) -> bool:
        """Walk to one missing batch. Counting them all would make a page dearer as more come in."""
        if ticket.page_count == 1:
            return True
        hint = _last_missing(self._consumer, ticket.id, ticket.batch_count)
        [[missing]] = self._db.read(sql.LAST_MISSING, {**this, "batch": hint[0]})
        hint[0] = max(missing, 0)
        return bool(missing < 0)


@lru_cache(maxsize=1024)
def _last_missing(consumer: str, payload_id: str, batch_count: int) -> list[int]:
    """Holds where this process's last walk ended. Only a hint: completing counts every record."""
    return [batch_count - 1]


def _ago(age: timedelta) -> int:
    return int((layout.now() - age).timestamp())


def _ticket_of(payload: Payload[Any]) -> Ticket:
    if not isinstance(payload, Payload):
        raise TypeError(f"process takes a Payload from open(), not {type(payload).__name__}")
    ticket = payload.ticket
    if ticket is None:
        raise InvalidTicket(
            "a plain message has no id, so the ledger cannot know it again;"
            " have its producer send a ticket, or handle it without the ledger"
        )
    if ticket.batch_count > 1 and not ticket.cut:
        raise InvalidTicket(
            f"payload {ticket.id}: the ticket has no `cut`; pass it on as the producer wrote it"
        )
    return ticket


def _require_done(result: object) -> None:
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        raise TypeError(
            "apply and on_complete must finish their work before they return;"
            " pass plain functions, not async ones or generators"
        )


def _other_cut(ticket: Ticket) -> KeyConflict:
    return KeyConflict(
        f"payload {ticket.id} was recorded with other batches than this ticket has;"
        " delete it and send it again with the `batch_size` that it first had"
    )


def _pruned(this: Values) -> PayloadExpired:
    return PayloadExpired(
        f"payload {this['id']} is no newer than records that were pruned, so it may have been"
        " applied already; if it was not, send its items again as a new payload"
    )
