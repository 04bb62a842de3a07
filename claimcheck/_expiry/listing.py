"""Find what has expired. Payloads sort by expiry, so a listing stops at the first live one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import datetime

from .._format import layout
from ..stores._base import Entry


class ExpiredListing:
    """What expired by `moment` in a TTL's folder or among its records; resumes after a failure."""

    def __init__(
        self,
        entries: Callable[[str, str], Iterator[Entry]],
        folder: str,
        moment: datetime,
        in_order: bool,
    ) -> None:
        self.ended = False
        self._list, self._folder, self._moment, self._in_order = entries, folder, moment, in_order
        self._records = folder.endswith(layout.RECORDS)
        self._entries: Iterator[Entry] | None = None
        self._after = ""

    def next_expired(self, most: int) -> list[Entry]:
        """The expired ones among the next `most` objects. Blocks."""
        entries = self._entries or self._list(self._folder, self._after)
        self._entries, expired, records = None, [], self._folder + layout.RECORDS
        for seen, entry in enumerate(entries, 1):
            expiry = layout.expiry_of(entry.key, entry.modified)
            is_live = expiry is not None and expiry > self._moment
            if not self._records and (is_live or entry.key.startswith(records)):
                if self._in_order:
                    break
            elif expiry is not None and not is_live:
                expired.append(entry)
            if seen == most:
                self._entries, self._after = entries, entry.key
                return expired
        self.ended = True
        return expired
