"""Note how the JSON of a run's records would have written their bytes.

The bytes are stored as they are. `text_forms.py` uses the note for a reader that wants text.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import msgpack

from ..values.columns import BYTES, ROWS, Column, each, merged
from .kinds import UTF8, record_kind
from .scalars_inside import scalars_inside


def note_encodings(column: Column, outer: str = UTF8) -> None:
    """`outer` is the encoding of bytes that are outside any record with its own."""
    tree = column.tree()
    leaves = [inner for inner in tree if inner.tag in (BYTES, ROWS)]
    if not leaves:
        return
    # The columns of a dump do not say which classes were inside it, but its schema does.
    dumps = [inner for inner in tree if inner.is_dump]
    classes = {cls for inner in tree for cls in inner.kinds}
    classes.update(cls for dump in dumps for held in dump.kinds for cls in _classes_in(held))
    kinds = filter(None, map(record_kind, classes))
    encodings = {kind.bytes_encoding or outer for kind in kinds}
    if not all(map(record_kind, column.kinds)) or not column.kinds:
        encodings.add(outer)
    if encodings <= {UTF8} or not any(map(_has_bytes, leaves)):
        return
    if len(encodings) == 1 and not dumps and not any(inner.is_converted for inner in tree):
        column.encodings = encodings.pop()
    else:
        pairs = zip(_sources(column), each(column), strict=True)
        lists = [_encodings_in(item, data, outer) for item, data in pairs]
        column.encodings = lists if any(set(found) - {UTF8} for found in lists) else None
    column.is_extended |= column.encodings is not None


def _classes_in(cls: type) -> list[type]:
    from .schemas import validator_for  # Importing pydantic is slow, and plain items need none.

    return validator_for(cls).schema.classes if record_kind(cls) else []


def _has_bytes(leaf: Column) -> bool:
    if leaf.tag == BYTES:
        return True
    try:
        msgpack.unpackb(leaf.data, raw=True, strict_map_key=False, max_bin_len=0)
    except ValueError:
        return True
    return False


def _sources(column: Column) -> Iterable[Any]:
    return column.source or merged(column.data, list(map(_sources, column.children)))


def _encodings_in(item: Any, data: Any, outer: str) -> list[str]:
    """The encoding of each bytes value in an item's stored data, sorted stably by value.

    Bytes that the item holds in another form, such as a secret, count as UTF-8. The item's own
    class would otherwise seem to lose them, and be given their text.
    """
    stored = Counter(value for value, _ in scalars_inside(data, (bytes,)))
    if not stored:
        return []
    held = Counter(value for value, _ in scalars_inside(item, (bytes,)))
    found = defaultdict(list)
    for value, encoding in scalars_inside(item, (bytes,), outer, with_computed=True):
        found[value].append(encoding)
    encodings = []
    for value, count in sorted(stored.items()):
        is_known = len(found[value]) == count and held[value] in (0, count)
        encodings += found[value] if is_known else [UTF8] * count
    return encodings
