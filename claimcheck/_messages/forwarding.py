"""Send on a stored payload that a field holds.

Its ticket is forwarded where that is safe. Otherwise the payload is copied, with its id, header
and batches, so that a ledger recognises the copies that a redelivered relay makes.
"""

from __future__ import annotations

import copy
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from .._format import blobs, layout
from .._format.batching import Batch
from .._format.encryption import Cipher, cipher_for, signed_again
from .._format.ticket import ENCRYPTION, SIGNED_HEADER, Blob, Ticket
from .._reading.items import Stored
from .._reading.payload import Payload
from .._runtime.steps import Mode, Steps, Stream, collect
from .._transfer import download
from .._transfer.context import Context
from .._transfer.upload import Upload, fits, require_fit
from .._upkeep.payloads import renew
from .._writing.items import item_source
from .._writing.put import write
from .._writing.sources import SourceGuard
from ..errors import StoreMisconfigured
from .validated_items import from_valid


def can_follow(context: Context, stored: Stored) -> bool:
    """Whether a reader with our store and our keys can read this ticket."""
    ticket = stored.ticket
    if ticket.folder is not None and stored.context.store.url != context.store.url:
        return False
    try:
        return context.encryption is None or cipher_for(context.encryption, ticket) is not None
    except StoreMisconfigured:
        return False


def copy_blobs(
    context: Context, stored: Stored, budget: int, uploads: list[Upload]
) -> Steps[Ticket]:
    """The same batches in our store, under our keys. No item is decoded."""
    original = stored.ticket
    uploads.append(upload := Upload(context, _ttl_for_copy(context, original)))
    cipher = Cipher(context.encryption) if context.encryption else None

    def ticket_with(**members: Any) -> Ticket:
        requires = tuple(x for x in original.requires if x not in (ENCRYPTION, SIGNED_HEADER))
        nowhere = {"store": "", "folder": None, "blobs": (), "index": None, "data": None}
        ticket = replace(original, requires=requires, encryption=None, record="", **nowhere)
        ticket = replace(ticket, expires=upload.expires, **members)
        return cipher.sign(ticket) if cipher else ticket

    inline: list[Ticket] = []

    def add(blob: Blob, raw: bytes) -> Stream[None]:
        batch = Batch(raw, blob.count)
        if original.data is not None and context.inline:
            entry, data = blobs.pack(batch, blob.name, cipher)
            ticket = ticket_with(stored_bytes=len(data), blobs=(entry,), data=data)
            if fits(ticket, budget):
                inline.append(ticket)
                return
        yield from upload.add(batch, blob.name, cipher)

    entries = yield from download.blobs_of(stored.context, original)
    yield from collect(download.read(stored.context, original, entries, add))
    if inline or not entries:
        return require_fit(inline[0] if inline else ticket_with(), budget)
    yield from upload.finish()
    size = sum(blob.stored_bytes for blob in upload.blobs)
    copied = ticket_with(stored_bytes=size, store=context.store.url, folder=upload.folder)
    return (yield from upload.listed(copied, upload.blobs, budget))


def copy_items(
    context: Context,
    payload: Payload[Any],
    original: Ticket,
    mode: Mode,
    budget: int,
    uploads: list[Upload],
) -> Steps[Ticket]:
    """Store the items anew as the payload's item type reads them, without any other fields."""
    places = yield from payload._places()
    as_before = copy.copy(context)
    as_before.batch_size = max([1, *(place.size for place in places)])
    items, item_type = from_valid(payload, payload._item_type, context.codec.format)
    guard = SourceGuard(items, mode)
    source = item_source(as_before, guard.items, mode, item_type, None)
    ticket = yield from write(context, source, guard, original.header, budget, None, uploads)
    same_id = original.id
    if original.page_count > 1:  # the copy of a page is a whole payload, and needs its own id
        extent = f"{original.id} {original.first_item} {original.count}"
        same_id = blobs.digest(extent.encode())[:32]
    ticket = signed_again(context.encryption, ticket, replace(ticket, id=same_id))
    if (ttl := _ttl_for_copy(context, original)) > context.ttl:
        short_lived = uploads[-1]
        uploads.append(upload := Upload(context, ttl))
        ticket = yield from renew(upload, ticket, budget)
        yield from short_lived.undo()
    return ticket


def _ttl_for_copy(context: Context, original: Ticket) -> timedelta:
    """Our own TTL, unless the original is to last longer, as a renewed dead letter is."""
    folder = layout.TTL_FOLDER.match(original.folder or "")
    if folder is None or original.expires <= layout.lifespan(context.ttl)[1]:
        return context.ttl
    return max(context.ttl, int(folder[1]) * layout.DAY)
