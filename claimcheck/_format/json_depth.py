"""A nesting check for untrusted JSON, to run before a recursive parser sees it."""

from __future__ import annotations

from itertools import accumulate

_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEP = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


def nests_deeper(text: bytes, levels: int) -> bool:
    if text.count(b"[") + text.count(b"{") <= levels:
        return False
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    brackets = outside_strings.translate(None, _ALL_BUT_BRACKETS)
    return max(accumulate(map(_STEP.__getitem__, brackets)), default=0) > levels
