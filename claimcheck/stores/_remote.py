"""What all stores behind HTTP share: the meaning of an error reply, and reading in time."""

from __future__ import annotations

import io
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ..errors import ClaimCheckError, StoreMisconfigured, StoreUnavailable, quoted
from ._base import Store, request_deadline

CONDITIONAL_WRITE = "a conditional write"
_MISSING = ("NoSuchKey", "BlobNotFound", "CannotVerifyCopySource")
_DAMAGED_OR_BUSY = {
    *("BadDigest", "IncompleteBody", "InternalError", "RequestTimeout", "SlowDown"),
    *("XAmzContentChecksumMismatch", "XAmzContentSHA256Mismatch"),
    *("ConcurrentModification", "ConditionalRequestConflict", "OperationAborted"),
    *("KMS.ThrottlingException", "ThrottlingException"),
}
_REMEDIES = {
    "NoSuchBucket": "create the bucket, or correct its name or the endpoint",
    "ContainerNotFound": "create the container, or correct its name or the account",
    "ExpiredToken": "renew the credentials",
    "RequestTimeTooSkewed": "set this machine's clock",
    "InvalidObjectState": "restore the object, and keep archive rules away from this folder",
    "SecondLevelDomainForbidden": "set the client's S3 option `addressing_style` to 'virtual'",
    "QuotaExceeded": "free some space, or raise the quota",
}
_CHECK_ACCESS = (
    "check the credentials and their permissions (without s3:ListBucket, S3 answers 403 for a"
    " missing key too)"
)


class Refused(Exception):
    """An error reply, whichever SDK got it."""

    def __init__(self, status: int, code: str) -> None:
        self.status, self.code = status, code


class RemoteStore(Store):
    @abstractmethod
    def _explain(self, error: Exception) -> Exception:
        """An SDK's error as `Refused` or a library error; any other comes back as it is."""

    @abstractmethod
    def _head(self, key: str) -> int: ...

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
            found = error if isinstance(error, Refused) else self._explain(error)
            if isinstance(found, Refused):
                if found.status in expect or found.code in expect:
                    return
                found = self._sort(found, action, key)
            if found is error:
                raise
            raise found from error

    def _sort(self, reply: Refused, action: str, key: str) -> ClaimCheckError:
        if reply.status == 404 and reply.code in _MISSING and key:
            return self.missing(key)
        if reply.status == 501 and action == CONDITIONAL_WRITE:
            return self.no_conditional_put()
        problem = f"{self.url} answered {reply.status} {quoted(reply.code)} to {action}"
        busy = reply.status in (408, 429) or (reply.status >= 500 and reply.status != 501)
        if busy or reply.code in _DAMAGED_OR_BUSY:
            return StoreUnavailable(f"{problem}; try again later")
        if reply.status == 404 and reply.code not in _REMEDIES:  # damaged, or from some gateway
            return StoreUnavailable(f"{problem}; check the endpoint, or try again later")
        remedy = _CHECK_ACCESS if reply.status in (401, 403) else "check the store's settings"
        return StoreMisconfigured(f"{problem}; {_REMEDIES.get(reply.code, remedy)}")

    def _unreachable(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(
            f"the connection to {self.url} failed ({type(error).__name__});"
            " check the endpoint, or try again later"
        )

    def _unusable(self, sdk: str, error: Exception) -> StoreMisconfigured:
        return StoreMisconfigured(
            f"{sdk} cannot use {self.url} ({type(error).__name__});"
            " check its credentials, region or account, endpoint and options"
        )

    def size(self, key: str) -> int:
        with self._translating("a look-up", key, expect=[400, 403, 404]):
            return self._head(key)
        self.get(key, 1)  # the reply to HEAD has no body to say what is wrong
        with self._translating("a look-up", key):
            return self._head(key)


def clean_bucket(bucket: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}|arn:[A-Za-z0-9._:/-]+", bucket):
        raise ValueError("a bucket name holds only letters, digits, dots, dashes and underscores")
    return bucket


def split_url(url: str) -> tuple[str, str, str]:
    """The scheme, the bucket and the prefix."""
    if "?" in url:  # it may hold a token, so it is not quoted
        raise ValueError(
            "a store URL takes no query ('?'); give such settings to the store's class"
        )
    scheme, _, rest = url.strip().partition("://")
    bucket, _, prefix = rest.partition("/")
    return scheme.lower(), bucket, prefix


def read_body(read_some: Callable[[int], bytes], most: int) -> bytes:
    """Read piece by piece, since a dripping body never times out."""
    body, deadline = io.BytesIO(), request_deadline.get()
    while most > 0 and (piece := read_some(min(most, 1 << 18))):
        most -= body.write(piece[:most])
        if time.monotonic() > deadline:
            raise StoreUnavailable("the store sent a blob too slowly; try again later")
    return body.getvalue()
