"""Inputs that chance would not find: huge, deep, or slow to decode. Each names its outcome."""

import json
from dataclasses import make_dataclass
from datetime import timedelta
from itertools import cycle, islice, product
from typing import Any
from zoneinfo import available_timezones

import msgpack
import msgspec
import zstandard

from claimcheck import Limits
from claimcheck._codec.json_lines.limits import CONTAINER_COST
from claimcheck._format.layout import record_key

from . import forging
from .forging import array, extension, scalar, tag
from .oracle import outcome

MIB = 1 << 20
LIMITS = Limits()
DEEP = 1_000_000
HASH_MODULUS = 2**61 - 1
TUPLE, SET, FROZENSET, DICT = map(tag, range(4))
REFUSED = "TooLarge PayloadCorrupt"
QUICK_EITHER_WAY = f"accepted InvalidItem {REFUSED}"
EXTREMES = {}


def case(name, outcomes, run):
    EXTREMES[name] = outcomes.split(), run


def message(name, outcomes, make):
    case(name, outcomes, lambda scene: scene.use_in_every_way(make(scene.store)))


def batch(name, outcomes, make, count=1, item_type=None):
    def run(scene):
        ticket = forging.one_batch(scene.store, array([make()], count), count)
        return outcome(scene.read, ticket, item_type, inspect=False)

    case(name, outcomes, run)


def with_member(name, text):
    return json.dumps(forging.ticket_of([], folder=None, **{name: "@"})).replace('"@"', text)


def three_entries(store):
    return [forging.store_blob(store, f"{n:06d}", b"\x91\x01", 1) for n in range(3)]


def huge_index(store, index):
    extent = dict.fromkeys(("batch_count", "span", "count", "raw_bytes"), LIMITS.max_batches)
    return forging.indexed(store, three_entries(store), index, **extent)


def in_envelopes(text, levels):
    return in_envelopes(json.dumps(forging.envelope(text)), levels - 1) if levels else text


def big_int(number):
    return scalar(2, number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True))


def colliding_ints():
    return [big_int(n * HASH_MODULUS) for n in range(10, 100_010)]


def colliding_pairs():
    """-1 and -2 have one hash, and so have all tuples of them."""
    return [bytes(members) for members in product(b"\xff\xfe", repeat=16)]


def colliding_sets(levels, width=64):
    """`width + 1` frozensets with one hash, each of which lacks one of the same members."""
    if not levels:
        return [big_int(n * HASH_MODULUS) for n in range(10, 11 + width)]
    members = colliding_sets(levels - 1, width)
    return [array([FROZENSET, *members[:n], *members[n + 1 :]]) for n in range(width + 1)]


def long_probe(bits=18):
    """Keys with distinct hashes that fill a dict's probe sequence for 1, and then 1 many times."""
    keys, slot = [(1 << bits) + 1], 6
    while len(keys) < (1 << bits) * 2 // 3 - 10:
        keys.append(slot)
        slot = (5 * slot + 1) % (1 << bits)
    return list(map(msgpack.packb, keys)) + [b"\x01"] * 500_000


def as_map(keys):
    return b"\xdf" + len(keys).to_bytes(4, "big") + b"\xc0".join(keys) + b"\xc0"


def equal_hashes():
    """Comparing these converts the integer to decimal digits, in quadratic time."""
    return array([SET, scalar(3, "1"), big_int((HASH_MODULUS << 16_000_000) + 1)])


def zoned(zone):
    return scalar(7, ["2027-01-03T14:00:00", 0, zone])


def many_zones(count):
    return b"".join(islice(cycle(map(zoned, sorted(available_timezones()))), count))


def many(value, count):
    return array([value * count], count)


def declaring(size):
    """A frame that declares `size` bytes and holds two."""
    return b"\x28\xb5\x2f\xfd\xe0" + size.to_bytes(8, "little") + b"\x11\x00\x00\x91\x01"


def zeros(store, mebibytes, first=b"\0"):
    entry = forging.store_blob(store, "000000", first.ljust(4 * MIB, b"\0"), 4 * MIB)
    entries = [[f"{n:06d}", *entry[1:]] for n in range(mebibytes // 4)]
    for name, *_ in entries:
        store.copy(f"{forging.FOLDER}/000000", f"{forging.FOLDER}/{name}")
    return json.dumps(forging.ticket_of(entries, "text"))


def body(name, outcomes, mebibytes):
    def run(scene):  # one emoji makes a str take four bytes a character
        return outcome(scene.cc.restore, zeros(scene.store, mebibytes, "📦".encode()))

    case(name, outcomes, run)


def record(name, outcomes, make):
    def run(scene):
        scene.store.put(record_key(timedelta(days=45), b"key"), make())
        return outcome(scene.cc.put, [1], idempotency_key="key")

    case(name, outcomes, run)


def frame(name, make, raw=b"\x91\x01"):
    message(name, "PayloadCorrupt", lambda s: forging.one_batch(s, raw, frame=make()))


NESTED = "[" * DEEP + "]" * DEEP
message("message too long", "TooLarge", lambda _: with_member("store", f'"{"x" * 16 * MIB}"'))
message("deep header", "TooLarge", lambda _: with_member("header", f'{{"a":{NESTED}}}'))
message("deep unknown member", "TooLarge", lambda _: with_member("later", NESTED))
message("wide header", "accepted", lambda _: with_member("header", f'{{"a":[{"[]," * MIB}0]}}'))
message("long number", "InvalidTicket", lambda _: with_member("header", f'{{"a":{"9" * MIB}}}'))
message("long feature", "UnsupportedTicket", lambda _: with_member("requires", f'["{"x" * MIB}"]'))
message("long member search", "accepted", lambda _: "{" + ('"Type"' + " " * 4_000) * 4_000)
message("deep envelope", "TooLarge", lambda _: in_envelopes("x", 1)[:-1] + f',"a":{NESTED}}}')
message("many envelopes", "InvalidTicket", lambda _: in_envelopes("x", 12))
message("deep pointer", "InvalidTicket", lambda _: f'["{forging.POINTER_CLASS}",{{"a":{NESTED}}}]')
message(
    "long pointer key",
    "InvalidTicket",
    lambda _: json.dumps(forging.pointer("payloads", "orders/legacy/" + "a/" * MIB)),
)
for name, make in {
    "deep index": lambda: NESTED.encode(),
    "index of empty lists": lambda: b"[" + b"[]," * 50_000_000 + b"[]]",
    "index of numbers": lambda: b"[[" + b"1," * 75_000_000 + b"1]]",
    "index with a long name": lambda: b'[["' + b"0" * 150_000_000 + b'",1,1,1,""]]',
}.items():
    case(
        name,
        "PayloadCorrupt InvalidTicket",
        lambda scene, make=make: outcome(scene.read, huge_index(scene.store, make())),
    )
record("deep record", "PayloadCorrupt", lambda: f'{{"a":{NESTED}}}'.encode())
record("long record", "PayloadCorrupt", lambda: b" " * 100 * MIB)
record(
    "record of a deep ticket",
    "TooLarge PayloadCorrupt",
    lambda: json.dumps(forging.record("0" * 64, with_member("later", NESTED))).encode(),
)

frame("frame declares a terabyte", lambda: declaring(1 << 40))
frame("frame holds less than it declares", lambda: declaring(MIB), bytes(MIB))
frame("frame holds more than the ticket says", lambda: zstandard.compress(bytes(16 * MIB)))
frame("two frames", lambda: zstandard.compress(b"\x91\x01") * 2)
body("body at the limit", "accepted TooLarge", LIMITS.max_restore_bytes // MIB)
body("body past the limit", "TooLarge", LIMITS.max_restore_bytes // MIB + 4)

batch("batch too long", "TooLarge", lambda: msgpack.packb(bytes(66 * MIB)))
batch("item too long", "TooLarge", lambda: msgpack.packb(bytes(64 * MIB + 1)))
batch("deep lists", "TooLarge", lambda: b"\x91" * DEEP + b"\x01")
batch("deep maps", "TooLarge", lambda: b"\x81\xa0" * DEEP + b"\x01")
batch("deep map keys", "TooLarge", lambda: b"\x81" * DEEP + b"\x01" * (DEEP + 1))
batch("deep tuples", "TooLarge", lambda: (b"\x92" + TUPLE) * DEEP + b"\x01")
batch("deep extension", REFUSED, lambda: extension(7, b"\x93" + b"\x91" * DEEP + b"\x01\x01\x01"))
batch("array declares four billion", "PayloadCorrupt", lambda: b"\xdd\xff\xff\xff\xff")
batch("map declares four billion", "PayloadCorrupt", lambda: b"\xdf\xff\xff\xff\xff")
batch("str declares four billion", "PayloadCorrupt", lambda: b"\xdb\xff\xff\xff\xff")
batch("extension declares four billion", REFUSED, lambda: extension(9, b"\xdd\xff\xff\xff\xff"))
batch("too many values", "TooLarge", lambda: many(b"\x80", 60_000_000))
batch("most empty maps", "accepted", lambda: many(b"\x80", LIMITS.max_values - 1))
batch("most empty sets", "accepted", lambda: many(b"\x91" + SET, LIMITS.max_values // 2 - 1))
batch("most items", "accepted", lambda: b"\xc0" * LIMITS.max_values, LIMITS.max_values)
batch("huge integer", "accepted TooLarge", lambda: scalar(2, b"\x7f" * 60 * MIB))
batch("huge decimal", "accepted", lambda: scalar(3, "0." + "9" * 60 * MIB))
batch("deep zone name", f"UnsupportedTicket {REFUSED}", lambda: zoned("a/" * 1_000 + "a"))
batch("long zone name", f"UnsupportedTicket {REFUSED}", lambda: zoned("a" * MIB))
batch("every zone in turn", "accepted", lambda: many_zones(500_000), 500_000)

batch("set of colliding integers", QUICK_EITHER_WAY, lambda: array([SET, *colliding_ints()]))
batch(
    "dict of colliding tuples",
    QUICK_EITHER_WAY,
    lambda: array(
        [DICT, *(array([TUPLE + pairs], 17) + b"\xc0" for pairs in colliding_pairs())], 2**17 + 1
    ),
)
batch("nested colliding sets", QUICK_EITHER_WAY, lambda: array([SET, *colliding_sets(2)]))
batch("set with a long probe", QUICK_EITHER_WAY, lambda: array([SET, *long_probe()]))
batch("map of colliding integers", REFUSED, lambda: as_map(colliding_ints()))
batch(
    "map of colliding arrays",
    REFUSED,
    lambda: as_map([array([pairs], 16) for pairs in colliding_pairs()]),
)
batch("decimal beside a huge integer", QUICK_EITHER_WAY, equal_hashes)
batch("millions of invalid members", "InvalidItem", lambda: many(b"\xc0", 9_000_000), 1, list[int])
Wide = make_dataclass("Wide", [(f"field_{n}", int) for n in range(20)])
batch("members that lack every field", "InvalidItem", lambda: many(b"\x80", MILLION), 1, list[Wide])
batch("huge exponent as an int", QUICK_EITHER_WAY, lambda: scalar(3, "1E+99999999"), 1, int)


def columns(name, outcomes, make, count=1, values=LIMITS.max_values, repeats=1, item_type=None):
    def run(scene):
        raw = forging.runs(*[forging.run(make(), count, values)] * repeats)
        ticket = forging.one_batch(scene.store, raw, count * repeats)
        return outcome(scene.read, ticket, item_type, inspect=False)

    case(name, outcomes, run)


def nulls(count):
    return [1, [None] * count]


def nested_records(count):
    """A hundred dicts for each byte."""
    return [nulls(count), *[[15, ["a"]]] * 100]


def colliding_column():
    return [0, array(colliding_ints())]


MILLION = 1_000_000
columns("small run of many dicts", REFUSED, lambda: nested_records(MILLION), MILLION)
columns(
    "small run that says so", "TooLarge", lambda: nested_records(MILLION), MILLION, 201 * MILLION
)
columns("many runs of many dicts", "TooLarge", lambda: nested_records(40_000), 40_000, repeats=100)
columns("most dicts in columns", "accepted", lambda: nested_records(49_000), 49_000)
columns("most sets in columns", "accepted", lambda: [nulls(0), [12, [0] * 4_999_000]], 4_999_000)
columns("too many decimals", "TooLarge", lambda: [[3, ["1"] * 20 * MILLION], [10, [20 * MILLION]]])
columns("list declares a trillion", "PayloadCorrupt", lambda: [nulls(1), [10, [10**12]]])
columns("tuple declares a trillion", "PayloadCorrupt", lambda: [nulls(1), [16, 10**12]])
columns("deep columns", "TooLarge", lambda: [nulls(1), *[[10, [1]]] * DEEP])
columns("deep mixed columns", "TooLarge", lambda: [nulls(1), *[[18, [0]]] * DEEP])
columns("deep rows in a column", "TooLarge", lambda: [[0, b"\x91" * DEEP + b"\x01"]])
columns("most runs", "accepted", lambda: [nulls(1)], values=33, repeats=300_000)
columns("too many runs", "TooLarge", lambda: [nulls(1)], values=33, repeats=2 * MILLION)
columns(
    "huge exponent in a column", "PayloadCorrupt", lambda: [[3, ["1E+99999999"]]], item_type=int
)
columns("colliding set in columns", REFUSED, lambda: [colliding_column(), [12, [100_000]]])
columns(
    "colliding keys in columns",
    REFUSED,
    lambda: [colliding_column(), nulls(100_000), [14, [100_000]]],
)
columns(
    "long list of unset fields",
    REFUSED,
    lambda: [nulls(MILLION), [15, ["a"]], [19, [[["a"] * MILLION], [0] * MILLION]]],
    MILLION,
)


class Anything(msgspec.Struct):
    a: object = None


def lines(name, outcomes, make, count=1, item_type=None):
    def run(scene):
        ticket = forging.json_lines(scene.store, make() + b"\n", count)
        return outcome(lambda: sum(map(len, scene.cc.open(ticket, item_type).batches())))

    case(name, outcomes, run)


def json_array(member, count):
    return b"[" + (member + b",") * (count - 1) + member + b"]"


MOST_VALUES = LIMITS.max_values
MOST_MEMBERS = MOST_VALUES - 1 - CONTAINER_COST
lines("deep line", "TooLarge", NESTED.encode)
lines("deep line that never closes", "TooLarge", lambda: b"[" * 9 * MILLION)
lines("deep line of objects", "TooLarge", lambda: b'{"a":' * DEEP, item_type=dict)
lines("deep line for a Struct", "TooLarge", lambda: b'{"b":' + NESTED.encode(), item_type=Anything)
lines("deep line behind quotes", "TooLarge", lambda: b'["\\"]\\\\",' * DEEP)
lines("deep line behind closings", "PayloadCorrupt", lambda: b"]" * DEEP + b"[" * DEEP)
lines("line too long", "TooLarge", lambda: b'"' + b"x" * 64 * MIB + b'"')
lines("line of too many values", "TooLarge", lambda: json_array(b"{}", 22 * MILLION))
lines("line of too many strings", "TooLarge", lambda: json_array(b'""', 22 * MILLION))
lines("line of quotes", "PayloadCorrupt", lambda: b'"' * 64 * MIB)
lines("line of closings", "PayloadCorrupt", lambda: b"[]" * 101 + b"]" * 63 * MIB)
lines("line of empty arrays with no commas", REFUSED, lambda: b"[]" * 32 * MIB)
lines("line of brackets in a string", "accepted", lambda: b'"' + b"[," * 31 * MIB + b'"')
lines("line of the most objects", "accepted", lambda: json_array(b"{}", MOST_MEMBERS))
lines("line of the most typed objects", "accepted", lambda: json_array(b"{}", MOST_MEMBERS), 1, Any)


def dense_lines(name, member, values, containers, item_type):
    """The longest line of such members that is accepted, and one that its containers rule out."""
    most = MOST_MEMBERS // (values + containers * CONTAINER_COST)
    more = MOST_VALUES // values - 1
    lines(f"line of the most {name}", "accepted", lambda: json_array(member, most), 1, item_type)
    lines(f"line of too many {name}", "TooLarge", lambda: json_array(member, more), 1, item_type)


dense_lines("small objects", b'{"":{}}', 3, 1, list[dict])
dense_lines("nested objects", b'{"":' * 98 + b"0" + b"}" * 98, 197, 98, Any)
dense_lines("nested arrays", b"[" * 99 + b"]" * 99, 99, 98, Any)
lines("line with a huge integer", "PayloadCorrupt", lambda: b"9" * 60 * MIB)
lines("line with a huge float", "accepted", lambda: b"0." + b"9" * 60 * MIB)
lines("line with a huge exponent", QUICK_EITHER_WAY, lambda: b'"1E+99999999"', item_type=int)
lines(
    "line of invalid members",
    "InvalidItem",
    lambda: json_array(b"null", MOST_MEMBERS),
    item_type=list[int],
)
lines(
    "line of members that lack every field",
    "InvalidItem",
    lambda: json_array(b"{}", MOST_MEMBERS),
    item_type=list[Wide],
)
lines("most lines", "accepted", lambda: b"{}\n" * (MOST_VALUES - 1) + b"{}", MOST_VALUES)
lines("too many lines", "TooLarge", lambda: b"1\n" * 30 * MILLION + b"1", 30 * MILLION + 1)
lines("more lines than declared", "PayloadCorrupt", lambda: b"\n" * 64 * MIB)
lines("most empty lines", REFUSED, lambda: b"\n" * (19 * MILLION - 1), 19 * MILLION)
