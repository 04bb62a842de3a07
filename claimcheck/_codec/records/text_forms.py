"""Offer a value as its JSON text, if the reader's item type does not keep the exact value.

For two kinds of value, pydantic silently makes something else of the value than of its text:

- A Decimal with more digits than a float keeps. A union such as `float | str` gives the Decimal
  to the float, but its text to the str.
- Bytes that the producer's class writes as base64 or hex. A `str` field decodes them as UTF-8.

The item is validated as usual first. Only if such a value is missing from the result is it
validated again, with text in place of that value. So its other values stay exact. That try can show
that more or fewer values should be text, so there may be one more.
"""

from __future__ import annotations

import sys
from base64 import b64encode, urlsafe_b64encode
from collections import Counter, deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

from ..values.runs import StoredRun
from ..values.scalars import DECIMAL
from .core_schemas import Schema
from .kinds import UTF8
from .scalars_inside import scalars_inside
from .unions import schemas_above

_FLOAT_DIGITS = sys.float_info.dig
_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "decimal": str,
    UTF8: bytes,  # Pydantic decodes these itself.
    "base64": lambda value: b64encode(value).decode(),
    "base64url": lambda value: urlsafe_b64encode(value).decode(),
    "hex": bytes.hex,
}


class TextForms:
    """For the items of one run, which must be asked about in order."""

    def __init__(self, run: StoredRun, has_long_decimals: bool) -> None:
        self._exact = run.mapped(lambda item: item)
        self._encodings = run.column.encodings if run.column else None
        self._has_long_decimals = has_long_decimals
        self._lost: dict[Any, list[Any]] = {}
        """For each lost value, what to put in each place where it occurs."""
        self._stored: Counter[Any] = Counter()
        self._at_risk: list[tuple[Any, str]] = []
        self.runs = [run.mapped(partial(_with_texts, self._lost)) for _ in range(2)]
        """One for each further try. It gives the current item with text for the lost values."""

    @classmethod
    def of(cls, run: StoredRun, schema: Schema) -> TextForms | None:
        """None if no item of the run has such a value, which is usual."""
        has_long_decimals = _may_round(schema) and _may_have_long_decimals(run)
        has_encodings = run.column is not None and run.column.encodings is not None
        return cls(run, has_long_decimals) if has_long_decimals or has_encodings else None

    def begin(self, position: int) -> None:
        """Make the item at this position the current one."""
        encodings, self._at_risk = self._encodings, []
        self._lost.clear()
        if self._has_long_decimals or not isinstance(encodings, list) or encodings[position]:
            stored = list(_comparable(self._exact.item(position)))
            self._stored = Counter(stored)
            self._at_risk = list(self._with_encodings(position, stored))

    def revise(self, typed: Any) -> bool:
        """Choose the texts for the next try by what the last gave. False if they stay the same."""
        if not self._at_risk:
            return False
        held = Counter(_comparable(typed, str))
        # If a text has only been turned into bytes, its field wants the bytes themselves.
        unwanted = {
            value
            for value, texts in self._lost.items()
            if all(type(t) is str and t not in held and t.encode() in held for t in texts)
        }
        missing = (self._stored - held).keys() - self._lost.keys()
        for value in unwanted:
            del self._lost[value]
        for value, encoding in self._at_risk:
            if value in missing:
                self._lost.setdefault(value, []).append(_ENCODERS[encoding](value))
        return bool(unwanted) or any(v in missing and how != UTF8 for v, how in self._at_risk)

    def _with_encodings(self, position: int, values: list[Any]) -> Iterator[tuple[Any, str]]:
        if self._has_long_decimals:
            yield from ((v, "decimal") for v in values if type(v) is Decimal and _is_long(v))
        if (encodings := self._encodings) is not None:
            found = sorted(value for value in values if type(value) is bytes)
            names = repeat(encodings) if isinstance(encodings, str) else encodings[position]
            yield from zip(found, names, strict=False)


def _comparable(item: Any, *also: type) -> Iterator[Any]:
    """The item's bytes and Decimals, except NaNs, which equal nothing or cannot be hashed."""
    values = (value for value, _ in scalars_inside(item, (bytes, Decimal, *also)))
    return (value for value in values if type(value) is not Decimal or not value.is_nan())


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


@lru_cache(maxsize=256)
def _may_round(root: Schema) -> bool:
    """Whether some union has both a float and a str among or inside its members."""
    floats, texts = ({s for s in root.reachable() if s.cls is cls} for cls in (float, str))
    above_both = schemas_above(root, floats) & schemas_above(root, texts)
    return any(schema.tries_every_member for schema in above_both)


def _with_texts(lost: dict[Any, list[Any]], data: Any) -> Any:
    return _replaced(data, {value: iter(texts) for value, texts in lost.items()})


def _replaced(data: Any, texts: dict[Any, Iterator[Any]]) -> Any:
    """It goes through the data in the same order as `scalars_inside`."""
    kind = type(data)
    if kind is bytes or (kind is Decimal and data.is_finite()):
        return next(texts[data], data) if data in texts else data
    if kind is dict:
        return {_replaced(key, texts): _replaced(value, texts) for key, value in data.items()}
    if kind is deque:
        return deque((_replaced(member, texts) for member in data), data.maxlen)
    if kind in (list, tuple, set, frozenset):
        return kind(_replaced(member, texts) for member in data)
    return data
