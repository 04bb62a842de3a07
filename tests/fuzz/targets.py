"""One generator of inputs for each reader. Each takes a Scene and Hypothesis's `draw`."""

import copy
import json
from datetime import timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgpack
import msgspec
import zstandard
from hypothesis import strategies as st

from claimcheck import ClaimCheck, Encryption
from claimcheck._format.layout import record_key
from tests.fixtures.samples import COLUMNS, EVERY_TYPE, KEYS, RECORDS, Pair, Patch, Recent, User

from . import forging
from .oracle import outcome

UUID = "12345678-1234-5678-1234-567812345678"
NUMBERS = st.integers(-2, 12) | st.sampled_from(
    [sign * 2**bits + step for sign in (1, -1) for bits in (31, 62, 63) for step in (-1, 0)]
)
WORDS = st.text(max_size=8) | st.sampled_from(
    [
        *("", ".", "..", "/", "\0", "\n", "\x1b[2J", "index", "000001", "٠٠٠٠٠١", "-00001", UUID),
        *("items", "text", "bytes", "zstd", "encryption", "Notification", "a" * 32, "0" * 64),
        *(forging.FOLDER, forging.FOLDER + "\n", forging.FOLDER + "/..", "../" + forging.FOLDER),
        *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", "1970-01-01T00:00:00+23:59"),
        *("2027-01-03", "2027-01-03T14:00:00", "14:00:00", "24:00:00", "14:00:00+01:00"),
        *("1.50", "sNaN", "1E+999999999999999999", "1E+9999999999999999999", "1_0"),
        *("Europe/Paris", "Europe", "../UTC", "/UTC", "tzdata.zi", "__init__.py", "a/b/c"),
    ]
)
JSON = st.recursive(
    NUMBERS | WORDS | st.sampled_from([None, True, 1.0, 1e308, 10**30, "\ud800"]),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=6,
)
OPTIONAL = "first_item page page_count store folder blobs index data requires encryption trace cut"

_PLAIN = NUMBERS.filter(lambda n: n >= -(2**63)) | WORDS | st.none() | st.binary(max_size=17)
_ZONES = st.one_of(st.none(), WORDS, st.tuples(_PLAIN, st.none() | WORDS))
_CLOCKS = st.sampled_from(["2027-01-03T14:00:00", "14:00:00", "0001-01-01T00:00:00"])
_TIMESTAMPS = st.sampled_from([4, 8, 12]).flatmap(lambda n: st.binary(min_size=n, max_size=n))
_COLUMN_DATA = st.recursive(_PLAIN, lambda inner: st.lists(inner, max_size=3), max_leaves=4)
_SAMPLES = [*COLUMNS, *(items for items, _ in RECORDS.values())]
_TAGS = st.integers(0, 4).map(forging.tag)
MSGPACK = st.recursive(
    st.one_of(
        (_PLAIN | st.floats() | st.booleans()).map(msgpack.packb),
        st.builds(forging.scalar, st.integers(0, 11), _PLAIN | st.tuples(_PLAIN, _PLAIN, _PLAIN)),
        st.builds(forging.scalar, st.integers(7, 8), st.tuples(_CLOCKS, st.integers(0, 2), _ZONES)),
        st.builds(forging.extension, st.integers(-2, 11), st.binary(max_size=8)),
        _TIMESTAMPS.map(lambda data: forging.extension(-1, data)),
        _TIMESTAMPS.map(lambda data: forging.extension(6, forging.extension(-1, data))),
        _TAGS,
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(forging.array),
        st.builds(
            lambda tag, rest: forging.array([tag, *rest]), _TAGS, st.lists(inner, max_size=4)
        ),
        st.builds(lambda key, value: b"\x81" + key + value, inner, inner),
        st.builds(forging.extension, st.integers(1, 10), inner),
    ),
    max_leaves=5,
)


def spliced(draw, data):
    """Bytes with up to two stretches replaced."""
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=2)) + data[at + draw(st.integers(0, 2)) :]
    return data


def edited(draw, value):
    """JSON with one member, at any depth, dropped, nudged or replaced."""
    value = copy.copy(value)
    if isinstance(value, dict | list) and value:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key, how = draw(st.sampled_from(keys)), draw(st.integers(0, 5))
        if how == 5:
            del value[key]
        else:
            value[key] = draw(JSON) if how == 4 else edited(draw, value[key])
        return value
    if type(value) is int:
        return draw(st.sampled_from([value - 1, value + 1]) | NUMBERS)
    if isinstance(value, str):
        return draw(st.sampled_from([value, value[:-1], ""])) + draw(WORDS)
    return draw(JSON)


def damaged(draw, value):
    for _ in range(draw(st.integers(0, 2))):
        value = edited(draw, value)
    text = json.dumps(value).encode()
    return spliced(draw, text) if draw(st.integers(0, 3)) == 3 else text


def real_ticket(scene, draw, encryption=None):
    """Inline, stored, indexed, a page or a body, as the library writes them."""
    shape = draw(st.sampled_from(["stored", "inline", "index", "page", "text", "bytes", "empty"]))
    options = {"batch_size": 20 if shape == "inline" else 1, "inline": shape == "inline"}
    options |= {"max_message_bytes": 1_000, "lifecycle": False, "encryption": encryption}
    options["format"] = draw(st.sampled_from(["exact", "json"]))
    with ClaimCheck(scene.store, **options) as writer:
        if shape in ("text", "bytes"):
            return json.loads(writer.offload("箱" * 9 if shape == "text" else b"\xff" * 9))
        ticket = writer.put(range({"stored": 2, "empty": 0}.get(shape, 9)), header={"a": [1]})
        return json.loads(str(writer.pages(ticket, 4)[1] if shape == "page" else ticket))


def ticket(scene, draw, encryption=None):
    fields = real_ticket(scene, draw, encryption)
    fields |= draw(st.dictionaries(st.sampled_from(OPTIONAL.split()), JSON, max_size=1))
    return scene.use_in_every_way(damaged(draw, fields))


def encrypted(scene, draw):
    keys = Encryption(KEYS)
    scene.cc = ClaimCheck(scene.store, lifecycle=False, encryption=keys)
    return ticket(scene, draw, keys)


def index(scene, draw):
    store = scene.store
    entries = [forging.store_blob(store, f"{n:06d}", b"\x91\x01", 1) for n in range(4)]
    page = {"batch_count": 4, "first_batch": 2, "first_item": 2, "page": 1, "page_count": 2}
    own, extent = draw(st.sampled_from([(entries, {}), (entries[2:], page)]))
    return scene.use_in_every_way(forging.indexed(store, own, damaged(draw, entries), **extent))


def envelope(scene, draw):
    inner = [json.dumps(real_ticket(scene, draw)), json.dumps(forging.pointer("payloads", UUID))]
    message = draw(st.sampled_from([*inner, "[1]", ""]))
    for _ in range(draw(st.integers(0, 4))):
        message = json.dumps(forging.envelope(message))
    return scene.use_in_every_way(damaged(draw, forging.envelope(message)))


def pointer(scene, draw):
    scene.store.put(UUID, draw(st.binary(max_size=4)))
    parts = st.sampled_from([UUID, "legacy", "..", ".", "", forging.FOLDER]) | WORDS
    key = "/".join(["orders", *draw(st.lists(parts, min_size=1, max_size=4))])
    return scene.use_in_every_way(damaged(draw, forging.pointer("payloads", key)))


def record(scene, draw):
    def put():
        return scene.cc.put(range(3), idempotency_key="key")

    put()
    key = record_key(timedelta(days=45), b"key")
    first = json.loads(scene.store.get(key, 1 << 20))
    held = json.loads(first["ticket"]) if draw(st.booleans()) else real_ticket(scene, draw)
    forged = forging.record(first["digest"], damaged(draw, held).decode(errors="replace"))
    whole = damaged(draw, forged) if draw(st.integers(0, 3)) == 3 else json.dumps(forged).encode()
    scene.store.put(key, whole)
    return outcome(lambda: scene.use_in_every_way(str(put())))


def batch(scene, draw):
    items = draw(st.lists(MSGPACK, min_size=1, max_size=3))
    message = forging.one_batch(scene.store, forging.array(items), len(items))
    return outcome(scene.read, message)


def altered_batch(scene, draw):
    items = draw(st.lists(st.sampled_from(EVERY_TYPE), min_size=1, max_size=4))
    with ClaimCheck(scene.store, lifecycle=False, columns=False) as writer:
        raw = spliced(draw, zstandard.decompress(writer.put(items).data))
    return outcome(scene.read, forging.one_batch(scene.store, raw, len(items)))


def _sample_run(scene, draw):
    """The count, values and columns of a run that the library wrote."""
    samples = draw(st.lists(st.sampled_from(_SAMPLES), min_size=1, max_size=2))
    items = [*islice(chain.from_iterable(samples), 40), Decimal(1)]
    [[count, values, run]] = msgpack.unpackb(zstandard.decompress(scene.cc.put(items).data))["runs"]
    return count, values, run


def columns(scene, draw):
    """A real run with columns dropped, repeated, retagged or given other data."""
    count, values, run = _sample_run(scene, draw)
    found = msgpack.unpackb(run)
    for _ in range(draw(st.integers(0, 2))):
        at, how = draw(st.integers(0, len(found) - 1)), draw(st.integers(0, 4))
        tag, data = found[at]
        found[at : at + 1] = [
            [] if len(found) > 1 else found,
            [found[at], draw(st.sampled_from(found))],
            [[draw(st.integers(-1, 23)), data]],
            [[tag, draw(_COLUMN_DATA)]],
            [found[at], [draw(st.integers(10, 22)), draw(_COLUMN_DATA)]],
        ][how]
    raw = forging.runs(forging.run(found, count, values + draw(st.sampled_from([9999, 0, -1]))))
    message = forging.one_batch(scene.store, raw, count)
    outcome(scene.read, message, Patch | Pair | Any, inspect=False)
    outcome(lambda: list(scene.cc.open(message, User | Recent, on_invalid=_ignore)))
    return outcome(scene.read, message)


def altered_columns(scene, draw):
    count, values, run = _sample_run(scene, draw)
    raw = forging.runs([count, values, spliced(draw, run)])
    return outcome(scene.read, forging.one_batch(scene.store, raw, count))


class _Event(msgspec.Struct, tag="a"):
    items: list[int] = []


def _ignore(item, error):
    pass


def json_lines(scene, draw):
    """Lines that may be damaged, joined, split or miscounted. `json` says what they hold."""
    values = JSON | st.sampled_from([{"price": "1.5"}, {"type": "a", "items": [1]}])
    lines = [damaged(draw, value) for value in draw(st.lists(values, min_size=1, max_size=3))]
    endings = st.sampled_from([b"\n", b"\n", b"\n", b"\r\n", b"\n\n", b",", b" ", b""])
    raw = b"".join(line + draw(endings) for line in lines)
    count = max(1, len(lines) + draw(st.sampled_from([0, 0, 0, -1, 1])))
    message = forging.json_lines(scene.store, raw, count)
    for item_type in Patch, _Event:
        outcome(lambda kind: list(scene.cc.open(message, kind, on_invalid=_ignore)), item_type)
    found = outcome(scene.read, message)
    if found == "accepted":
        wanted = [json.loads(line.decode()) for line in raw.split(b"\n")[:-1]]
        assert repr(list(scene.cc.open(message))) == repr(wanted)
    return found


def frame(scene, draw):
    raw = msgpack.packb([draw(st.binary(max_size=20)) * draw(st.integers(1, 50))])
    altered = spliced(draw, zstandard.compress(raw))
    return outcome(scene.read, forging.one_batch(scene.store, raw, frame=altered))


TARGETS = {
    target.__name__: target
    for target in (
        ticket,
        encrypted,
        index,
        envelope,
        pointer,
        record,
        batch,
        altered_batch,
        columns,
        altered_columns,
        json_lines,
        frame,
    )
}
