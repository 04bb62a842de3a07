"""Delete what has expired. Folders sort by expiry, so the listing stops at the first live one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from .. import _telemetry as telemetry
from .._format import layout
from .._runtime.steps import Steps
from .._transfer.context import Context
from .._transfer.upload import DELETES_PER_REQUEST
from ..stores._base import Entry, Store

_FAILURES_KEPT = 10


@dataclass
class Swept:
    """What a sweep deleted, or would delete."""

    payloads: int = 0
    objects: int = 0
    bytes: int = 0
    failed: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """The first few keys that could not be deleted, with the reasons."""


class _Listing:
    """A folder's expired objects, a request's worth at a time; resumes after a failure."""

    def __init__(self, store: Store, folder: str, now: datetime) -> None:
        self.ended = False
        self._store, self._folder, self._now = store, folder, now
        self._records = folder.endswith(layout.RECORDS)
        self._entries: Iterator[Entry] | None = None
        self._after = ""

    def next_expired(self) -> list[Entry]:
        entries = self._entries or self._store.entries(self._folder, self._after)
        self._entries, expired = None, []
        for seen, entry in enumerate(entries, 1):
            expiry = layout.expiry_of(entry.key, entry.modified)
            if not self._records and self._is_past_expired_payloads(entry, expiry):
                if self._store.lists_in_order:
                    break
            elif expiry is not None and expiry <= self._now:
                expired.append(entry)
            if seen == DELETES_PER_REQUEST:
                self._entries, self._after = entries, entry.key
                return expired
        self.ended = True
        return expired

    def _is_past_expired_payloads(self, entry: Entry, expiry: datetime | None) -> bool:
        in_records = entry.key.startswith(self._folder + layout.RECORDS)
        return in_records or (expiry is not None and expiry > self._now)


def sweep(context: Context, dry_run: bool) -> Steps[Swept]:
    swept = Swept()
    now = yield from context.call(context.store.now)
    for folder in filter(
        layout.TTL_FOLDER.fullmatch, (yield from context.call(context.store.folders))
    ):
        for part in (folder, folder + layout.RECORDS):
            yield from _sweep_folder(context, _Listing(context.store, part, now), dry_run, swept)
    if not dry_run:
        telemetry.count("swept", swept.objects, outcome="deleted")
        telemetry.count("swept", swept.failed, outcome="failed")
    return swept


def _sweep_folder(context: Context, listing: _Listing, dry_run: bool, swept: Swept) -> Steps[None]:
    last_payload = ""
    expired = yield from context.call(listing.next_expired)
    while expired or not listing.ended:
        # List on before deleting: a listing of versions cannot resume from one that is gone.
        following = [] if listing.ended else (yield from context.call(listing.next_expired))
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
