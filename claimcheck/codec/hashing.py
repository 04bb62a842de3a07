"""Refuse set members and dict keys that would take quadratic time to collect."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

_COMPARISONS_PER_KEY = 128
_HUGE_INT_BITS = 1 << 12


def collide(keys: Collection[Any]) -> bool:
    """Keys with one hash are compared pairwise; for a huge int and a Decimal even once is slow."""
    if len(set(map(hash, keys))) == len(keys):
        return False
    sharing = Counter(map(hash, keys))
    if sum(count * count for count in sharing.values()) > _COMPARISONS_PER_KEY * len(keys):
        return True
    return any(sharing[hash(key)] > 1 and _holds_huge_int(key) for key in keys)


def _holds_huge_int(key: Any) -> bool:
    if isinstance(key, tuple | frozenset):
        return any(map(_holds_huge_int, key))
    return isinstance(key, int) and key.bit_length() > _HUGE_INT_BITS
