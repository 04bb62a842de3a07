"""The limits on JSON Lines. They are checked on the text, before anything is built from it."""

from __future__ import annotations

from io import BytesIO

from pydantic_core import from_json

from ..._limits import Limits
from ..json_outline import all_but, count_values, nests_deeper

MOST_DIGITS = 4300
CONTAINER_COST = 3
"""How many more values a container with members counts for, within one line.

Pydantic parses a whole line before it validates it, and older releases take about 400 bytes for
each such container.
"""

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_BRACES_AS_BRACKETS = bytes.maketrans(b"{", b"[")
_ALL_BUT_OPENINGS = all_but(b"[{\n")


def openings_of(lines: bytes) -> bytes:
    """The line feeds, and a `[` for each opening bracket or brace, even one inside a string."""
    return lines.translate(_BRACES_AS_BRACKETS, _ALL_BUT_OPENINGS)


def exceeded_limit(lines: bytes, openings: bytes, limits: Limits) -> str | None:
    """The name of a limit that these lines are past, if any.

    Each check starts with a cheap bound, which ordinary lines stay far below.
    """
    # A value takes two bytes at least, with the comma or line feed that follows it.
    may_be_too_many = len(lines) // 2 > limits.max_values
    if may_be_too_many and openings.count(b"\n") + count_values(lines) > limits.max_values:
        return "max_values"
    if _may_cost_too_much(lines, limits) and any(
        _may_cost_too_much(line, limits) and count_values(line, CONTAINER_COST) >= limits.max_values
        for line in BytesIO(lines)
    ):
        return "max_values"
    most = limits.max_item_bytes + len(b"\n")
    if len(lines) > most and max(map(len, BytesIO(lines))) > most:
        return "max_item_bytes"
    depth = limits.max_depth
    if b"[" * (depth + 1) in openings and any(nests_deeper(x, depth) for x in BytesIO(lines)):
        return "max_depth"
    return None


def _may_cost_too_much(text: bytes, limits: Limits) -> bool:
    return len(text) // 2 * (1 + CONTAINER_COST) > limits.max_values


def has_unreadable_number(lines: list[bytes]) -> bool:
    """Pydantic writes an integer of any length, but neither it nor `json` reads a very long one."""
    if max(map(len, lines)) <= MOST_DIGITS:
        return False
    try:
        for line in lines:
            if b"0" * (MOST_DIGITS + 1) in line.translate(_DIGITS_AS_ZEROS):
                from_json(line)  # The digits may be inside a string.
    except ValueError:
        return True
    return False
