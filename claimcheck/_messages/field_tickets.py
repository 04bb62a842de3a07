"""Give each `Payload` field of a model its ticket, sharing one message's budget among them."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from .._format.ticket import Ticket
from .._reading.items import Stored
from .._runtime.steps import Mode, Steps
from .._transfer.context import Context
from .._transfer.upload import Upload
from .._upkeep.payloads import renew
from .._writing.put import put
from .._writing.sources import SourceGuard
from ..errors import InvalidItem, naming
from . import forwarding
from .field_values import Deferred, InMemory
from .fields import Field
from .labels import label_member
from .model_schema import NO_FACTS, FieldFacts, payload_fields
from .outline import Gap, Outline
from .provenance import may_hold_more
from .validated_items import from_raw, from_valid

# The most that a ticket needs once its blob list is in an index, beside the store's URL.
_STORED_TICKET_BYTES = 680
_SEAL_BYTES = 260
_KEY_RECORD_BYTES = 100  # for the name of an idempotency record
_SHORTEST_TICKET_BYTES = 240


def bytes_for_ticket(context: Context, has_key: bool) -> int:
    """A budget in which the ticket of any list without a header fits."""
    return (
        _STORED_TICKET_BYTES
        + len(context.store.url)
        + _SEAL_BYTES * bool(context.encryption)
        + _KEY_RECORD_BYTES * has_key
    )


class FieldTickets:
    """Stores the lists of one model.

    `guards` gets each source that is read, and `uploads` each finished upload, so that the caller
    can undo them if a later step fails.
    """

    def __init__(
        self,
        context: Context,
        mode: Mode,
        key: str | None,
        guards: list[SourceGuard],
        uploads: list[Upload],
    ) -> None:
        self._context = context
        self._mode = mode
        self._key = key
        self._guards = guards
        self._uploads = uploads

    def fill(self, model: Any, outline: Outline, budget: int) -> Steps[tuple[str, list[Ticket]]]:
        """The model's JSON and its tickets. The JSON is past `budget` only if it cannot fit."""
        facts = payload_fields(model.__class__)
        gaps = [_resolved(gap, facts) for gap in outline.gaps]
        labels = [label_member(gap.field, facts) for gap in gaps]
        room = budget - len("".join(outline.pieces + labels).encode())
        tickets = yield from self._tickets(gaps, room)
        texts = [
            str(ticket)[:-1] + label + "}" for ticket, label in zip(tickets, labels, strict=True)
        ]
        return outline.filled(texts), tickets

    def _tickets(self, gaps: list[Gap], room: int) -> Steps[list[Ticket]]:
        reserve = bytes_for_ticket(self._context, self._key is not None)
        tickets = {n: ticket for n, gap in enumerate(gaps) if (ticket := self._forwardable(gap))}
        # Short lists go first, so that they are the ones to stay inside the message.
        waiting = sorted(set(range(len(gaps))) - set(tickets), key=lambda n: (_length(gaps[n]), n))
        if room < _SHORTEST_TICKET_BYTES * len(gaps):
            # The whole text will go to the store, so short lists may as well stay inside it.
            room = max(self._context.message_budget, 2 * reserve) * len(gaps)
            most = room // len(gaps)
        else:
            most = room
        sizes = {number: len(str(ticket)) for number, ticket in tickets.items()}
        room -= sum(sizes.values())
        for number, size in sizes.items():
            if room < reserve * len(waiting) and size > 2 * reserve:
                room += size  # a long ticket's data will move to the store, under its id
                waiting.append(number)
        for done, number in enumerate(waiting):
            later = len(waiting) - done - 1
            share = min(most, max(room - later * reserve, room // (later + 1)))
            share = max(share, reserve + _header_bytes(gaps[number]))
            with naming(f"list {number + 1} of {len(gaps)} in the model"):
                if number not in tickets:
                    tickets[number] = yield from self._store(gaps[number], number, share)
                elif sizes[number] > share:
                    self._uploads.append(upload := Upload(self._context, self._context.ttl))
                    tickets[number] = yield from renew(upload, tickets[number], share)
            if later:
                room -= len(str(tickets[number]))
        return [tickets[number] for number in range(len(gaps))]

    def _forwardable(self, gap: Gap) -> Ticket | None:
        contents = gap.payload._contents
        if not isinstance(contents, Stored) or may_hold_more(gap.payload):
            return None
        return contents.ticket if forwarding.can_follow(self._context, contents) else None

    def _store(self, gap: Gap, number: int, budget: int) -> Steps[Ticket]:
        context, mode, uploads = self._context, self._mode, self._uploads
        payload, contents = gap.payload, gap.payload._contents
        if isinstance(contents, Stored):
            if may_hold_more(payload):
                ticket = contents.ticket
                return forwarding.copy_items(context, payload, ticket, mode, budget, uploads)
            return forwarding.copy_blobs(context, contents, budget, uploads)
        items, item_type = _items_to_put(gap, context.codec.format)
        self._guards.append(guard := SourceGuard(items, mode))
        if isinstance(contents, Deferred):  # The guard must know the caller's own source.
            guard.items, item_type = from_raw(guard.items, item_type, context.codec.format, mode)
        key = self._key and f"{self._key} [list {number + 1}]"
        return put(context, guard, mode, budget, None, item_type, key, uploads)


def _resolved(gap: Gap, facts: Mapping[Field, FieldFacts]) -> Gap:
    """The gap with the field that really holds the payload, and the payload as that reads it."""
    field, payload = _member_for(gap, facts), gap.payload
    if payload._ticket is None:
        return Gap(field, payload)
    payload = field.adopt(payload)
    first_type = payload._provenance.first_type if payload._provenance else field.declared
    alternatives = facts.get(field, NO_FACTS).alternatives
    if first_type is not None and any(other.declared == first_type for other in alternatives):
        raise InvalidItem(
            "a stored payload has the item type of one member of a union, but another member holds"
            " it; build the member that you mean, or convert the items with cc.put(item_type=...)"
        )
    return Gap(field, payload)


def _member_for(gap: Gap, facts: Mapping[Field, FieldFacts]) -> Field:
    """In `Payload[A] | Payload[B]`, pydantic offers every value to the first member."""
    field, payload = gap
    members = [field, *facts.get(field, NO_FACTS).twins]
    if len(members) == 1 or _length(gap) == 0:
        return field
    for member in members:
        if payload._provenance and payload._provenance.field == member:
            return member
        if payload._ticket is not None and payload._item_type == member.declared:
            return member
    raise InvalidItem(
        "the field is a union of Payload types, and holds a value that pydantic has not validated"
        " as one of them; build the model with a list, or set validate_assignment=True"
    )


def _length(gap: Gap) -> float:
    contents = gap.payload._contents
    return len(contents.items) if isinstance(contents, InMemory) else math.inf


def _header_bytes(gap: Gap) -> int:
    """A copy keeps the header of its original, and needs room for it."""
    ticket = gap.payload._ticket
    return len(json.dumps(ticket.header)) if ticket and ticket.header else 0


def _items_to_put(gap: Gap, format: str) -> tuple[Any, Any]:
    """The items, and the type that `put` has yet to validate them as."""
    contents, item_type = gap.payload._contents, gap.field.item_type
    if dataclasses.is_dataclass(gap.field.declared):
        # Pydantic keeps an instance as it is, so the model's config applies only at the consumer.
        item_type = gap.field.declared
    if isinstance(contents, Deferred):
        return contents.take(), item_type
    if not isinstance(contents, InMemory) or gap.payload._item_type is not None:
        return from_valid(gap.payload, item_type, format)
    # Storing instances of the model itself proves that they come back, with no validation.
    is_model = hasattr(item_type, "__pydantic_fields_set__")
    are_own = is_model and list(set(map(type, contents.items))) == [item_type]
    is_checked = gap.payload._provenance is not None
    return from_valid(contents.items, None if are_own else item_type, format, is_checked)
