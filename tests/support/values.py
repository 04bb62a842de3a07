"""Random values of every storable type, and a comparison that tells types apart."""

import struct
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

ZONES = [
    None,
    timezone.utc,
    timezone(timedelta(hours=-3, minutes=-30)),
    timezone(timedelta(seconds=1, microseconds=7), "odd"),
    timezone(timedelta(0), "GMT"),
    ZoneInfo("UTC"),
    ZoneInfo("America/New_York"),
]


def fingerprint(value):
    """Equal for two values only if they are the same, type for type."""
    kind = type(value)
    if kind in (list, tuple):
        return kind, tuple(map(fingerprint, value))
    if kind in (set, frozenset):
        return kind, frozenset(map(fingerprint, value))
    if kind is dict:
        return kind, tuple((fingerprint(k), fingerprint(v)) for k, v in value.items())
    return kind, struct.pack("d", value) if kind is float else repr(value)


def _datetime(rng):
    moment = datetime.min + timedelta(microseconds=rng.randrange(315_537_897_600_000_000))
    if rng.random() < 0.3:
        moment = moment.replace(microsecond=0)
    return moment.replace(tzinfo=rng.choice(ZONES), fold=int(rng.random() < 0.2))


def _text(rng):
    top = rng.choice([128, 0x250, 0xD800, 0x110000])
    return "".join(chr(rng.randrange(top)) for _ in range(rng.choice([0, 1, 5, 40, 196, 300])))


_SCALARS = [
    lambda rng: rng.choice([None, True, False, 0, 1, -1, 2**63, -(2**63), 2**64, -(2**63) - 1]),
    lambda rng: rng.choice([0.0, -0.0, float("inf"), float("nan"), 1e-320]),
    lambda rng: rng.choice([datetime.min, datetime.max, date.min, time.max, timedelta.min]),
    lambda rng: rng.choice([Decimal("NaN"), Decimal("-0.00"), Decimal("-Infinity")]),
    lambda rng: rng.getrandbits(rng.choice([7, 31, 64, 65, 500])) * rng.choice([1, -1]),
    lambda rng: rng.uniform(-1, 1) * 10 ** rng.randrange(-300, 300),
    lambda rng: rng.randbytes(rng.choice([0, 3, 300])),
    lambda rng: Decimal(f"{rng.getrandbits(rng.choice([10, 200]))}E{rng.randrange(-40, 40)}"),
    lambda rng: UUID(int=rng.getrandbits(128)),
    lambda rng: _datetime(rng).date(),
    lambda rng: _datetime(rng).timetz(),
    lambda rng: timedelta(microseconds=rng.randrange(-(10**18), 10**18)),
    _datetime,
    _text,
]


def random_value(rng, depth=4, hashable=False):
    if depth == 0 or rng.random() < 0.45:
        return rng.choice(_SCALARS)(rng)
    kind = rng.choice([tuple, frozenset] if hashable else [list, tuple, set, frozenset, dict, dict])
    members = range(rng.randrange(5))
    if kind is dict:
        key = _text if rng.random() < 0.6 else lambda rng: random_value(rng, depth - 1, True)
        return {key(rng): random_value(rng, depth - 1) for _ in members}
    return kind(random_value(rng, depth - 1, hashable or kind in (set, frozenset)) for _ in members)


def random_shape(rng, depth=3, hashable=False):
    """A function that makes values of one shape, as the rows of a table have."""
    pick = rng.random()
    if depth == 0 or pick < 0.35:
        return rng.choice([*_SCALARS, _in_one_zone(rng), lambda rng: rng.randrange(300)])
    inner = [random_shape(rng, depth - 1, hashable) for _ in range(rng.randrange(1, 5))]
    if pick < 0.45:
        return lambda rng: rng.choice([*inner, lambda rng: None])(rng)
    if pick < 0.55 or hashable:
        return lambda rng: tuple(make(rng) for make in inner)
    if pick < 0.8:
        absent = rng.choice([0, 0, 0.3])
        fields = {f"field{number}": make for number, make in enumerate(inner)}
        return lambda rng: {k: make(rng) for k, make in fields.items() if rng.random() >= absent}
    key, kind = random_shape(rng, depth - 1, True), rng.choice([list, tuple, set, frozenset, dict])
    if kind is dict:
        return lambda rng: {key(rng): inner[0](rng) for _ in range(rng.randrange(3))}
    member = key if kind in (set, frozenset) else inner[0]
    return lambda rng: kind(member(rng) for _ in range(rng.randrange(4)))


def _in_one_zone(rng):
    zone = rng.choice(ZONES)
    return lambda rng: _datetime(rng).replace(tzinfo=zone, fold=0)
