"""Write items as JSON Lines. Numbers keep every digit; what JSON lacks becomes text or arrays."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

_encoder = msgspec.json.Encoder(decimal_format="number")
# How msgpack starts a NaN or an infinity. Other bytes that look so only cost time.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def json_lines(items: list[Any]) -> bytes:
    with suppress(TypeError, ValueError, OverflowError):
        text = _encoder.encode_lines(items)
        # msgspec writes null for a float that is not finite.
        if b"null" not in text or not _NOT_FINITE.search(msgspec.msgpack.encode(items)):
            return text
    return b"".join(_careful(item) + b"\n" for item in items)


def _careful(value: Any) -> bytes:
    kind = type(value)
    if kind is dict:
        return b"{%b}" % b",".join(_key(k) + b":" + _careful(v) for k, v in value.items())
    if kind in (list, tuple, set, frozenset):
        return b"[%b]" % b",".join(map(_careful, value))
    if kind is int or kind is Decimal:
        return str(Decimal(value)).encode()  # str(int) stops at 4,300 digits
    with suppress(UnicodeEncodeError):
        text = _encoder.encode(value)
        if text != b"null":
            return text
    return json.dumps(value).encode()  # NaN, Infinity, or half a surrogate pair


def _key(key: Any) -> bytes:
    text = _careful(key)
    return text if text.startswith(b'"') else _careful(text.decode())
