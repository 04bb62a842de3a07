"""A store for tests: one process, no durability."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime

from .._format import layout as layout
from ._base import Entry, Receipt, Store


class MemoryStore(Store):
    """A new, empty store in this process, for tests. Only `sweep` expires its blobs."""

    def __init__(self) -> None:
        self.url = f"memory://{layout.random_id()[:8]}"
        self._objects: dict[str, tuple[bytes, datetime]] = {}

    def put(self, key: str, data: bytes) -> Receipt:
        self._objects[key] = data, self.now()
        return Receipt()

    def create(self, key: str, data: bytes) -> bool:
        new = data, self.now()
        return self._objects.setdefault(key, new) is new

    def get(self, key: str, most: int, start: int | None = None) -> bytes:
        return self._data(key)[start : (start or 0) + most]

    def size(self, key: str) -> int:
        return len(self._data(key))

    def _data(self, key: str) -> bytes:
        try:
            return self._objects[key][0]
        except KeyError:
            raise self.missing(key) from None

    def delete(self, keys: Sequence[str]) -> dict[str, str]:
        for key in keys:
            self._objects.pop(key, None)
        return {}

    def entries(self, folder: str, after: str = "") -> Iterator[Entry]:
        for key, (data, modified) in sorted(self._objects.copy().items()):
            if key.startswith(folder) and key > after:
                yield Entry(key, len(data), modified)

    def folders(self) -> list[str]:
        keys = (key for key in self._objects.copy() if key.startswith("claims-") and "/" in key)
        return sorted({key.partition("/")[0] + "/" for key in keys})
