"""What the two S3 clients share: the meaning of S3's replies, and safety across a fork."""

from __future__ import annotations

import os
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import ClaimCheckError, StoreMisconfigured, StoreUnavailable, quoted
from .base import Entry, Receipt, Rules, Store, clean_prefix, request_deadline

TRANSITION_MINIMUM = "x-amz-transition-default-minimum-object-size"
_DAMAGED_OR_BUSY = {
    *("BadDigest", "IncompleteBody", "InternalError", "RequestTimeout", "SlowDown"),
    *("XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch"),
    *("ConditionalRequestConflict", "OperationAborted", "ThrottlingException"),
    "KMS.ThrottlingException",
}
_REMEDIES = {
    "NoSuchBucket": "create the bucket, or correct its name or the endpoint",
    "RequestTimeTooSkewed": "set this machine's clock",
    "InvalidObjectState": "restore the object, and keep archive rules away from this folder",
}
_CHECK_ACCESS = (
    "check the credentials and their permissions (without s3:ListBucket, S3 answers 403 for a"
    " missing key too)"
)
_CONDITIONAL_WRITE = "a conditional write"
_process_of: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


class Refused(Exception):
    """An S3 error reply, whichever SDK got it."""

    def __init__(self, status: int, code: str) -> None:
        self.status, self.code = status, code


class BucketStore(Store):
    has_rules = True
    bucket: str

    def __init__(self, bucket: str, prefix: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}|arn:[A-Za-z0-9._:/-]+", bucket):
            raise ValueError(
                "a bucket name holds only letters, digits, dots, dashes and underscores"
            )
        self.bucket = bucket
        self.prefix = clean_prefix(prefix)
        self.url = f"s3://{bucket}/{self.prefix}".rstrip("/")
        self.lists_in_order = not bucket.endswith("--x-s3")  # directory buckets do not sort

    @abstractmethod
    def _explain(self, error: Exception) -> Exception:
        """An SDK's error as `Refused` or a library error; any other comes back as it is."""

    @abstractmethod
    def _put(self, key: str, data: bytes, only_new: bool) -> Mapping[str, str]: ...

    @abstractmethod
    def _head(self, key: str) -> int: ...

    @abstractmethod
    def _delete(self, objects: list[tuple[str, str | None]]) -> list[tuple[str, str]]:
        """Returns the full key and the error code of each failure."""

    @abstractmethod
    def _read_rules(self) -> Rules: ...

    @abstractmethod
    def _versioning(self) -> str | None: ...

    @contextmanager
    def _translating(
        self, action: str, key: str = "", expect: Sequence[object] = ()
    ) -> Iterator[None]:
        """A reply whose status or code is in `expect` leaves the block without an error."""
        try:
            yield
        except ClaimCheckError:
            raise
        except Exception as error:
            found = self._explain(error)
            if found is error:
                raise
            if isinstance(found, Refused):
                if found.status in expect or found.code in expect:
                    return
                found = self._sort(found, action, key)
            raise found from error

    def _sort(self, reply: Refused, action: str, key: str) -> ClaimCheckError:
        if reply.code == "NoSuchKey" and reply.status == 404:
            return self.missing(key)
        if reply.status == 501 and action == _CONDITIONAL_WRITE:
            return self.no_conditional_put()
        problem = f"{self.url} answered {reply.status} {quoted(reply.code)} to {action}"
        busy = reply.status in (408, 429) or (reply.status >= 500 and reply.status != 501)
        if busy or reply.code in _DAMAGED_OR_BUSY:
            return StoreUnavailable(f"{problem}; try again later")
        remedy = _CHECK_ACCESS if reply.status in (401, 403) else "check the store's settings"
        return StoreMisconfigured(f"{problem}; {_REMEDIES.get(reply.code, remedy)}")

    def _unreachable(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(
            f"the connection to {self.url} failed ({type(error).__name__});"
            " check the endpoint, or try again later"
        )

    def put(self, key: str, data: bytes) -> Receipt:
        with self._translating("a write", key):
            return receipt(self._put(key, data, False))

    def create(self, key: str, data: bytes) -> bool:
        with self._translating(_CONDITIONAL_WRITE, key, expect=[412]):
            self._put(key, data, True)
            return True
        return False

    def size(self, key: str) -> int:
        with self._translating("a look-up", key, expect=[400, 403, 404]):
            return self._head(key)
        self.get(key, 1)  # the reply to HEAD has no body to say what is wrong
        with self._translating("a look-up", key):
            return self._head(key)

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        return self._delete_versions([(key, None) for key in keys])

    def purge(self, entries: Sequence[Entry]) -> dict[str, str]:
        return self._delete_versions([(entry.key, entry.version) for entry in entries])

    def _delete_versions(self, objects: list[tuple[str, str | None]]) -> dict[str, str]:
        if not objects:
            return {}
        with self._translating("a delete"):
            failures = self._delete([(self.prefix + key, version) for key, version in objects])
        return {
            key.removeprefix(self.prefix): code
            for key, code in failures
            if code not in ("NoSuchKey", "NoSuchVersion")
        }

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


def read_body(response: Any, most: int) -> bytes:
    """Read a urllib3 response piece by piece, since a dripping body never times out."""
    pieces, deadline = [], request_deadline.get()
    while most > 0 and (piece := response.read1(min(most, 1 << 20), decode_content=False)):
        pieces.append(piece)
        most -= len(piece)
        if time.monotonic() > deadline:
            raise StoreUnavailable("the store sent a blob too slowly; try again later")
    return b"".join(pieces)


def byte_range(most: int, start: int) -> str:
    return f"bytes={start}-{start + most - 1}"


def receipt(headers: Mapping[str, str]) -> Receipt:
    expiry = re.search(r'expiry-date="([^"]+)"', headers.get("x-amz-expiration", ""))
    return Receipt(http_date(headers.get("date")), http_date(expiry and expiry[1]))


def http_date(text: str | None) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text or "")
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
