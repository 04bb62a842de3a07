"""What the two S3 clients share: S3's listings, deletes and rules, and safety across a fork."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from ._base import Entry, Receipt, Rules, clean_prefix
from ._remote import CONDITIONAL_WRITE, Refused, RemoteStore, clean_bucket

TRANSITION_MINIMUM = "x-amz-transition-default-minimum-object-size"
_process_of: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


class Page(NamedTuple):
    """One reply to a listing, with full keys."""

    entries: list[Entry]
    folders: list[str]


class BucketStore(RemoteStore):
    has_rules = True
    bucket: str

    def __init__(self, bucket: str, prefix: str) -> None:
        self.bucket = clean_bucket(bucket)
        self.prefix = clean_prefix(prefix)
        self.url = f"s3://{bucket}/{self.prefix}".rstrip("/")
        self.lists_in_order = not bucket.endswith("--x-s3")  # directory buckets do not sort

    @abstractmethod
    def _put(self, key: str, data: bytes, only_new: bool) -> Mapping[str, str]: ...

    @abstractmethod
    def _pages(self, prefix: str, after: str, delimiter: str, versions: bool) -> Iterator[Page]: ...

    @abstractmethod
    def _delete(self, objects: list[tuple[str, str | None]]) -> list[tuple[str, str]]:
        """Returns the full key and the error code of each failure."""

    @abstractmethod
    def _read_rules(self) -> Rules: ...

    @abstractmethod
    def _versioning(self) -> str | None: ...

    def put(self, key: str, data: bytes) -> Receipt:
        with self._translating("a write"):
            return receipt(self._put(key, data, False))

    def create(self, key: str, data: bytes) -> bool:
        with self._translating(CONDITIONAL_WRITE, expect=[412]):
            self._put(key, data, True)
            return True
        return False

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        return self._delete_versions([(key, None) for key in keys])

    def purge(self, entries: Sequence[Entry]) -> dict[str, str]:
        return self._delete_versions([(entry.key, entry.version) for entry in entries])

    def _delete_versions(self, objects: list[tuple[str, str | None]]) -> dict[str, str]:
        if not objects:
            return {}
        with self._translating("a delete"):
            failures = self._delete([(self.prefix + key, version) for key, version in objects])
            for key, code in failures:
                if not key:  # the whole request failed, inside a 200
                    raise Refused(200, code)
        return {
            key.removeprefix(self.prefix): code
            for key, code in failures
            if code not in ("NoSuchKey", "NoSuchVersion")
        }

    def _listing(self, prefix: str, after: str = "", delimiter: str = "") -> Iterator[Page]:
        versions = self.versioned()
        with self._translating("a listing"):
            try:
                yield from self._pages(self.prefix + prefix, after, delimiter, versions)
            except (KeyError, ValueError) as error:  # the reply lacks a part
                raise self._unreachable(error) from error

    def entries(self, folder: str, after: str = "") -> Iterator[Entry]:
        start = self.prefix + after if after and self.lists_in_order else ""
        for page in self._listing(folder, start):
            # Both SDKs list a page's delete markers apart from its versions.
            for entry in sorted(page.entries, key=lambda entry: entry.key):
                yield entry._replace(key=entry.key.removeprefix(self.prefix))

    def folders(self) -> list[str]:
        pages = self._listing("claims-" if self.lists_in_order else "", delimiter="/")
        names = {name.removeprefix(self.prefix) for page in pages for name in page.folders}
        return sorted(name for name in names if name.startswith("claims-"))

    def versioned(self) -> bool:
        with self._translating("a look at versioning", expect=[403, 405, 501]):
            return self._versioning() in ("Enabled", "Suspended")
        return False

    def read_rules(self) -> Rules | None:
        with self._translating("a read of its rules", expect=["NoSuchLifecycleConfiguration"]):
            return self._read_rules()
        return None


def after_fork(client: Any, drop_connections: Callable[[], None]) -> None:
    """Sockets shared with a parent process deliver its replies.

    A client that is new to us may have crossed a fork already, so it starts afresh too.
    """
    if _process_of.get(client) != os.getpid():
        drop_connections()
        _process_of[client] = os.getpid()


def byte_range(most: int, start: int) -> str:
    return f"bytes={start}-{start + most - 1}"


def receipt(headers: Mapping[str, str]) -> Receipt:
    expiry = dict(re.findall(r'([a-z-]+)="([^"]*)"', headers.get("x-amz-expiration", "")))
    return Receipt(
        now=http_date(headers.get("date")),
        expires=http_date(expiry.get("expiry-date")),
        rule=unquote(expiry.get("rule-id", "")),
        versioned="x-amz-version-id" in headers,
    )


def http_date(text: str | None) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text or "")
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
