"""Turn a value into its JSON text where the reader's item type wants that text.

For two kinds of value, pydantic silently makes something else of the value than of its text:

- A Decimal with more digits than a float keeps. A union such as `float | str` gives the Decimal
  to the float, but its text to the str.
- Bytes that the producer's class writes as base64 or hex. A `str` field decodes them as UTF-8.

The item type's schema decides this place by place, so the item's other values stay exact.
"""

from __future__ import annotations

import sys
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from ..values.runs import StoredRun
from ..values.scalars import DECIMAL
from .kinds import UTF8
from .places import NOWHERE, Place

_FLOAT_DIGITS = sys.float_info.dig
_ENCODERS: dict[str, Callable[[bytes], Any]] = {
    UTF8: bytes,  # Pydantic decodes these itself.
    "base64": lambda value: b64encode(value).decode(),
    "base64url": lambda value: urlsafe_b64encode(value).decode(),
    "hex": bytes.hex,
}
WithTexts = Callable[[bool, int, Any], Any]
"""Takes whether the try is in JSON mode, an item's position in its run, and the item's data."""


def text_forms(run: StoredRun, root: Place, may_round: bool) -> WithTexts | None:
    """None if no item of the run has such a value, which is usual."""
    column = run.column
    noted = column.encodings if column else None
    if column and noted and root.takes_all_bytes(column):
        noted = None
    has_long_decimals = may_round and _may_have_long_decimals(run)
    if noted is None and not has_long_decimals:
        return None

    def with_texts(in_json: bool, position: int, item: Any) -> Any:
        if not isinstance(noted, list):
            return root.changed(item, partial(_text, in_json, noted or UTF8))
        if not (noted[position] or has_long_decimals):
            return item
        # The note lists them in sorted order, because the members of a set have no other.
        pairs = zip(sorted(bytes_in(item)), noted[position], strict=False)
        waiting: dict[Any, list[str]] = {}
        for value, encoding in reversed(list(pairs)):
            waiting.setdefault(value, []).append(encoding)

        def change(value: Any, place: Place) -> Any:
            encodings = waiting.get(value) if type(value) is bytes else None
            return _text(in_json, encodings.pop() if encodings else UTF8, value, place)

        return root.changed(item, change)

    return with_texts


def bytes_in(data: Any, root: Place | None = None, in_json: bool = False) -> list[bytes]:
    """The bytes in `data`, in order. With `root`, only those in a place that wants text."""
    found = []

    def collect(value: Any, place: Place) -> Any:
        if type(value) is bytes and (root is None or _wants_text(place, in_json)):
            found.append(value)
        return value

    (root or NOWHERE).changed(data, collect)
    return found


def as_its_own_json(value: Any, place: Place) -> Any:
    """For a try in JSON mode: encode bytes as their field will decode them, so they stay exact."""
    encodings = {taker.bytes_decoding for taker in place.takers if taker.cls is bytes}
    if type(value) is bytes and len(encodings) == 1 and str not in place.classes:
        return _ENCODERS[encodings.pop()](value)
    return value


def _text(in_json: bool, encoding: str, value: Any, place: Place) -> Any:
    if type(value) is bytes:
        return _ENCODERS[encoding](value) if _wants_text(place, in_json) else value
    return str(value) if _rounds(place) and _is_long(value) else value


@lru_cache(maxsize=4096)
def _wants_text(place: Place, in_json: bool) -> bool:
    takes_text = str in place.classes or any(taker.decodes_text for taker in place.takers)
    # JSON has no bytes, so there even `Any` gets text.
    return bytes not in place.classes and (in_json or (takes_text and object not in place.classes))


def _rounds(place: Place) -> bool:
    return {float, str} <= place.classes and place.classes.isdisjoint((Decimal, object))


def _is_long(value: Decimal) -> bool:
    text = str(value)
    if len(text) <= _FLOAT_DIGITS and "E" not in text:
        return False
    return value.is_finite() and Decimal(repr(float(value))) != value


def _may_have_long_decimals(run: StoredRun) -> bool:
    if run.column is None:
        return run.rows_may_have_decimals()
    leaves = (column for column in run.column.tree() if column.tag == DECIMAL.tag)
    return any(any(map(_is_long, leaf.data)) for leaf in leaves)
