"""A run as a tree of columns, and the way back to its items.

A column is `count` values. A leaf holds them; any other column says how to put together the
values of its children. Both the writer and the reader make such trees, so the writer can see
exactly what a reader will get.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain, islice, repeat
from operator import iadd
from typing import Any

from .collisions import COMPARISONS_PER_KEY, checked_keys
from .row_reader import each_row
from .scalars import SCALAR_TYPES

# The tags, as docs/format.md lists them. Those of the other leaves are in `SCALAR_TYPES`.
# A leaf's `data` is its values, except that for ROWS it is a msgpack array of them.
ROWS, NATIVE, BYTES = range(3)
# `data` is the lengths. One child has all the members; MAP has one each for keys and values.
LIST, TUPLE, SET, FROZENSET, MAP = range(10, 15)
# Dicts, tuples and named tuples with one child for each field. `data` is the fields' names, except
# that for FIELDS it is their number.
RECORD, FIELDS, NAMED = range(15, 18)
# For values of several types or shapes. `data` says for each value which child has it.
MIXED = 18
# These are not columns, but notes on the column before them. `Column` says what each holds.
UNSET, AS_JSON, MAXLENS, ENCODINGS = range(19, 23)
LEAVES = {ROWS, NATIVE, BYTES, *(scalar.tag for scalar in SCALAR_TYPES)}
BY_FIELD = RECORD, FIELDS, NAMED

COLUMN_COST = 32
"""A column counts as this many values against `max_values`, since it takes as long to read."""

_WIDEST_DISPLAY = 128
_CONTAINERS: dict[int, Any] = {LIST: list, TUPLE: tuple, SET: set, FROZENSET: frozenset, MAP: dict}


@dataclass(slots=True)
class Column:
    tag: int
    count: int
    data: Any
    children: Sequence[Column] = ()

    # The notes, which matter only to a reader with an item type.
    unset: tuple[list[list[str]], list[int]] | None = None
    """Lists of fields that were not set, and for each model the number of its list."""
    json_positions: set[int] | None = None
    """Which values are validated in JSON mode. It is stored only for a whole run."""
    maxlens: list[int | None] | None = None
    """For lists that were deques, the `maxlen` of each."""
    encodings: str | list[list[str]] | None = None
    """How JSON would write the bytes of a whole run: one way for all, or a list for each item."""

    # Only the reader fills these in.
    levels: int = 0
    """How deep the values nest."""
    height: int = 0
    """How deep the columns nest."""

    # Only the writer fills these in.
    stored: bytes = b""
    """`data` as msgpack, if it has been packed already."""
    source: Sequence[Any] = ()
    """The values before any conversion."""
    kinds: frozenset[type] | set[type] = frozenset()
    """The types in `source`; empty if the values were converted."""
    is_converted: bool = False
    is_dump: bool = False
    """Whether it was made from the dumps of the records in `source`, not from their fields."""
    is_extended: bool = False
    """Whether release 0.2.0 would misread it."""
    as_digested: Callable[[], Column] | None = None
    """Gives the column that stands for this one in an idempotency digest, if that differs."""

    def tree(self) -> list[Column]:
        """Every column, each after its children."""
        found, waiting = [], [self]
        while waiting:
            found.append(waiting.pop())
            waiting += found[-1].children
        return found[::-1]


def values_in(tag: int, count: int, children: int) -> int:
    """What a column counts for against `max_values`. Keys and tags count, as in rows."""
    extra = children if tag in (RECORD, NAMED) else tag in (SET, FROZENSET)
    return COLUMN_COST + count * (1 + extra)


def values_in_unset(patterns: list[list[str]], choices: list[int]) -> int:
    return COLUMN_COST + sum(map(list(map(len, patterns)).__getitem__, choices))


def values_in_encodings(encodings: str | list[list[str]]) -> int:
    lists = [] if isinstance(encodings, str) else encodings
    return COLUMN_COST + len(lists) + sum(map(len, lists))


def build(column: Column, dict_levels: int = 0) -> list[Any]:
    """The values, in new containers.

    `dict_levels` is how many levels of named tuples, from the outside in, become dicts.
    """
    return list(each(column, dict_levels))


def each(column: Column, dict_levels: int = 0) -> Iterator[Any]:
    """As `build`, but a container is made only when it is asked for."""
    tag, data = column.tag, column.data
    if tag in LEAVES:
        return each_row(data) if tag == ROWS else iter(data)
    inner = 0 if tag in (SET, FROZENSET) else max(0, dict_levels - (tag == NAMED))
    parts = list(map(each, column.children, repeat(inner)))
    if tag == RECORD or (tag == NAMED and dict_levels):
        return as_dicts(data, parts)
    if tag in (FIELDS, NAMED):
        return zip(*parts, strict=True)
    if tag == MIXED:
        return merged(data, parts)
    if tag in (SET, FROZENSET, MAP) and may_collide(column):
        parts[0] = chain.from_iterable(map(checked_keys, cut(parts[0], data)))
    if column.maxlens:
        return map(_bounded, cut(parts[0], data), column.maxlens)
    members = zip(*parts, strict=True) if tag == MAP else parts[0]
    return map(_CONTAINERS[tag], map(islice, repeat(members), data))


def _bounded(members: list[Any], maxlen: int | None) -> Any:
    return members if maxlen is None else deque(members, maxlen)


def may_collide(column: Column) -> bool:
    """Whether a column's keys must be checked for collisions. A few scalars can do no harm."""
    simple = column.children[0].tag in LEAVES - {ROWS}
    return not simple or max(column.data, default=0) > COMPARISONS_PER_KEY


def as_dicts(names: Sequence[str], fields: Iterable[Iterable[Any]]) -> Iterator[dict[str, Any]]:
    rows = zip(*fields, strict=True)
    if len(names) > _WIDEST_DISPLAY:
        return map(dict, map(zip, repeat(names), rows))
    return _dict_display(len(names))(rows, *names)


@cache
def _dict_display(width: int) -> Callable[..., Iterator[dict[str, Any]]]:
    """Compile `lambda rows, k0, k1: ({k0: v0, k1: v1} for v0, v1 in rows)` for any width.

    A dict display is twice as fast as `dict(zip(...))`, which saves over a tenth of the whole time
    of nested models. The names are passed as arguments, so no data ever becomes code.
    """
    keys, values = ("".join(f"{letter}{n}," for n in range(width)) for letter in "kv")
    pairs = "".join(f"k{n}: v{n}," for n in range(width))
    maker: Callable[..., Any] = eval(f"lambda rows, {keys}: ({{{pairs}}} for ({values}) in rows)")
    return maker


def transposed(rows: Iterable[Iterable[Any]], width: int) -> list[list[Any]]:
    """Turn rows of that width into columns.

    `zip(*rows)` would make an iterator for each row at once, which starts the cyclic collector.
    """
    flat: list[Any] = reduce(iadd, rows, [])
    return [flat[position::width] for position in range(width)]


def cut(members: Iterable[Any], lengths: Iterable[int]) -> Iterator[list[Any]]:
    """Consecutive lists of the given lengths."""
    return map(list, map(islice, repeat(iter(members)), lengths))


def owners(column: Column, number: int) -> Sequence[int]:
    """For each value of a column's child, the position of the value that holds it."""
    if column.tag in BY_FIELD:
        return range(column.count)
    if column.tag == MIXED:
        return [position for position, choice in enumerate(column.data) if choice == number]
    return list(chain.from_iterable(map(repeat, range(column.count), column.data)))


def positions_above(column: Column, find: Callable[[Column], set[int]]) -> set[int]:
    """The positions of the values that hold one of those which `find` gives for a child."""
    found: set[int] = set()
    for number, child in enumerate(column.children):
        if inner := find(child):
            found.update(map(owners(column, number).__getitem__, inner))
    return found


def json_positions(column: Column) -> set[int]:
    """The positions of the values that are in JSON form, or hold a record that is."""
    own = set(column.json_positions or ())
    return own | positions_above(column, json_positions) if column.children else own


def merged(choices: Sequence[int], parts: Sequence[Iterable[Any]]) -> Iterator[Any]:
    """For each choice, the next value of the part with that number."""
    return map(next, map(list(map(iter, parts)).__getitem__, choices))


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
