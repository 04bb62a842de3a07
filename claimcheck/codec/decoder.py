"""Check one batch's structure, then decode its items as they are asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
import msgspec

from ..errors import ClaimCheckError, PayloadCorrupt
from ..limits import Limits
from . import structure
from .extensions import BUILDERS, READERS, TAG

# Few enough that a run is freed before the cyclic collector wakes up.
_RUN_ITEMS = 64


def _read_scalar(code: int, data: Any) -> Any:
    return READERS[code](data)


_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_untagged = msgspec.msgpack.Decoder(ext_hook=_read_scalar).decode


class _Tag:
    def __init__(self, build: Callable[[list[Any]], Any]) -> None:
        self.build = build


_TAGS = {bytes([kind]): _Tag(build) for kind, build in BUILDERS.items()}


def _decode_tagged(pieces: list[Any]) -> list[Any]:
    """Slower, since only msgpack's decoder has a hook for arrays."""
    unused_tags = 0

    def read_extension(code: int, data: bytes) -> Any:
        nonlocal unused_tags
        if code != TAG:
            return READERS[code](data)
        unused_tags += 1
        return _TAGS[data]

    def read_array(members: list[Any]) -> Any:
        nonlocal unused_tags
        if members and type(members[0]) is _Tag:
            unused_tags -= 1
            return members.pop(0).build(members)
        return members

    data = b"".join([b"\xdd", len(pieces).to_bytes(4, "big"), *pieces])
    items: list[Any] = msgpack.unpackb(
        data, ext_hook=read_extension, list_hook=read_array, timestamp=3
    )
    if unused_tags or type(items) is not list or len(items) != len(pieces):
        raise ValueError("a tag outside an array")
    return items


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except ClaimCheckError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError, OSError, msgspec.DecodeError):
        raise PayloadCorrupt(
            "the blob matches its digest but holds no valid batch; check the program that wrote it"
        ) from None


def decode_item(data: bytes) -> Any:
    """Decode what the encoder has just written."""
    return _decode_tagged([data])[0]


def decode_batch(raw: bytes, count: int, limits: Limits, skip: int = 0) -> Iterator[list[Any]]:
    """The batch's items from `skip` on, in short runs."""
    with _decoding():
        if structure.nests_deeper(raw, limits.max_depth + 1):
            raise limits.exceeded("max_depth", "the nesting of an item")
        if structure.has_more_values(raw, limits.max_values + 1):
            raise limits.exceeded("max_values", "the number of values in one batch")
        pieces = _split(raw)
        if len(pieces) != count:
            raise PayloadCorrupt(
                f"the blob holds {len(pieces)} items where the ticket says {count}; send it again"
            )
        if len(raw) > limits.max_item_bytes:
            limits.check("max_item_bytes", max(map(len, pieces)), "the size of an item")
        tagged = False
        step = max(1, min(_RUN_ITEMS, (count << 14) // len(raw)))
        for start in range(skip, count, step):
            run = pieces[start : start + step]
            if not tagged:
                try:
                    yield list(map(_decode_untagged, run))
                    continue
                except KeyError:  # the first tag
                    tagged = True
            yield _decode_tagged(run)
