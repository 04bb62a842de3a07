"""Cut items into batches.

Each item is encoded as it arrives, so a later change to it is not seen. A full batch closes
only when one more item comes, so whoever gets a batch knows whether it is the last.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from .._codec import msgpack_depth, packer
from .._codec.encoder import Encoder
from .._limits import MIB, Limits

BATCH_BYTES = 8 * MIB
_ARRAY_HEADER = b"\xdd\0\0\0\0"
_ITEMS_PER_TURN = 500
# msgpack's markers for binary data, by the bits of its length.
_BIN8, _BIN16, _BIN32 = 0xC4, 0xC5, 0xC6


class Batch(NamedTuple):
    raw: bytes | bytearray
    size: int
    """Items in a batch of items; bytes in a batch of a body."""


class Batcher:
    def __init__(self, batch_size: int, limits: Limits) -> None:
        self.total = 0
        self.ended = False
        self._batch_size = batch_size
        self._limits = limits
        self._batch_bytes = min(BATCH_BYTES, limits.max_batch_bytes, limits.max_values)
        self._encoder = Encoder(limits)
        self._buffer = bytearray(_ARRAY_HEADER)
        self._first = 0

    def take(self, items: Iterable[Any]) -> Batch | None:
        """Encode from an iterator for a short while. Sets `ended` if it ran out."""
        room = self._batch_size - (self.total - self._first)
        free = self._batch_bytes - len(self._buffer) if room else 0
        index, stop = self.total, self.total + min(max(room, 1), _ITEMS_PER_TURN)
        encoder, buffer, packb = self._encoder, self._buffer, packer.packb
        hook, options = encoder.hook, encoder.options
        usual = 0 if packer.shared_with_caller() else min(0xFFFF, self._limits.max_item_bytes)
        for item in islice(items, stop - index):
            try:
                data = packb(item, hook, options)
            except TypeError:
                data = encoder.careful(item, index)
                hook = encoder.hook
            size = len(data)
            # The packer writes a bytearray as bytes, so a byte that may mark some needs a look.
            if _BIN8 in data or size > usual or (size > 0xFF and _BIN16 in data):
                data = self._vet(item, data, index)
                size = len(data)
            free -= size
            if free < 0:
                return self._overflow(data, index)
            buffer += data
            index += 1
        self.total, self.ended = index, index < stop
        return None

    def _vet(self, item: object, data: bytes, index: int) -> bytes:
        suspect = _BIN8 in data or _BIN16 in data or _BIN32 in data or packer.shared_with_caller()
        if suspect and not self._encoder.is_exact(item):
            data = self._encoder.careful(item, index)
        if len(data) > self._limits.max_item_bytes:
            self._limits.check("max_item_bytes", len(data), f"the size of item {index}")
        return data

    def _overflow(self, data: bytes, index: int) -> Batch | None:
        """Start the next batch with an item that the open one has no room for."""
        limits = self._limits
        limits.check("max_batch_bytes", len(data) + len(_ARRAY_HEADER), f"the size of item {index}")
        if msgpack_depth.has_more_values(data, limits.max_values):
            raise limits.exceeded("max_values", f"the number of values in item {index}")
        self.total = index
        batch = self.close()
        self._buffer += data
        self.total, self.ended = index + 1, False
        return batch

    def close(self) -> Batch | None:
        """The open batch, if it has items."""
        raw, count, first = self._buffer, self.total - self._first, self._first
        if not count:
            return None
        raw[1:5] = count.to_bytes(4, "big")
        self._buffer, self._first = bytearray(_ARRAY_HEADER), self.total
        depth = self._limits.max_depth
        if msgpack_depth.nests_deeper(raw, depth + 1):
            pieces = msgspec.msgpack.decode(raw, type=list[msgspec.Raw])
            place = next(
                i for i, p in enumerate(pieces) if msgpack_depth.nests_deeper(bytes(p), depth)
            )
            raise self._limits.exceeded("max_depth", f"the nesting of item {first + place}")
        return Batch(raw, count)
