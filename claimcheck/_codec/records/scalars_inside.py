"""Find the scalars of some types inside an item, whether it is plain data or holds records."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from ..values.conversions import SCALARS
from .kinds import UTF8, is_model, record_kind


def scalars_inside(
    item: Any, wanted: tuple[type, ...], encoding: str = UTF8, with_computed: bool = False
) -> Iterator[tuple[Any, str]]:
    """Yield each in the order of the item's JSON, with the `bytes_encoding` that applies to it."""
    # The holders are kept by id, because a validator can make a cycle.
    opened: dict[int, tuple[Any, Iterator[Any], str]] = {0: (None, iter([item]), encoding)}
    while opened:
        _, members, encoding = next(reversed(opened.values()))
        for member in members:
            if (cls := type(member)) in wanted:
                yield member, encoding
            elif cls is bytearray:
                yield bytes(member), encoding
            elif cls not in SCALARS and id(member) not in opened:
                inner, own = _members_of(member, with_computed)
                opened[id(member)] = member, iter(inner), own or encoding
                break
        else:
            opened.popitem()


def _members_of(holder: Any, with_computed: bool) -> tuple[Iterable[Any], str | None]:
    if isinstance(holder, dict):
        return chain.from_iterable(holder.items()), None
    if isinstance(holder, list | tuple | set | frozenset | deque):
        return holder, None
    if (kind := record_kind(type(holder))) is None:
        return (), None
    if is_model(kind.cls):  # Getting a deprecated field as an attribute would warn.
        members = [*map(vars(holder).get, kind.names), holder.model_extra]
    else:
        members = [getattr(holder, name, None) for name in kind.names]
    if with_computed:
        members += (getattr(holder, name) for name in kind.computed_names)
    return members, kind.bytes_encoding
