"""What can be told about a caller's iterator without drawing from it."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

GROUP = type(next(groupby("a"))[1])
"""Ends early, and quietly, once `groupby` has moved on."""


def query_of(cursor: Any) -> object:
    """An object that each `execute` replaces; None for a driver that has none, or no cursor."""
    for name in ("pgresult", "description") if hasattr(cursor, "fetchone") else ():
        with suppress(Exception):
            if (found := getattr(cursor, name)) is getattr(cursor, name):
                return found
    return None


def sources_of(source: Any, depth: int = 4) -> Iterator[Any]:
    """`source`, and what it is seen to draw from through `map`, `zip` and the like."""
    yield source
    parts: list[Any] = []
    if inspect.isgenerator(source):  # ".0" is what a generator expression loops over
        names = inspect.getgeneratorlocals(source).items()
        parts = [part for name, part in names if name == ".0" or type(part) is GROUP]
    elif type(source).__module__ in ("builtins", "itertools"):
        for held in gc.get_referents(source):
            parts += held[:8] if type(held) is tuple else [held]
    for part in parts:
        if depth and isinstance(part, Iterator):
            yield from sources_of(part, depth - 1)
