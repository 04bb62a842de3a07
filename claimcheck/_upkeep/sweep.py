"""The full sweep: all that has expired, under every TTL, with its old versions."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from .._expiry.listing import ExpiredListing
from .._expiry.sweeper import count_swept
from .._format import layout
from .._runtime.steps import Steps
from .._transfer.context import Context
from ..stores._base import DELETES_PER_REQUEST

_FAILURES_KEPT = 10


@dataclass
class Swept:
    """What a sweep deleted, or would delete. `failed` counts the objects that it could not."""

    payloads: int = 0
    objects: int = 0
    bytes: int = 0
    failed: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """The first few keys that could not be deleted, with the reasons."""


def sweep(context: Context, dry_run: bool) -> Steps[Swept]:
    swept = Swept()
    now = yield from context.call(context.store.now)
    folders = yield from context.call(context.store.folders)
    for folder in filter(layout.TTL_FOLDER.fullmatch, folders):
        for part in (folder, folder + layout.RECORDS):
            listing = ExpiredListing(context.store.entries, part, now, context.store.lists_in_order)
            yield from _sweep_folder(context, listing, dry_run, swept)
    if not dry_run:
        count_swept(swept.objects, swept.failed)
    return swept


def _sweep_folder(
    context: Context, listing: ExpiredListing, dry_run: bool, swept: Swept
) -> Steps[None]:
    last_payload, next_expired = "", partial(listing.next_expired, DELETES_PER_REQUEST)
    expired = yield from context.call(next_expired)
    while expired or not listing.ended:
        # List on before deleting: a listing of versions cannot resume from one that is gone.
        following = [] if listing.ended else (yield from context.call(next_expired))
        failed = {}
        if expired and not dry_run:
            failed = yield from context.call(partial(context.store.purge, expired))
        for entry in expired:
            if entry.key in failed:
                swept.failed += 1
                if len(swept.failures) < _FAILURES_KEPT:
                    swept.failures[entry.key] = failed[entry.key]
                continue
            payload = entry.key.rpartition("/")[0]
            swept.payloads += payload != last_payload and bool(layout.FOLDER.fullmatch(payload))
            swept.objects += 1
            swept.bytes += entry.size
            last_payload = payload
        expired = following
