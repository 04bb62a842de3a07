"""Turn a tree of columns into the bytes of a run. `column_reader` does the reverse."""

from __future__ import annotations

from . import columns, msgpack_depth
from .columns import Column, values_in
from .row_writer import array_header
from .scalars import pack

_PAIR = 0x92  # The header of a msgpack array of two.


def pack_columns(column: Column, most_values: int) -> tuple[bytes, int, int]:
    """Give a run's bytes, what it counts for against `max_values`, and its number of columns."""
    parts, values = [], 0
    for inner in column.tree():
        stored = inner.stored or pack(inner.data)
        parts.append(bytes([_PAIR, inner.tag]) + stored)
        values += values_in(inner.tag, inner.count, len(inner.children))
        if inner.tag == columns.ROWS:
            values += msgpack_depth.bound_on_values(inner.data, most_values + 1)
        if inner.unset:
            parts.append(pack((columns.UNSET, inner.unset)))
            values += columns.values_in_unset(*inner.unset)
        if inner.maxlens:
            parts.append(pack((columns.MAXLENS, inner.maxlens)))
            values += values_in(columns.MAXLENS, inner.count, 0)
    if column.encodings:
        parts.append(pack((columns.ENCODINGS, column.encodings)))
        values += columns.values_in_encodings(column.encodings)
    if as_json := columns.json_positions(column):
        parts.append(pack((columns.AS_JSON, [at in as_json for at in range(column.count)])))
        values += values_in(columns.AS_JSON, column.count, 0)
    return b"".join([array_header(len(parts)), *parts]), values, len(parts)
