"""Cut one large str, bytes or file into batches."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from .._format.batching import BATCH_BYTES, Batch
from .._limits import Limits
from .._runtime.steps import Steps
from ..errors import InvalidItem
from .items import Source

_partly_read: WeakSet[Any] = WeakSet()
"""Files that cannot seek, and that a failed offload has taken bytes from."""


class Body(Source):
    """One str, bytes or binary file, cut by size."""

    codec = "zstd"

    def __init__(self, body: Any, limits: Limits, awaits: bool) -> None:
        self.kind = "text" if isinstance(body, str) else "bytes"
        self._size = min(BATCH_BYTES, limits.max_batch_bytes)
        self._in_thread = awaits and hasattr(body, "read")
        self._pieces = _exact_pieces(_pieces(body, self._size), self._size)
        self._ahead: list[Any] = []
        self._body = body
        self._start = _position(body)
        self._reading = threading.Lock()
        if hasattr(body, "read") and any(body is file for file in _partly_read):
            raise InvalidItem("a failed offload has read a part of this file; open it again")

    def _read_ahead(self) -> None:
        with self._reading:
            while len(self._ahead) < 2 and (piece := next(self._pieces, None)) is not None:
                self._ahead.append(piece)

    def spoil(self, cause: BaseException) -> Steps[None]:
        if self._start is not None:
            with self._reading, suppress(OSError, ValueError):  # a cancelled read may be under way
                self._pieces = iter(())
                self._body.seek(self._start)
                return
        if hasattr(self._body, "read"):
            with suppress(TypeError):  # it takes no weak reference
                _partly_read.add(self._body)
        yield from ()

    def whole(self, most: int) -> Steps[bytes | None]:
        """The entire body, if it has no more than `most` bytes."""
        try:
            yield from self._fill()
        except BaseException as error:
            yield from self.spoil(error)
            raise
        if len(self._ahead) > 1 or sum(map(len, self._ahead)) > most:
            return None
        return b"".join(self._ahead)

    def _fill(self) -> Steps[None]:
        if self._in_thread:
            import asyncio

            yield asyncio.to_thread(self._read_ahead)
        else:
            self._read_ahead()
            yield None
        if self._start and not self._ahead:
            raise InvalidItem("the file has already been read to its end; seek back first")

    def next_batch(self) -> Steps[Batch | None]:
        yield from self._fill()
        self.finished = len(self._ahead) < 2
        if not self._ahead:
            return None
        piece = self._ahead.pop(0)
        return Batch(piece, len(piece))


def _position(body: Any) -> int | None:
    """Where a file stands, if it can go back there."""
    with suppress(AttributeError, OSError):
        if body.seekable() is True:
            return int(body.tell())
    return None


def _pieces(body: Any, size: int) -> Iterator[Any]:
    if isinstance(body, str):
        for start in range(0, len(body), size):
            yield body[start : start + size].encode("utf-8", "surrogatepass")
    elif isinstance(body, bytes):
        for start in range(0, len(body), size):
            yield body[start : start + size]
    elif hasattr(body, "read") and not inspect.iscoroutinefunction(body.read):
        while True:
            piece = body.read(size)
            if not isinstance(piece, bytes):
                raise InvalidItem('the file must give bytes; open it in blocking "rb" mode')
            if not piece:
                return
            yield piece
    else:
        raise InvalidItem(
            f"a {type(body).__name__} cannot be offloaded;"
            " pass a str, bytes or a binary file, or use put() for a list"
        )


def _exact_pieces(pieces: Iterator[bytes], size: int) -> Iterator[bytes | bytearray]:
    """A pipe gives short reads, and text grows when encoded."""
    rest = bytearray()
    for piece in pieces:
        if not rest and len(piece) == size:
            yield piece
            continue
        rest += piece
        while len(rest) >= size:
            yield rest[:size]
            del rest[:size]
    if rest:
        yield rest
