"""The contract that every store keeps. Calls block, are thread-safe, and raise library errors."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import NamedTuple

from .._format import layout as layout
from ..errors import PayloadMissing, StoreMisconfigured

request_deadline: ContextVar[float] = ContextVar("request_deadline", default=math.inf)
"""The `time.monotonic()` after which nobody waits for the running call."""


class Entry(NamedTuple):
    key: str
    size: int
    modified: datetime
    version: str | None = None


class Receipt(NamedTuple):
    """What a store says about a write, where it says anything."""

    now: datetime | None = None
    expires: datetime | None = None
    rule: str = ""
    """The ID of the lifecycle rule behind `expires`."""
    versioned: bool = False


class Rules(NamedTuple):
    """A bucket's lifecycle configuration, as the server wrote it."""

    xml: bytes
    transition_minimum: str | None = None


class Store(ABC):
    """Keys are relative to the store's root."""

    url: str
    """Names the store in tickets and errors, so it holds no secret."""
    bucket: str | None = None
    prefix: str = ""
    has_rules: bool = False
    lists_in_order: bool = True

    @abstractmethod
    def put(self, key: str, data: bytes) -> Receipt:
        """Write the whole object, or nothing."""

    def create(self, key: str, data: bytes) -> bool:
        """Write unless the key exists; False if it does. One of any racing callers wins."""
        raise self.no_conditional_put()

    @abstractmethod
    def get(self, key: str, most: int, start: int | None = None) -> bytes:
        """Up to `most` bytes. With `start`, from that offset, which lies inside the object."""

    @abstractmethod
    def size(self, key: str) -> int:
        """The object's size, without downloading it."""

    def copy(self, source: str, target: str) -> Receipt:
        return self.put(target, self.get(source, self.size(source)))

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        """Delete up to 1,000 keys. Returns the reason for each that failed; absent is deleted."""

    def purge(self, entries: Sequence[Entry]) -> dict[str, str]:
        """Like `delete`, but frees the listed versions of a versioned bucket too."""
        return self.delete([entry.key for entry in entries])

    @abstractmethod
    def entries(self, folder: str, after: str = "") -> Iterator[Entry]:
        """All under `folder` (which ends in "/") with a key past `after`, lazily, in key order."""

    @abstractmethod
    def folders(self) -> list[str]:
        """The top-level folders that start with "claims-", each ending in "/"."""

    def now(self) -> datetime:
        """The store's own clock, where it has one."""
        return layout.now()

    def versioned(self) -> bool:
        return False

    def read_rules(self) -> Rules | None:
        """None if the bucket has no lifecycle rules. Only called if `has_rules`."""
        raise NotImplementedError

    def write_rules(self, rules: Rules) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release what the store itself opened."""

    def missing(self, key: str) -> PayloadMissing:
        return PayloadMissing(f"{key} is not in {self.url}")

    def no_conditional_put(self) -> StoreMisconfigured:
        return StoreMisconfigured(
            f"{self.url} cannot do conditional puts, which idempotency keys need;"
            " use another store, or send without a key"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}>"


def clean_prefix(prefix: str) -> str:
    """A key prefix as a folder: empty, or ending in one slash."""
    prefix = prefix.strip("/")
    if prefix and not (prefix.isprintable() and {"", ".", ".."}.isdisjoint(prefix.split("/"))):
        raise ValueError("a prefix must be printable, and no part of it empty, '.' or '..'")
    return prefix and prefix + "/"
