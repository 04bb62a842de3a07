"""Models as applications write them, from every kind of source."""

import dataclasses
import enum
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, ClassVar, NamedTuple

import attrs
import msgspec
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    SecretStr,
)
from typing_extensions import TypedDict

from claimcheck import ClaimCheck, InvalidItem, Limits, TooLarge
from claimcheck._codec.encoder import Encoder
from claimcheck._codec.settings import CodecSettings

CLIENT = object()


@pytest.fixture(params=[list, lambda items: (item for item in items)], ids=["list", "generator"])
def source(request):
    return request.param


class Patch(BaseModel):
    price: int = 0
    note: str = ""


class Size(enum.Enum):
    SMALL = "s"


def test_an_abstract_container_in_the_item_type(cc):
    class Order(BaseModel):
        lines: Sequence[int]

    assert list(cc.open(cc.put([{"lines": [1]}], item_type=Order), Order)) == [Order(lines=[1])]


@pytest.mark.parametrize("value", [HttpUrl("https://example.com/"), Fraction(1, 3), SecretStr("a")])
def test_an_item_type_takes_the_values_of_its_own_fields(cc, source, value):
    for item_type, item in (type(value), value), (dict[str, type(value)], {"a": value}):
        ticket = cc.put(source([item] * 3), item_type=item_type)
        assert list(cc.open(ticket, item_type)) == [item] * 3


class Pair(TypedDict):
    a: int
    b: int


class Cents(BaseModel):
    amount: Annotated[int, AfterValidator(lambda amount: amount * 100)]


@pytest.mark.parametrize(
    ("item_type", "item", "neighbour", "stored"),
    [
        (Annotated[Decimal, AfterValidator(lambda d: round(d, 2))], Decimal(1), 2, Decimal("1.00")),
        (Annotated[float, AfterValidator(abs)], -0.0, -1, 0.0),
        (Pair, {"b": 1, "a": 2}, {"a": "1", "b": 2}, {"a": 2, "b": 1}),
        (Cents, {"amount": "0", "token": "hush"}, {"amount": 1}, {"amount": 0}),
    ],
)
def test_what_is_stored_does_not_depend_on_neighbours(cc, item_type, item, neighbour, stored):
    for items in [item], [item, neighbour]:
        assert repr(next(iter(cc.open(cc.put(items, item_type=item_type))))) == repr(stored)


class Patches(BaseModel):
    one: RootModel[Patch]
    by_size: dict[Size, Patch]
    some: list[Patch | None]
    data: dict[str, Any]


def patches(n):
    patch = Patch(price=n) if n % 3 else Patch(note="a")
    some = [patch, None, Patch()][: n % 4]
    return Patches(one=patch, by_size={Size.SMALL: patch}, some=some, data={str(n): [n]})


@pytest.mark.parametrize("make", [patches, lambda n: patches(n).one, lambda n: patches(n).one.root])
@pytest.mark.parametrize("skip", [0, 70])
def test_unset_fields_stay_unset_all_through_a_long_run(store, make, skip):
    cc, items = ClaimCheck(store), list(map(make, range(300)))
    back = next(cc.open(cc.put(items), type(items[0])).batches(300, start=skip))
    assert back == items[skip:]
    assert [item.model_dump(exclude_unset=True) for item in back] == [
        item.model_dump(exclude_unset=True) for item in items[skip:]
    ]


def test_named_tuples_keep_their_names_all_through_a_long_run(store):
    class Row(NamedTuple):
        note: str
        price: int

    cc = ClaimCheck(store)
    back = cc.open(cc.put([Row("a", n) for n in range(300)]), Patch)
    assert list(back) == [Patch(price=n, note="a") for n in range(300)]


def test_a_shared_object_in_a_private_attribute(cc, source):
    class Service(BaseModel):
        name: str
        _client: Any = PrivateAttr(default_factory=lambda: CLIENT)

    assert list(cc.open(cc.put(source([Service(name="a")])))) == [{"name": "a"}]


def test_a_derived_field_is_left_to_the_reader(cc):
    @dataclasses.dataclass
    class Line:
        net: int
        gross: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.gross = self.net * 2

    ticket = cc.put([Line(1)])
    assert list(cc.open(ticket)) == [{"net": 1}]
    assert list(cc.open(ticket, Line)) == [Line(1)]


def test_an_excluded_field_of_an_orm_model_is_never_stored(cc, source):
    class Public(BaseModel, from_attributes=True):
        name: str

    class User(Public):
        _sa_class_manager: ClassVar = {}  # as on an SQLModel table
        password: str = Field(exclude=True)

    users = [User(name="a", password="hush")]
    with pytest.raises(InvalidItem, match="from_attributes"):
        cc.put(source(users))

    class Shown(BaseModel, from_attributes=True):
        name: str

    assert list(cc.open(cc.put(source(users), item_type=Shown))) == [{"name": "a"}]


def test_the_remedy_for_a_secret_does_not_store_its_mask(cc):
    with pytest.raises(InvalidItem, match=r"SecretStr: lambda value: value\.get_secret_value\(\)"):
        cc.put([SecretStr("a")])


@attrs.define
class Checked:
    number: Any = attrs.field(validator=attrs.validators.instance_of(int))
    note: str = None


class Renamed(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    line_number: int = 0
    note: str = None


@pytest.mark.parametrize("item", [Checked(1), Renamed(1)])
def test_none_as_a_default_of_attrs_and_structs(cc, item):
    assert list(cc.open(cc.put([item]), type(item))) == [item]


def test_a_struct_is_read_by_its_renamed_fields(cc):
    assert list(cc.open(cc.put([{"lineNumber": 3}]), Renamed)) == [Renamed(3)]


@pytest.mark.parametrize("item_type", [Checked, Renamed])
def test_what_attrs_and_structs_reject_is_an_invalid_item(cc, item_type):
    with pytest.raises(InvalidItem, match="item 0 is no valid") as caught:
        list(cc.open(cc.put([{"number": "hush"}]), item_type))
    assert "hush" not in str(caught.value)


def test_an_item_is_set_aside_as_it_was_sent(cc):
    item_type = Annotated[Patch, BeforeValidator(lambda data: {"price": data["old"].pop()})]
    items, aside = [{"old": ["x"]}, {"old": [1]}], []
    payload = cc.open(cc.put(items), item_type, on_invalid=lambda item, _: aside.append(item))
    assert list(payload) == [Patch(price=1)]
    assert aside == items[:1]


def test_data_mixed_with_objects_is_validated_a_run_at_a_time(store, source):
    class Link(BaseModel):
        url: HttpUrl

    cc, url = ClaimCheck(store), "https://example.com/"
    items = [{"url": url}, {"url": HttpUrl(url)}] * 100
    assert list(cc.open(cc.put(source(items), item_type=Link))) == [{"url": url}] * 200
    encoder = Encoder(CodecSettings(Limits(), {}, True), Link)
    encoder.take(iter(source(items)), 1000)
    assert [run.size for run in encoder.runs] == [200]


def test_a_zone_that_needs_a_datetime(cc):
    class Seasonal(tzinfo):
        def utcoffset(self, moment):
            return timedelta(hours=moment.month % 2)

    moment = datetime(2027, 1, 3, tzinfo=Seasonal())
    (back,) = cc.open(cc.put([moment]))
    assert (back, back.tzinfo) == (moment, timezone(timedelta(hours=1)))
    with pytest.raises(InvalidItem, match="gives it no offset"):
        cc.put([moment.timetz()])


def test_a_dataclass_with_a_built_in_base(cc, source):
    @dataclasses.dataclass
    class Failure(Exception):
        code: int

    assert list(cc.open(cc.put(source([Failure(1)])))) == [{"code": 1}]


def test_a_range_longer_than_memory(cc, source):
    with pytest.raises(TooLarge):
        cc.put(source([range(10**15)]))


def test_records_that_hold_one_another_are_too_deep(store, source):
    parent = dataclasses.make_dataclass("Node", [("children", list)])([])
    parent.children += parent, parent
    with pytest.raises(TooLarge, match="max_depth"):
        ClaimCheck(store, limits=Limits(max_values=10_000)).put(source([parent]))
