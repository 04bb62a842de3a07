"""Note how the JSON of a run's records would have written their bytes.

The bytes are stored as they are. `text_forms.py` uses the note for a reader that wants text.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import msgpack

from ..values.columns import (
    BYTES,
    MIXED,
    ROWS,
    Column,
    each,
    json_positions,
    merged,
    positions_above,
)
from ..values.conversions import SCALARS
from .kinds import UTF8, RecordKind, is_model, record_kind

if TYPE_CHECKING:
    from .schemas import Validator


def note_encodings(column: Column, declared: Validator | None = None, outer: str = UTF8) -> None:
    """`declared` is for the item type of `put`, and `outer` the encoding outside any record."""
    leaves = [inner for inner in column.tree() if inner.tag in (BYTES, ROWS)]
    encodings = _possible_encodings(column, outer) if leaves else set()
    if encodings <= {UTF8} or not any(map(_has_bytes, leaves)):
        return
    from .text_forms import bytes_in  # Importing pydantic is slow, and plain items need none.

    # The producer's own type must read what was proved, so it must never be given text.
    exempt = _read_as_text(column, declared)
    if len(encodings) == 1 and not exempt:
        column.encodings = encodings.pop()
    else:
        pairs = enumerate(zip(_sources(column), each(column), strict=True))
        column.encodings = [
            [] if at in exempt else _encodings_of(bytes_in(data), item, outer)
            for at, (item, data) in pairs
        ]
        if set(chain.from_iterable(column.encodings)) <= {UTF8}:
            column.encodings = None
    column.is_extended |= column.encodings is not None


def _kind_of(column: Column) -> RecordKind | None:
    return record_kind(next(iter(column.kinds))) if len(column.kinds) == 1 else None


def _possible_encodings(column: Column, outer: str) -> set[str]:
    kind = _kind_of(column)
    if kind and kind.encodes_all_bytes:
        return {kind.bytes_encoding or outer}
    outer = (kind and kind.bytes_encoding) or outer
    found = {outer} if column.tag in (BYTES, ROWS) else set()
    found = found.union(*(_possible_encodings(child, outer) for child in column.children))
    if found and kind and column.is_dump and (validator := _validator_of(kind)):
        # The columns of a dump do not say which classes were inside it, but its schema does.
        inside = filter(None, map(record_kind, validator.schema.classes))
        found |= {inner.bytes_encoding or outer for inner in inside}
    return found


def _validator_of(kind: RecordKind) -> Validator | None:
    from .forms import validator_of

    return validator_of(kind)


def _has_bytes(leaf: Column) -> bool:
    if leaf.tag == BYTES:
        return True
    try:
        msgpack.unpackb(leaf.data, raw=True, strict_map_key=False, max_bin_len=0)
    except ValueError:
        return True
    return False


def _read_as_text(column: Column, declared: Validator | None = None) -> set[int]:
    """The positions of the values with bytes in a place where their own type wants text.

    It takes a validator or a serializer to get bytes into such a place.
    """
    from .text_forms import bytes_in

    validator = declared or ((kind := _kind_of(column)) and _validator_of(kind))
    if not validator:
        return positions_above(column, _read_as_text)
    schema = validator.schema
    is_plain = validator.structs or not (schema.dumps_itself or schema.has_functions)
    is_own = column.kinds == {schema.built_class or schema.cls} or not declared
    if (is_plain and is_own) or validator.place.takes_all_bytes(column):
        return set()
    # Data that is stored as it was given may have passed only in JSON mode.
    in_json = json_positions(column) if is_own or is_plain else range(column.count)
    items = enumerate(each(column))
    return {at for at, data in items if bytes_in(data, validator.place, at in in_json)}


def _sources(column: Column) -> Iterable[Any]:
    if column.tag == MIXED and not column.source:
        return merged(column.data, list(map(_sources, column.children)))
    return column.source


def _encodings_of(stored: list[bytes], item: Any, outer: str) -> list[str]:
    """The encoding of each of an item's stored bytes, in the order of a stable sort.

    Bytes that the item does not hold as they are, such as a computed field's, get the encoding
    of the item's own class.
    """
    if not stored:
        return []
    found = defaultdict(list)
    for value, encoding in _held_bytes(item, outer, False, set()):
        found[value].append(encoding)
    kind = record_kind(type(item))
    usual = (kind and kind.bytes_encoding) or outer
    counts = sorted(Counter(stored).items())
    return [name for value, count in counts for name in (found[value] + [usual] * count)[:count]]


def _held_bytes(
    holder: Any, encoding: str, is_fixed: bool, around: set[int]
) -> Iterator[tuple[bytes, str]]:
    """Yield the bytes inside a value in the order of its JSON, each with its encoding."""
    members: Iterable[Any] = ()
    if isinstance(holder, bytes | bytearray | memoryview):
        yield bytes(holder), encoding
    elif isinstance(holder, dict):
        members = chain.from_iterable(holder.items())
    elif isinstance(holder, list | tuple | set | frozenset | deque):
        members = holder
    elif kind := record_kind(type(holder)):
        if not is_fixed:
            encoding, is_fixed = kind.bytes_encoding or encoding, kind.encodes_all_bytes
        if is_model(kind.cls):  # Getting a deprecated field as an attribute would warn.
            members = [*map(vars(holder).get, kind.names), holder.model_extra]
        else:
            members = [getattr(holder, name, None) for name in kind.names]
    around = around | {id(holder)}  # A field that is not stored may lead back to its holder.
    for member in members:
        if (type(member) is bytes or type(member) not in SCALARS) and id(member) not in around:
            yield from _held_bytes(member, encoding, is_fixed, around)
