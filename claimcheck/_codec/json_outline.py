"""Measure untrusted JSON without parsing it, so that a parser never meets a text past a limit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, chain

_STEP = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_PIECE_BYTES = 1 << 18


def nests_deeper(text: bytes, levels: int) -> bool:
    if text.count(b"[") + text.count(b"{") <= levels:
        return False
    brackets = chain.from_iterable(_outside_strings(text, _ALL_BUT_BRACKETS))
    return max(accumulate(map(_STEP.__getitem__, brackets)), default=0) > levels


def count_values(text: bytes, per_container: int = 0) -> int:
    """The values and keys inside the containers of a JSON text.

    Each container that is not empty adds `per_container` more. One with only a space in it
    counts as not empty, which errs on the safe side.
    """
    # The mark keeps a list of one string from looking like an empty list.
    outline = b"".join(_outside_strings(text.replace(b'["', b'[s"'), b""))
    # Each member or key follows a comma, a colon or an opening bracket.
    filled = sum(map(outline.count, (b"[", b"{"))) - sum(map(outline.count, (b"[]", b"{}")))
    return outline.count(b",") + outline.count(b":") + filled * (1 + per_container)


def all_but(kept: bytes) -> bytes:
    """The bytes that `translate` must delete to leave only those in `kept`."""
    return bytes(set(range(256)) - set(kept))


_ALL_BUT_BRACKETS = all_but(b'[]{}"')


def _outside_strings(text: bytes, dropped: bytes) -> Iterator[bytes]:
    """The text without the `dropped` bytes, and with each string shortened to nothing.

    It comes in pieces, because splitting a whole text of short strings would take gigabytes.
    """
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, dropped)
    in_string = 0
    for start in range(0, len(text), _PIECE_BYTES):
        parts = text[start : start + _PIECE_BYTES].split(b'"')
        yield b"".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2
