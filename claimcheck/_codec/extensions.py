"""The msgpack extension types of the stored format, in both directions.

A scalar is an extension whose data is one msgpack value, or the 16 bytes of a UUID. A container
that msgpack lacks is an array that starts with a tag, so a structural scan sees all nesting.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from ..errors import UnsupportedTicket
from .collisions import collide
from .packer import Ext

TAG, BIG_INT, DECIMAL, ID, DATE, DATETIME, ZONED_DATETIME, TIME, TIMEDELTA, RAW_TEXT = range(1, 11)
TUPLE, SET, FROZENSET, DICT = range(4)
TAGS = [Ext(TAG, bytes([kind])) for kind in (TUPLE, SET, FROZENSET, DICT)]

_Zone = None | str | tuple[int, str | None]
_Clock = TypeVar("_Clock", datetime, time)
_MICROSECOND = timedelta(microseconds=1)
_ZONE_NAME = re.compile(r"[A-Za-z0-9_+-]{1,32}(/[A-Za-z0-9_+-]{1,32}){0,3}")
# Eleven characters of Decimal could otherwise keep an `int` field's validator busy for days.
_DECIMAL_MAGNITUDE = 10_000
_UTC = timezone.utc
_pack = msgspec.msgpack.Encoder().encode


class Unstorable(Exception):
    """A value cannot be stored exactly. The encoder adds its index and path."""


def _write_zone(zone: tzinfo | None) -> _Zone:
    if zone is None:
        return None
    if type(zone) is ZoneInfo and _ZONE_NAME.fullmatch(zone.key or ""):
        return zone.key
    offset = zone.utcoffset(None)
    if offset is None:
        raise Unstorable(
            f"has a time zone of type {type(zone).__name__} that cannot be named;"
            " convert it with astimezone(ZoneInfo(name))"
        )
    named = type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None)
    return offset // _MICROSECOND, zone.tzname(None) if named else None


@lru_cache(maxsize=2048)  # ZoneInfo itself keeps only eight, and reads a file for any other
def _named_zone(name: str) -> ZoneInfo:
    if not _ZONE_NAME.fullmatch(name):
        raise ValueError("no zone name")
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError:
        raise UnsupportedTicket(
            "an item has a time zone that this machine does not know; install or upgrade tzdata"
        ) from None


def _read_zone(zone: _Zone) -> tzinfo | None:
    if zone is None:
        return None
    if isinstance(zone, str):
        return _named_zone(zone)
    offset, name = zone[0] * _MICROSECOND, zone[1]
    return timezone(offset) if name is None else timezone(offset, name)


def _write_clock(code: int, value: datetime | time) -> Any:
    return Ext(code, _pack((value.replace(tzinfo=None), value.fold, _write_zone(value.tzinfo))))


def _clock_reader(kind: type[_Clock]) -> Callable[[bytes], _Clock]:
    decode = _reader(tuple[kind, int, _Zone])  # type: ignore[valid-type]

    def read(data: bytes) -> _Clock:
        wall, fold, zone = decode(data)
        value: _Clock = wall.replace(fold=fold, tzinfo=_read_zone(zone))
        return value

    return read


def _write_datetime(value: datetime) -> Any:
    zone = value.tzinfo
    if (zone is _UTC or zone is None or _write_zone(zone) == (0, None)) and not value.fold:
        return Ext(DATETIME, _pack(value))
    return _write_clock(ZONED_DATETIME, value)


def _write_decimal(value: Decimal) -> Any:
    if abs(value.adjusted()) > _DECIMAL_MAGNITUDE:
        raise Unstorable(f"is a Decimal with an exponent past {_DECIMAL_MAGNITUDE:,}; send a str")
    return Ext(DECIMAL, _pack(value))


def _read_decimal(data: bytes) -> Decimal:
    value: Decimal = _read_any_decimal(data)
    if abs(value.adjusted()) > _DECIMAL_MAGNITUDE:
        raise ValueError("an exponent out of range")
    return value


def _write_big_int(value: int) -> Any:
    return Ext(BIG_INT, _pack(value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True)))


def write_raw_text(value: str) -> Any:
    """Text with lone surrogates, which UTF-8 cannot hold."""
    return Ext(RAW_TEXT, _pack(value.encode("utf-8", "surrogatepass")))


def _keys(keys: list[Any]) -> list[Any]:
    if collide(keys):
        raise ValueError("colliding keys")
    return keys


def _reader(kind: Any) -> Callable[[bytes], Any]:
    return msgspec.msgpack.Decoder(kind).decode


_read_bytes = _reader(bytes)
_read_uuid = _reader(UUID)  # thrice as fast as the constructor
_read_any_decimal = _reader(Decimal)
_read_three = _reader(tuple[int, int, int])

WRITERS: dict[type, Callable[[Any], Any]] = {
    int: _write_big_int,
    Decimal: _write_decimal,
    UUID: lambda value: Ext(ID, value.int.to_bytes(16, "big")),
    date: lambda value: Ext(DATE, _pack(value)),
    datetime: _write_datetime,
    time: lambda value: _write_clock(TIME, value),
    timedelta: lambda value: Ext(TIMEDELTA, _pack((value.days, value.seconds, value.microseconds))),
}
READERS: dict[int, Callable[[bytes], Any]] = {
    BIG_INT: lambda data: int.from_bytes(_read_bytes(data), "big", signed=True),
    DECIMAL: _read_decimal,
    ID: lambda data: _read_uuid(b"\xc4\x10" + data),
    DATE: _reader(date),
    DATETIME: _reader(datetime),
    ZONED_DATETIME: _clock_reader(datetime),
    TIME: _clock_reader(time),
    TIMEDELTA: lambda data: timedelta(*_read_three(data)),
    RAW_TEXT: lambda data: _read_bytes(data).decode("utf-8", "surrogatepass"),
}
BUILDERS: dict[int, Callable[[list[Any]], Any]] = {
    TUPLE: tuple,
    SET: lambda members: set(_keys(members)),
    FROZENSET: lambda members: frozenset(_keys(members)),
    DICT: lambda flat: dict(zip(_keys(flat[::2]), flat[1::2], strict=True)),
}
