"""Check one batch's structure, then decode its items as they are asked for.

Three libraries decode, each the fastest for its case: plain msgpack, msgpack with scalar
extensions, and anything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
import msgspec

from .._limits import Limits
from ..errors import ClaimCheckError, PayloadCorrupt
from . import msgpack_depth
from .extensions import BUILDERS, READERS, TAG
from .packer import unpackb

# Few enough that a run is freed before the cyclic collector wakes up.
_RUN_ITEMS = 128
_RUN_BYTES = 1 << 14
# msgspec takes any map key, and colliding ones cost quadratic time in a long item.
_SHORT_ITEM_BYTES = 2048


def _read_scalar(code: int, data: Any) -> Any:
    return READERS[code](data)


_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_with_scalars = msgspec.msgpack.Decoder(ext_hook=_read_scalar).decode


def _as_array(pieces: list[Any]) -> bytes:
    return b"".join([b"\xdd", len(pieces).to_bytes(4, "big"), *pieces])


def _decode_plain(pieces: list[Any]) -> list[Any]:
    """Gets no hook, since ormsgpack would drop a Ctrl-C raised inside one."""
    items: list[Any] = unpackb(_as_array(pieces))
    return items


def _decode_scalars(pieces: list[Any]) -> list[Any]:
    if max(map(len, pieces)) > _SHORT_ITEM_BYTES:
        raise ValueError("a long item")
    return list(map(_with_scalars, pieces))


class _Tag:
    def __init__(self, build: Callable[[list[Any]], Any]) -> None:
        self.build = build


_TAGS = {bytes([kind]): _Tag(build) for kind, build in BUILDERS.items()}


def _decode_anything(pieces: list[Any]) -> list[Any]:
    """Only msgpack's decoder has a hook for arrays."""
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

    items: list[Any] = msgpack.unpackb(
        _as_array(pieces), ext_hook=read_extension, list_hook=read_array, timestamp=3
    )
    if unused_tags or type(items) is not list or len(items) != len(pieces):
        raise ValueError("a tag outside an array")
    return items


_Decoder = Callable[[list[Any]], list[Any]]
_DECODERS: tuple[_Decoder, ...] = (_decode_plain, _decode_scalars, _decode_anything)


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
    return _decode_anything([data])[0]


def decode_batch(raw: bytes, count: int, limits: Limits, skip: int = 0) -> Iterator[list[Any]]:
    """The batch's items from `skip` on, in short runs."""
    with _decoding():
        if msgpack_depth.nests_deeper(raw, limits.max_depth + 1):
            raise limits.exceeded("max_depth", "the nesting of an item")
        if msgpack_depth.has_more_values(raw, limits.max_values + 1):
            raise limits.exceeded("max_values", "the number of values in one batch")
        pieces = _split(raw)
        if len(pieces) != count:
            raise PayloadCorrupt(
                f"the blob holds {len(pieces)} items where the ticket says {count}; send it again"
            )
        if len(raw) > limits.max_item_bytes:
            limits.check("max_item_bytes", max(map(len, pieces)), "the size of an item")
        decoders = list(_DECODERS)
        step = max(1, min(_RUN_ITEMS, count * _RUN_BYTES // len(raw)))
        for start in range(skip, count, step):
            yield _decode_run(pieces[start : start + step], decoders)


def _decode_run(pieces: list[Any], decoders: list[_Decoder]) -> list[Any]:
    """Drops the decoders that cannot read this run, so the rest of its batch skips them."""
    while len(decoders) > 1:
        try:
            return decoders[0](pieces)
        except (ValueError, KeyError):
            del decoders[0]
    return decoders[0](pieces)
