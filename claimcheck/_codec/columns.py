"""A run as a tree of columns, and the way back to its items.

A column is `count` values. A leaf holds them; any other column says how to put together the
values of its children. Both the writer and the reader make such trees, so the writer can see
exactly what a reader will get.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, islice, pairwise, repeat, zip_longest
from operator import setitem
from typing import Any

from .collisions import COMPARISONS_PER_KEY
from .extensions import checked_keys
from .row_reader import decode_rows

# The leaves. `data` is their values, but for ROWS a msgpack array in format 1.
ROWS, NATIVE, BYTES, DECIMAL, ID, DATE, TIME, NAIVE, ZONED, DURATION = range(10)
# `data` is lengths. The child has all members in a row; MAP has two, for keys and values.
LIST, TUPLE, SET, FROZENSET, MAP = range(10, 15)
# Dicts and tuples with a child for each field. `data` is the names, or for FIELDS their number.
RECORD, FIELDS, NAMED = range(15, 18)
# `data` says for each value which child has it.
MIXED = 18
# Stored after a column of models, as its `unset`.
UNSET = 19

COLUMN_COST = 32
"""What a column counts for against `max_values`: it takes about as long as that many."""

_CONTAINERS: dict[int, Any] = {TUPLE: tuple, SET: set, FROZENSET: frozenset}


@dataclass(slots=True)
class Column:
    tag: int
    count: int
    data: Any
    children: Sequence[Column] = ()
    unset: tuple[list[list[str]], list[int]] | None = None
    """Lists of fields that were not set, and for each value which list is its own."""
    levels: int = 0
    height: int = 0
    """The reader's measures of how deep the values nest, and how deep the columns do."""
    stored: bytes = b""
    source: Sequence[Any] = ()
    """The writer's values, before any conversion."""
    kinds: frozenset[type] | set[type] = frozenset()
    """Their types; empty if they were converted."""

    def tree(self) -> list[Column]:
        """Every column, each after its children."""
        found, waiting = [], [self]
        while waiting:
            found.append(waiting.pop())
            waiting += found[-1].children
        return found[::-1]


def values_in(tag: int, count: int, children: int) -> int:
    """What a column counts for against `max_values`. Keys and tags count, as in format 1."""
    extra = children if tag in (RECORD, NAMED) else tag in (SET, FROZENSET)
    return COLUMN_COST + count * (1 + extra)


def values_in_unset(patterns: list[list[str]], choices: list[int]) -> int:
    return COLUMN_COST + sum(map(list(map(len, patterns)).__getitem__, choices))


def build(column: Column, by_name: int = 0) -> list[Any]:
    """The values, in new containers. The outer `by_name` levels of named tuples become dicts."""
    tag, data = column.tag, column.data
    if tag < LIST:
        return decode_rows(data) if tag == ROWS else list(data)
    inner = 0 if tag in (SET, FROZENSET) else max(0, by_name - (tag == NAMED))
    parts = list(map(build, column.children, repeat(inner)))
    if tag == RECORD or (tag == NAMED and by_name):
        return as_dicts(data, parts)
    if tag in (FIELDS, NAMED):
        return list(zip(*parts, strict=True))
    if tag == MIXED:
        return merged(data, parts)
    if tag in (SET, FROZENSET, MAP) and may_collide(column):
        for keys in cut(parts[0], data):
            checked_keys(keys)
    if tag == MAP:
        return list(map(dict, map(islice, repeat(zip(*parts, strict=True)), data)))
    lists = cut(parts[0], data)
    return lists if tag == LIST else list(map(_CONTAINERS[tag], lists))


def may_collide(column: Column) -> bool:
    """Whether the hashes of a column's keys need a look. A few simple ones cost little."""
    simple = ROWS < column.children[0].tag < LIST
    return not simple or max(column.data, default=0) > COMPARISONS_PER_KEY


def as_dicts(names: Sequence[str], fields: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    rows = list(map(dict.copy, repeat(dict.fromkeys(names), len(fields[0]))))
    for name, values in zip(names, fields, strict=True):
        deque(map(setitem, rows, repeat(name), values), 0)
    return rows


def cut(members: list[Any], lengths: Sequence[int]) -> list[list[Any]]:
    return [members[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def pieces(column: Column, sizes: list[int]) -> Iterator[Column]:
    """The column cut into shorter ones, each made when it is asked for."""
    tag, data, children = column.tag, column.data, column.children
    flat = tag == RECORD and all(child.tag < LIST for child in children)
    if tag == ROWS or flat:  # quicker to cut once it is built
        tag, data, children = NATIVE, build(column), ()
    by_field = tag in (RECORD, FIELDS, NAMED)
    parts = deque([data] * len(sizes) if by_field else cut(data, sizes))
    del data  # so that each piece is freed after its turn
    inner: Iterable[list[int]]
    if tag == MIXED:
        tallies = list(map(Counter, parts))
        inner = ([tally[number] for tally in tallies] for number in range(len(children)))
    else:
        inner = repeat(sizes if by_field or not children else list(map(sum, parts)))
    below = list(map(pieces, children, inner))
    unset = [(column.unset[0], own) for own in cut(column.unset[1], sizes)] if column.unset else []
    for size, marks in zip_longest(sizes, unset):
        yield Column(tag, size, parts.popleft(), list(map(next, below)), marks)


def merged(choices: Sequence[int], parts: Sequence[Iterable[Any]]) -> list[Any]:
    return list(map(next, map(list(map(iter, parts)).__getitem__, choices)))


def numbered(labels: Iterable[Hashable]) -> tuple[list[Any], list[int]]:
    """The distinct labels in order of appearance, and each label's position among them."""
    labels = list(labels)
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return list(numbers), list(map(numbers.__getitem__, labels))


def split(values: Iterable[Any], choices: Sequence[int], parts: int) -> list[list[Any]]:
    """The inverse of `merged`."""
    groups: list[list[Any]] = [[] for _ in range(parts)]
    deque(map(list.append, map(groups.__getitem__, choices), values), 0)
    return groups


def aligned(
    column: Column,
    objects: Sequence[Any],
    member: Callable[[Any, Any], Any],
    wanted: Callable[[Column], object],
) -> Iterator[tuple[Column, Sequence[Any]]]:
    """Each column, with the parts of `objects` that stand where its values do, or else None.

    `member(holder, key)` finds a part. Only columns that are `wanted` are entered.
    """
    yield column, objects
    tag, data = column.tag, column.data
    groups = split(objects, data, len(column.children)) if tag == MIXED else []
    for position, child in enumerate(column.children):
        if not wanted(child) or tag in (SET, FROZENSET) or (tag == MAP and not position):
            continue
        if tag == MIXED:
            parts = groups[position]
        else:
            keys: Iterable[Any]
            holders: Iterable[Any] = objects
            if tag in (RECORD, FIELDS, NAMED):
                keys = repeat(position if tag == FIELDS else data[position])
            else:
                holders = chain.from_iterable(map(repeat, objects, data))
                positions = chain.from_iterable(map(range, data))
                keys = build(column.children[0]) if tag == MAP else positions
            parts = list(map(member, holders, keys))
        yield from aligned(child, parts, member, wanted)
