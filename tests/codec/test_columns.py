"""Runs in columns keep every promise that single items had."""

import asyncio
import dataclasses
import gc
import random
import subprocess
import sys
import tracemalloc
from collections import deque, namedtuple
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import attrs
import msgpack
import msgspec
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    TypeAdapter,
)

from claimcheck import ClaimCheck, InvalidItem, Limits, PayloadCorrupt, TooLarge
from claimcheck._codec.decoder import decode_batch
from claimcheck._codec.values.msgpack_depth import nests_deeper
from tests.support.values import fingerprint, random_shape

MIB = 1 << 20


def generator(items):
    yield from items


async def async_generator(items):
    for item in items:
        yield item


def put(cc, items, how, **options):
    if how == "async":
        return asyncio.run(cc.aput(async_generator(items), **options))
    return cc.put(generator(items) if how == "generator" else items, **options)


@pytest.mark.parametrize("seed", range(120))
def test_random_tables_come_back_and_have_one_digest_however_they_are_cut(seed):
    rng = random.Random(seed)
    shapes = [random_shape(rng) for _ in range(rng.choice([1, 1, 2]))]
    items = [rng.choice(shapes)(rng) for _ in range(rng.choice([9, 40, 300]))]
    ids = set()
    for how, columns in ("list", True), ("generator", True), ("async", False):
        cc = ClaimCheck("memory://", batch_size=rng.choice([7, 100, 5000]), columns=columns)
        ticket, start = put(cc, items, how, idempotency_key="k"), rng.randrange(len(items))
        ids.add(ticket.id)
        assert columns or ticket.codec == "msgpack+zstd"
        batches = cc.open(str(ticket)).batches(start=start)
        assert fingerprint([item for batch in batches for item in batch]) == fingerprint(
            items[start:]
        )
    assert len(ids) == 1


def test_only_what_gains_from_columns_leaves_format_1(cc):
    for plain in [{"a": [1.5, None]}] * 30, range(30), ["a"] * 30:
        assert cc.put(plain).codec == cc.put(generator(plain)).codec == "msgpack+zstd"
    assert cc.put([{"a": 1}] * 30 + [{"a": Decimal(1)}]).codec == "columns+zstd"


class Basket(BaseModel):
    prices: list[Decimal]
    note: str = ""


@dataclasses.dataclass
class Crate:
    prices: list[Decimal]


@dataclasses.dataclass(slots=True)
class Bin:
    prices: deque[Decimal]


@attrs.define
class Tray:
    prices: list[Decimal]


class Sack(msgspec.Struct, frozen=True):
    prices: list[Decimal]


@pytest.mark.parametrize("kind", [dict, Basket, Crate, Bin, Tray, Sack])
@pytest.mark.parametrize("declared", [False, True])
def test_what_a_generator_changes_later_is_stored_as_yielded(store, kind, declared):
    def rows():
        row = kind(prices=deque() if kind is Bin else [])
        for number in range(20):
            (row["prices"] if kind is dict else row.prices).append(Decimal(number))
            yield row

    cc = ClaimCheck(store)
    ticket = cc.put(rows(), item_type=kind if declared else None)
    assert [row["prices"] for row in cc.open(ticket)] == [list(range(n + 1)) for n in range(20)]


def test_a_reused_buffer_is_stored_as_yielded(store):
    def rows():
        buffer = bytearray(1)
        for buffer[0] in range(5):
            yield Decimal(1), buffer, {"view": memoryview(buffer)}

    cc = ClaimCheck(store)
    assert list(cc.open(cc.put(rows()))) == [
        (1, bytes([n]), {"view": bytes([n])}) for n in range(5)
    ]


@pytest.mark.parametrize("first", [1, Decimal(1)])
@pytest.mark.parametrize("how", ["list", "generator"])
def test_the_cap_on_a_batch_holds_when_items_grow_at_once(tmp_path, first, how):
    large = "x" * (3 * MIB)

    def rows():
        yield from ({"a": first, "b": "x"} for _ in range(3000))
        yield from ({"a": first, "b": large if how == "list" else large + "y"} for _ in range(60))

    cc = ClaimCheck(tmp_path, lifecycle=False)
    tracemalloc.start()
    ticket = cc.put(list(rows()) if how == "list" else rows())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(blob.raw_bytes for blob in ticket.blobs) <= 8 * MIB
    assert peak < 80 * MIB
    assert sum(len(row["b"]) >= len(large) for row in cc.open(ticket)) == 60


def test_a_compressed_batch_holds_no_more_memory_than_its_length():
    cc, items = ClaimCheck("memory://"), ["x" * MIB] * 20
    cc.put(items)  # The first call imports modules.
    tracemalloc.start()
    cc.put(items)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 10 * MIB


@pytest.mark.parametrize("price", ["1", "Decimal(1)"])
@pytest.mark.parametrize("source", ["[item]", "(item for _ in range(1))"])
def test_an_item_larger_than_memory_is_too_large(price, source):
    program = f"""if True:
        import resource, claimcheck
        from decimal import Decimal
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 29, 1 << 29))
        item = [{price}] + ["x" * (1 << 20)] * 4000
        try:
            claimcheck.ClaimCheck("memory://").put({source})
        except claimcheck.TooLarge as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "the size of item 0" in done.stdout, done.stderr


@pytest.mark.parametrize("how", ["list", "generator"])
def test_limits_hold_for_columns_on_both_sides(store, how):
    wide, deep = [{"a": [Decimal(1)] * 900}], [[[[Decimal(1)]]]]
    long = [{"a": Decimal(1), "b": "x" * 900}]
    for limit, most, items in (
        ("max_values", 800, wide),
        ("max_depth", 2, deep),
        ("max_item_bytes", 800, long),
    ):
        strict = ClaimCheck(store, limits=Limits(**{limit: most}))
        with pytest.raises(TooLarge, match=limit):
            put(strict, items, how)
        with pytest.raises(TooLarge, match=limit):
            list(strict.open(ClaimCheck(store).put(items)))
    tight = ClaimCheck(store, limits=Limits(max_values=2000, max_batch_bytes=3000, max_depth=3))
    assert (
        list(tight.open(put(tight, (wide + deep + long + [{}]) * 9, how)))
        == (wide + deep + long + [{}]) * 9
    )


def test_items_that_hold_nothing_still_fit_their_ticket(cc):
    empty = dataclasses.make_dataclass("Empty", [])
    cc = ClaimCheck(cc.store)
    assert list(cc.open(str(cc.put([(), empty()] * 4000)))) == [(), {}] * 4000
    assert list(cc.open(str(cc.put([empty()] * 4000)))) == [{}] * 4000


def test_the_scanner_holds_as_many_levels_as_the_depth_check_assumes():
    nested = msgpack.packb([[[1]]])
    assert (nests_deeper(nested, 2), nests_deeper(nested, 3)) == (True, False)


class Code(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, str_to_lower=True)
    code: str


class Stock(BaseModel):
    qty: int = Field(gt=0)
    price: Decimal = Decimal(1)


class Shelf(BaseModel):
    stocks: list[Stock]


@pytest.mark.parametrize(
    ("sound", "change"),
    [
        (Code(code="a"), {"code": " AbC "}),
        (Stock(qty=1), {"qty": 0}),
        (Stock(qty=1), {"price": Decimal("NaN")}),
        (Shelf(stocks=[Stock(qty=1)]), {"stocks": [Stock.model_construct(qty=0)]}),
    ],
)
def test_the_proof_of_a_model_depends_on_its_values(store, sound, change):
    cc = ClaimCheck(store)
    cc.put([sound])
    with pytest.raises(InvalidItem, match="item 300") as caught:
        cc.put([sound] * 300 + [sound.model_copy(update=change)] + [sound] * 9)
    assert caught.value.index == 300


class Credit(BaseModel):
    amount: int


class Debit(BaseModel):
    amount: int


def test_a_member_of_a_union_must_not_be_read_as_another(cc):
    assert list(cc.open(cc.put([Credit(amount=1)], item_type=Credit | Debit))) == [{"amount": 1}]
    with pytest.raises(InvalidItem, match="item 1 would not come back"):
        cc.put([Credit(amount=1), Debit(amount=1)], item_type=Credit | Debit)
    with pytest.raises(InvalidItem, match="item 0 would not come back"):
        cc.put([{"a": [Debit(amount=1)]}], item_type=dict[str, list[Credit | Debit]])


class Patch(BaseModel):
    price: int | None = None
    name: str = ""
    token: int = Field(default_factory=lambda: random.getrandbits(60))


class Secretive(Patch):
    hidden: int = Field(0, exclude=True)


class Patches(BaseModel):
    many: list[Patch] = []
    keyed: dict[int, Patch] = {}
    one: Secretive | None = None
    pair: tuple[Patch, int] | None = None


def random_patch(rng, kind=Patch):
    return kind(**dict(rng.sample([("price", 3), ("name", "")], rng.randrange(3))))


def random_patches(rng):
    fields = {
        "many": [random_patch(rng) for _ in range(rng.randrange(3))],
        "keyed": {n: random_patch(rng) for n in range(rng.randrange(3))},
        "one": rng.choice([None, random_patch(rng, Secretive)]),
        "pair": (random_patch(rng), 1),
    }
    return Patches(**dict(rng.sample(sorted(fields.items()), rng.randrange(5))))


@pytest.mark.parametrize("make", [random_patch, random_patches])
@pytest.mark.parametrize("how", ["list", "generator"])
@pytest.mark.parametrize("count", [1, 300])
def test_which_fields_were_set_travels_with_every_value(store, make, how, count):
    rng, cc = random.Random(count), ClaimCheck(store)
    items = [make(rng) for _ in range(count)]
    for item_type in None, type(items[0]), type(items[0]) | None:
        payload = cc.open(put(cc, items, how, item_type=item_type), type(items[0]))
        start = count // 3
        back = [item for batch in payload.batches(start=start) for item in batch]
        assert back == items[start:]
        assert [b.model_dump(exclude_unset=True) for b in back] == [
            item.model_dump(exclude_unset=True) for item in items[start:]
        ]


def test_dicts_that_the_producer_validates_keep_their_unset_fields(cc):
    (back,) = cc.open(cc.put([{"price": 3}], item_type=Patch), Patch)
    assert back.model_dump(exclude_unset=True) == {"price": 3}


def test_which_fields_were_set_is_not_content(cc):
    first = cc.put([Patch(token=1)], idempotency_key="k")
    assert cc.put([Patch(token=1, name="")], idempotency_key="k") == first


Row = namedtuple("Row", "id size")
Size = namedtuple("Size", "width height")


class Sized(BaseModel):
    width: int
    height: int


@pytest.mark.parametrize("size_type", [Sized, Size, tuple[int, int], Any])
@pytest.mark.parametrize("declared", [False, True])
def test_a_model_reads_named_tuples_by_their_names(cc, size_type, declared):
    class Line(BaseModel):
        size: size_type
        id: Annotated[int, Field(lt=20)]

    rows = [Row(n, Size(1, n)) for n in range(20)]
    lines = list(cc.open(cc.put(rows, item_type=Line if declared else None), Line))
    sizes = [Sized(width=1, height=n) if size_type is Sized else (1, n) for n in range(20)]
    assert [(line.id, line.size) for line in lines] == list(enumerate(sizes))
    with pytest.raises(InvalidItem, match=r"item 20 .*'id': less_than"):
        list(cc.open(cc.put([*rows, Row(20, Size(1, 1))]), Line))


def test_an_unexpected_field_is_named_if_it_looks_like_one(cc):
    class Closed(BaseModel, extra="forbid"):
        pass

    for key, shown in ("colour", "'colour'"), ("ann@example.com", r"'\*'"):
        with pytest.raises(InvalidItem, match=f"{shown}: extra_forbidden") as caught:
            list(cc.open(cc.put([{}] * 12 + [{key: 1}]), Closed))
        assert caught.value.index == 12


def test_an_item_is_stored_as_validated_whatever_becomes_of_its_neighbours(cc):
    class Link(BaseModel):
        url: HttpUrl
        cents: Annotated[int, AfterValidator(lambda amount: amount * 100)]

    rows = [{"url": "https://example.com/", "cents": n, "internal": 1} for n in ("0", "1", "0")]
    ticket = cc.put(rows, item_type=Link)
    assert [list(row) for row in cc.open(ticket)] == [["url", "cents"]] * 3
    assert [row["cents"] for row in cc.open(ticket)] == [0, "1", 0]
    assert [link.cents for link in cc.open(ticket, Link)] == [0, 100, 0]


@pytest.mark.parametrize("width", [1, 128, 129])
def test_field_names_stay_text_at_any_width(store, width):
    names = ["k0", "rows", "v0): 1/0 #", *map(str, range(width))][:width]
    rows = [{name: Decimal(n) for name in names} for n in range(20)]
    cc = ClaimCheck(store)
    assert [list(row.items()) for row in cc.open(cc.put(rows))] == [list(r.items()) for r in rows]


class Parcel(BaseModel):
    id: UUID
    order: UUID
    label: str = ""


class Box(BaseModel):
    id: UUID
    parcels: list[Parcel]


@pytest.mark.parametrize("given", [{}, {"label": "fragile"}])
def test_the_collector_sleeps_once_batches_are_freed_as_fast_as_they_are_built(given):
    def box(n):
        return Box(id=UUID(int=n), parcels=[Parcel(id=UUID(int=n), order=UUID(int=1), **given)] * 2)

    def collections():
        return sum(generation["collections"] for generation in gc.get_stats())

    cc = ClaimCheck("memory://", batch_size=2000)
    counts = [collections() for _ in cc.open(cc.put(map(box, range(24_000))), Box).batches()]
    assert counts[-1] - counts[2] < 20


@pytest.mark.parametrize("extras", [[1], {"n": 1}])
@pytest.mark.parametrize("cause", ["a named tuple", "strict mode", "a strict adapter"])
def test_a_validator_that_changes_its_input_sees_it_fresh_on_each_try(store, extras, cause):
    Counted = Annotated[Any, BeforeValidator(lambda given: (len(given), given.clear())[0])]

    @dataclasses.dataclass
    class Size:
        width: int

    class Crate(BaseModel, strict=cause == "strict mode"):
        extras: Counted
        size: Size

    size = namedtuple("size", "width")(3) if cause == "a named tuple" else {"width": 3}
    item, item_type = {"extras": extras, "size": size}, Crate
    expected = Crate.model_construct(extras=1, size=Size(3))
    if cause == "a strict adapter":
        item, expected = (extras, "1.5"), (1, Decimal("1.5"))
        item_type = TypeAdapter(tuple[Counted, Decimal], config=ConfigDict(strict=True))
    cc = ClaimCheck(store)
    assert list(cc.open(cc.put([item] * 300), item_type)) == [expected] * 300


@pytest.mark.parametrize(
    "note",
    [(20, [True]), (20, [1, 0]), (21, [3]), (21, [0, None]), (21, [-1, 1]), (21, [2**64 - 1, 1])],
    ids=str,
)
def test_a_note_that_does_not_fit_its_column_is_damage(note):
    def decode(note):
        run = msgpack.packb([(1, [5, 6]), (10, [1, 1]), note])
        return list(decode_batch(msgpack.packb({"runs": [(2, 200, run)]}), 2, Limits(), typed=True))

    assert decode((21, [1, None])) == [[deque([5]), [6]]]
    with pytest.raises(PayloadCorrupt):
        decode(note)
