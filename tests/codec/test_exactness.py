"""What comes out equals what went in, type for type, or it is refused."""

import collections
import enum
import random
import sqlite3
from datetime import datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction

import msgpack
import msgspec
import ormsgpack
import pydantic
import pytest
import sqlalchemy

from claimcheck import ClaimCheck, InvalidItem, Limits, TooLarge
from tests.support.values import fingerprint, random_value


def through(cc, items, **options):
    return list(cc.open(str(cc.put(items, **options))))


@pytest.mark.parametrize("seed", range(150))
def test_random_values_batch_sizes_and_budgets(seed):
    rng = random.Random(seed)
    items = [random_value(rng) for _ in range(rng.choice([0, 1, 7, 90]))]
    budget = rng.choice([600, 1000, 5000, 65_536])
    cc = ClaimCheck("memory://", batch_size=rng.choice([1, 3, 50, 5000]), max_message_bytes=budget)
    message = str(cc.put(iter(items)))
    assert message.isascii()
    assert len(message) <= budget
    payload, start = cc.open(message), rng.randrange(len(items) + 2)
    assert len(payload) == len(items)
    assert fingerprint(list(payload)) == fingerprint(items)
    batches = payload.batches(rng.choice([None, 1, 4, 1000]), start)
    assert fingerprint([item for batch in batches for item in batch]) == fingerprint(items[start:])


def test_times_in_utc_keep_every_microsecond(cc):
    rng, start = random.Random(0), datetime.min.replace(tzinfo=timezone.utc)
    times = [start + timedelta(microseconds=rng.randrange(3 * 10**17)) for _ in range(5000)]
    assert through(cc, [times]) == [times]


def test_a_generator_that_reuses_its_dict_is_stored_as_yielded(cc):
    def rows():
        row = {"parts": []}
        for number in range(25):
            row["parts"].append(number)
            yield row

    assert through(cc, rows()) == [{"parts": list(range(n + 1))} for n in range(25)]


class NoOffset(tzinfo):
    def utcoffset(self, moment):
        return None


UNSTORABLE = [
    *(msgpack.Timestamp(1), msgspec.msgpack.Ext(3, b"x"), ormsgpack.Ext(3, b"x")),
    *(object(), 1j, Fraction(1, 3), len, int, iter([]), pydantic.SecretStr("x")),
    datetime(2027, 1, 1, tzinfo=NoOffset()),
    Decimal("1E+10001"),
]


@pytest.mark.parametrize("value", UNSTORABLE, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("wrap", [list, tuple])
def test_anything_else_is_refused_by_index_path_and_type(cc, store, value, wrap):
    items = [{}] * 23 + [{"note": "hush", "price": Decimal(1), "parts": wrap([1, value])}]
    with pytest.raises(InvalidItem, match=r"item 23 at \['parts'\]\[1\]") as caught:
        cc.put(items)
    assert type(getattr(value, "tzinfo", value)).__name__ in str(caught.value)
    assert "hush" not in str(caught.value)
    assert store.folders() == []


@pytest.mark.parametrize("source", [list, lambda items: (item for item in items)])
def test_the_packers_own_types_are_refused_among_plain_ones(cc, source):
    values = [ormsgpack.Ext(3, b"x")]
    if hasattr(ormsgpack, "Fragment"):  # since 1.13
        values.append(ormsgpack.Fragment(b"\x01"))
    for value in values:
        with pytest.raises(InvalidItem, match="item 1"):
            cc.put(source([{}, {"a": [value]}]))


class Colour(enum.Enum):
    RED = "red"


Point = collections.namedtuple("Point", "x y")


def test_enums_and_named_tuples_are_their_plain_data(cc):
    items = [Colour.RED, Point(1, 2), {Colour.RED: {Point(1, 2)}}, enum.IntFlag("F", "A B")(3)]
    assert fingerprint(through(cc, items)) == fingerprint(["red", (1, 2), {"red": {(1, 2)}}, 3])


@pytest.mark.parametrize("item", [{Colour.RED: 1, "red": 2}, {(Colour.RED,), ("red",)}])
def test_keys_that_would_merge_are_refused(cc, item):
    with pytest.raises(InvalidItem, match="equal as plain data"):
        cc.put([item])


def test_database_rows_are_dicts_by_column(cc):
    database = sqlite3.connect(":memory:")
    assert through(cc, database.execute("select 1, x'ff'")) == [(1, b"\xff")]
    database.row_factory = sqlite3.Row
    assert through(cc, database.execute("select 1 a, 'x' b")) == [{"a": 1, "b": "x"}]
    with pytest.raises(InvalidItem, match="two columns of one name"):
        cc.put(database.execute("select 1 a, 2 a"))
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        for form in (lambda rows: rows, lambda rows: rows.mappings()):
            assert through(cc, form(connection.exec_driver_sql("select 1 a"))) == [{"a": 1}]
            with pytest.raises(InvalidItem, match="two columns of one name"):
                cc.put(form(connection.exec_driver_sql("select 1 a, 2 a")))


class DataFrame:
    def __len__(self):
        return 1

    def __iter__(self):
        return iter(["column"])


@pytest.mark.parametrize("items", ["ab", b"ab", {"a": 1}, Point(1, 2), DataFrame(), 5, None])
def test_what_iterates_as_less_than_it_holds_is_no_list(cc, items):
    with pytest.raises(InvalidItem, match="cannot be sent as the list"):
        cc.put(items)


def nest(levels, wrap):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: (v,), lambda v: {"a": v}, lambda v: {1: v}]
)
def test_nesting_stops_at_the_limit_on_both_sides(cc, wrap):
    assert through(cc, [nest(100, wrap)]) == [nest(100, wrap)]
    for levels in (101, 300, 5000):
        with pytest.raises(TooLarge, match="nesting of item 12"):
            cc.put([0] * 12 + [nest(levels, wrap)])
    ticket = ClaimCheck(cc.store, limits=Limits(max_depth=200)).put([nest(101, wrap)])
    with pytest.raises(TooLarge, match="max_depth"):
        list(cc.open(ticket))


def test_a_cycle_is_refused(cc):
    loop = []
    loop += [loop, loop]
    with pytest.raises(TooLarge, match="nesting of item 0"):
        cc.put([loop])


@pytest.mark.parametrize(
    ("limit", "items"),
    [
        ({"max_item_bytes": 100}, ["x" * 200]),
        ({"max_batch_bytes": 100}, ["x" * 200]),
        ({"max_payload_bytes": 100}, ["x" * 20] * 20),
        ({"max_items": 5}, range(6)),
        ({"max_batches": 2}, range(21)),
        ({"max_values": 50}, [[0] * 50]),
    ],
)
def test_writers_and_readers_enforce_the_same_limits(cc, store, limit, items):
    strict = ClaimCheck(store, batch_size=10, limits=Limits(**limit))
    with pytest.raises(TooLarge, match=next(iter(limit))):
        strict.put(items)
    assert store.folders() == []
    with pytest.raises(TooLarge, match=next(iter(limit))):
        list(strict.open(str(cc.put(items))))


def test_an_item_just_within_the_limit_on_values_is_read(store):
    cc = ClaimCheck(store, limits=Limits(max_values=50))
    assert through(cc, [[0] * 49, ["long" * 20] * 49]) == [[0] * 49, ["long" * 20] * 49]


def test_an_interrupt_inside_the_packer_is_not_swallowed(cc):
    pending = [KeyboardInterrupt]

    class Interrupted(tzinfo):
        def utcoffset(self, moment):
            if pending:
                raise pending.pop()
            return timedelta(0)

    with pytest.raises(KeyboardInterrupt):
        cc.put([datetime(2027, 1, 1, tzinfo=Interrupted())])


@pytest.mark.parametrize(
    "header", [{1: 2}, {"a": (1,)}, {"a": float("nan")}, {"a": Decimal(1)}, {"a": object()}, [1]]
)
def test_a_header_that_json_would_change_is_refused(cc, header):
    with pytest.raises(InvalidItem, match="header"):
        cc.put([1], header=header)


def test_keys_that_would_take_quadratic_time_to_read_are_refused(cc):
    assert through(cc, [{-1, -2, 2**61 - 3}]) == [{-1, -2, 2**61 - 3}]
    with pytest.raises(InvalidItem, match="one hash"):
        cc.put([{n * (2**61 - 1) for n in range(500)}])


@pytest.mark.parametrize("key", ["ann@example.com", "4111111111111111", 4111111111111111])
def test_a_path_leaves_out_keys_that_may_be_data(cc, key):
    with pytest.raises(InvalidItem, match=r"at \['totals'\]\[value 0\] has") as written:
        cc.put([{"totals": {key: object()}}])
    with pytest.raises(InvalidItem, match=r"'\*\.\*'") as read:
        list(cc.open(cc.put([{"totals": {key: "x"}}]), dict[str, dict[object, int]]))
    assert str(key) not in f"{written.value} {read.value}"
