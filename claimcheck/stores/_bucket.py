"""What the two S3 clients share: S3's listings, deletes and rules, and safety across a fork."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from ._base import ARCHIVE_CLASSES, SHORT_LISTING, Entry, Lifecycle, Receipt, clean_prefix
from ._remote import CONDITIONAL_WRITE, Refused, RemoteStore, clean_bucket

_FULL_LISTING = 1000
_TRANSITION_MINIMUM = "x-amz-transition-default-minimum-object-size"
_process_of: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


class Listed(NamedTuple):
    """One reply to a listing, with full keys."""

    entries: list[Entry]
    folders: list[str]


class BucketStore(RemoteStore):
    has_rules = True
    bucket: str

    def __init__(self, bucket: str, prefix: str, storage_class: str) -> None:
        if storage_class.upper() in ARCHIVE_CLASSES:
            raise ValueError(f"blobs in {storage_class} cannot be read; use another storage class")
        self.bucket = clean_bucket(bucket)
        self.prefix = clean_prefix(prefix)
        self.url = f"s3://{bucket}/{self.prefix}".rstrip("/")
        self.lists_in_order = not bucket.endswith("--x-s3")  # directory buckets do not sort

    @abstractmethod
    def _put(self, key: str, data: bytes, only_new: bool) -> Mapping[str, str]: ...

    @abstractmethod
    def _list(
        self, prefix: str, after: str, delimiter: str, versions: bool, most: int
    ) -> Iterator[Listed]:
        """One request for each `most` keys."""

    @abstractmethod
    def _delete(self, objects: list[tuple[str, str | None]]) -> list[tuple[str, str]]:
        """Returns the full key and the error code of each failure."""

    @abstractmethod
    def _read_rules(self) -> tuple[bytes, Mapping[str, str]]:
        """The reply's body and headers."""

    @abstractmethod
    def _write_rules(self, xml: bytes | None, headers: dict[str, str]) -> None: ...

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

    def _listing(
        self, prefix: str, after: str, delimiter: str, versions: bool, most: int
    ) -> Iterator[Listed]:
        start = self.prefix + after if after and self.lists_in_order else ""
        with self._translating("a listing"):
            try:
                yield from self._list(self.prefix + prefix, start, delimiter, versions, most)
            except (KeyError, ValueError) as error:  # the reply lacks a part
                raise self._unreachable(error) from error

    def _entries(self, replies: Iterator[Listed]) -> Iterator[Entry]:
        for reply in replies:
            # Both SDKs list a reply's delete markers apart from its versions.
            for entry in sorted(reply.entries, key=lambda entry: entry.key):
                yield entry._replace(key=entry.key.removeprefix(self.prefix))

    def entries(self, folder: str, after: str = "") -> Iterator[Entry]:
        yield from self._entries(self._listing(folder, after, "", self.versioned(), _FULL_LISTING))

    def current_entries(self, folder: str, after: str = "") -> Iterator[Entry]:
        return self._entries(self._listing(folder, after, "", False, SHORT_LISTING))

    def folders(self) -> list[str]:
        start = "claims-" if self.lists_in_order else ""
        replies = self._listing(start, "", "/", self.versioned(), _FULL_LISTING)
        names = {name.removeprefix(self.prefix) for reply in replies for name in reply.folders}
        return sorted(name for name in names if name.startswith("claims-"))

    def versioned(self) -> bool:
        with self._translating("a look at versioning", expect=[403, 405, 501]):
            return self._versioning() in ("Enabled", "Suspended")
        return False

    def read_rules(self) -> Lifecycle | None:
        with self._translating("a read of its rules", expect=["NoSuchLifecycleConfiguration"]):
            xml, headers = self._read_rules()
            on_aws = headers.get("server") == "AmazonS3"
            return Lifecycle(xml, headers.get(_TRANSITION_MINIMUM), lags=on_aws)
        return None

    def write_rules(self, rules: Lifecycle | None) -> None:
        headers = content_md5(rules.xml) if rules else {}
        if rules and rules.transition_minimum:
            headers[_TRANSITION_MINIMUM] = rules.transition_minimum
        with self._translating("a write of its rules"):
            self._write_rules(rules.xml if rules else None, headers)


def after_fork(client: Any, drop_connections: Callable[[], None]) -> None:
    """Sockets shared with a parent process deliver its replies.

    A client that is new to us may have crossed a fork already, so it starts afresh too.
    """
    if _process_of.get(client) != os.getpid():
        drop_connections()
        _process_of[client] = os.getpid()


def content_md5(body: bytes) -> dict[str, str]:
    """Many look-alikes insist on this header for rules and bulk deletes."""
    digest = hashlib.md5(body, usedforsecurity=False).digest()
    return {"Content-MD5": base64.b64encode(digest).decode()}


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
