"""Where things live under a store's root, and for how long.

    claims-45d/20270217T140000Z-<random>/000000
    claims-45d/20270217T140000Z-<random>/index
    claims-45d/keys/<sha256>

The first part names the TTL, so that one lifecycle rule covers it. The second starts with the
expiry, so that a listing reaches the expired payloads first.
"""

from __future__ import annotations

import hashlib
import math
import os
import re
import time
from datetime import datetime, timedelta, timezone

INDEX = "index"
PROBE = "probe"
RECORDS = "keys/"
DAY = timedelta(days=1)
LONGEST = timedelta(days=36_500)

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_STAMP = "%Y%m%dT%H%M%SZ"
_DURATION = re.compile(r"\s*([0-9]{1,12}(?:\.[0-9]+)?)\s*([smhdw])\s*")
_TTL = r"claims-([1-9][0-9]{0,4})d/"
_FOLDER = _TTL + r"([0-9]{8}T[0-9]{6}Z)-[0-9a-f]{32}"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_UNFINISHED = r"(?:\.[0-9a-f]{16}\.tmp)?"

TTL_FOLDER = re.compile(_TTL)
FOLDER = re.compile(_FOLDER)
POINTER_KEY = re.compile(rf"(?:{_FOLDER}/)?{_UUID}")
RECORD_KEY = re.compile(rf"{_TTL}{RECORDS}[0-9a-f]{{64}}{_UNFINISHED}")
_PAYLOAD_KEY = re.compile(rf"{_FOLDER}/(?:(?:[0-9]{{6}}|{INDEX}|{PROBE}|{_UUID}){_UNFINISHED})?")


def parse_duration(value: timedelta | str, name: str = "ttl") -> timedelta:
    """A timedelta, from one or from text such as "45d"."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and (match := _DURATION.fullmatch(value)):
        seconds = float(match[1]) * _UNITS[match[2]]
    else:
        raise ValueError(f'{name} must be a timedelta or text like "45d" or "1h"; got {value!r}')
    if not 0 < seconds <= LONGEST.total_seconds():
        raise ValueError(f"{name} must be above zero and at most 100 years; got {value!r}")
    return timedelta(seconds=seconds)


def now() -> datetime:
    return datetime.fromtimestamp(time.time(), timezone.utc)


def lifespan(ttl: timedelta) -> tuple[datetime, datetime]:
    """Creation and expiry of a payload that starts now, in whole seconds."""
    start = time.time()
    return (
        datetime.fromtimestamp(int(start), timezone.utc),
        datetime.fromtimestamp(math.ceil(start + ttl.total_seconds()), timezone.utc),
    )


def whole_days(ttl: timedelta) -> int:
    return -(-ttl // DAY)


def ttl_folder(ttl: timedelta) -> str:
    return f"claims-{whole_days(ttl)}d/"


def random_id() -> str:
    return os.urandom(16).hex()


def new_folder(ttl: timedelta, expires: datetime) -> str:
    return f"{ttl_folder(ttl)}{expires.strftime(_STAMP)}-{random_id()}"


def blob_name(number: int) -> str:
    return f"{number:06d}"


def record_key(ttl: timedelta, name: bytes) -> str:
    return f"{ttl_folder(ttl)}{RECORDS}{hashlib.sha256(name).hexdigest()}"


def expiry_of(key: str, modified: datetime) -> datetime | None:
    """When a stored object may be swept; None if it is not ours."""
    if match := RECORD_KEY.fullmatch(key):
        return modified + int(match[1]) * DAY
    if match := _PAYLOAD_KEY.fullmatch(key):
        try:
            return datetime.strptime(match[2], _STAMP).replace(tzinfo=timezone.utc)
        except ValueError:
            return None
    return None
