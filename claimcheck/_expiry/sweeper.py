"""The producers' sweep: a few requests beside an upload, where no rule expires its folder.

- Only this TTL's folder is touched, and in it only what expired over `GRACE` ago.
- Time is what the store stamped on the upload. A fast clock here must not delete live payloads.
  A slow one, as under freezegun, holds the sweep back, or it would take what was just stored.
- Deletes name no version, so a versioned bucket can still undo them.
- No error reaches the upload.
"""

from __future__ import annotations

import logging
import math
import shlex
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice, takewhile

from .. import _telemetry as telemetry
from .._format import layout
from ..errors import StoreUnavailable, quoted
from ..stores._base import SHORT_LISTING, Entry, Store
from .listing import ExpiredListing

logger = logging.getLogger("claimcheck")

GRACE = timedelta(days=7)
"""Leaves time to renew a dead letter."""
_ROUND_SECONDS = 3600.0
_STEPS_PER_PASS = 4


class Sweeper:
    """A round starts at most hourly. What one pass leaves of it waits for the next upload."""

    def __init__(self, store: Store, ttl: timedelta) -> None:
        self._store, self._folder = store, layout.ttl_folder(ttl)
        self._started = -math.inf
        self._unfinished: list[Iterator[bool]] = []
        """Holds the round between its passes; taking it out is atomic."""
        self._warned = False

    def is_due(self) -> bool:
        return bool(self._unfinished) or time.monotonic() >= self._started + _ROUND_SECONDS

    def start_round(self, upload_folder: str, stamp: datetime | None) -> bool:
        """False if the last round is unfinished, or recent."""
        if self._unfinished or not self.is_due():
            return False
        self._started = time.monotonic()
        self._unfinished.append(self._round(upload_folder, stamp))
        return True

    def run_pass(self) -> None:
        """Blocks."""
        try:
            steps = self._unfinished.pop()
        except IndexError:
            return
        try:
            if sum(islice(steps, _STEPS_PER_PASS)) == _STEPS_PER_PASS:
                self._unfinished.append(steps)
        except StoreUnavailable as error:
            logger.info("The sweep is put off for an hour (%s).", error)
        except Exception as error:
            self._warn(error)

    def _round(self, upload_folder: str, stamp: datetime | None) -> Iterator[bool]:
        """Yields after each short listing and its delete, if more may be left."""
        store, uploaded = self._store, upload_folder + "/"
        stamp = stamp or next((entry.modified for entry in store.current_entries(uploaded)), None)
        if stamp is None:
            return
        cutoff, in_order = min(stamp, layout.now()) - GRACE, store.lists_in_order
        payloads = ExpiredListing(store.current_entries, self._folder, cutoff, in_order)
        while not payloads.ended:
            self._delete(payloads.next_expired(SHORT_LISTING))
            if not payloads.ended:
                yield True
        # Records do not sort by expiry, so they are sampled for as long as that pays.
        records = ExpiredListing(self._from_anywhere, self._folder + layout.RECORDS, cutoff, False)
        while (
            self._delete(records.next_expired(SHORT_LISTING)) > SHORT_LISTING // 10
            and not records.ended
        ):
            yield True

    def _from_anywhere(self, folder: str, _: str) -> Iterator[Entry]:
        """Once round the folder from a random key, so that short-lived producers cover it all."""
        start = folder + layout.random_id()
        yield from self._store.current_entries(folder, start)
        yield from takewhile(lambda entry: entry.key <= start, self._store.current_entries(folder))

    def _delete(self, expired: list[Entry]) -> int:
        if not expired:
            return 0
        failed = self._store.delete([entry.key for entry in expired])
        count_swept(len(expired) - len(failed), len(failed))
        if failed:
            self._warn(f"a delete failed with {quoted(next(iter(failed.values())))}")
        return len(expired) - len(failed)

    def _warn(self, reason: object) -> None:
        if not self._warned:
            self._warned = True
            command = f"claimcheck sweep {shlex.quote(self._store.url)}"
            logger.warning(
                "Blobs may never expire (%s). Let producers list and delete, or run `%s` by cron.",
                reason,
                command,
            )


def count_swept(deleted: int, failed: int) -> None:
    telemetry.count("swept", deleted, outcome="deleted")
    telemetry.count("swept", failed, outcome="failed")
