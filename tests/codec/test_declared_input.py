"""`put(..., item_type=...)` stores no masked, excluded or undeclared value that JSON would not."""

import dataclasses
import random
import sqlite3
from collections import deque, namedtuple
from collections.abc import Sequence
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

import attrs
import pytest
from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    SecretStr,
    TypeAdapter,
    create_model,
    field_serializer,
    model_serializer,
    model_validator,
)
from typing_extensions import TypedDict

from claimcheck import ClaimCheck, InvalidItem, KeyConflict, Payload

SECRET = "4111-hidden"
Cents = Annotated[int, AfterValidator(lambda amount: amount * 100)]
Tags = Annotated[list[str], BeforeValidator(lambda text: str.split(text, ","))]
Masked = Annotated[str, PlainSerializer(lambda _: "****")]
MaskedInJson = Annotated[str, PlainSerializer(lambda _: "****", when_used="json")]
Price = Annotated[Decimal, PlainSerializer(float, when_used="json")]


class Line(BaseModel):
    cents: Cents


class Card(BaseModel):
    card: Masked


class WithDefault(BaseModel):
    card: str = ""

    @field_serializer("card")
    def mask(self, card):
        return "****"


class WholeMasked(BaseModel):
    card: str

    @model_serializer
    def mask(self):
        return {"card": "****"}


class Renaming(Card):
    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"card": data.get("number", "")}


class BareCard(TypedDict):
    card: Masked


class BareExcluded(TypedDict):
    card: Annotated[str, Field(exclude=True)]


class Pair(NamedTuple):
    number: int
    card: Masked


class Account(BaseModel):
    password: str = Field("", exclude=True)


class Address(BaseModel):
    host: str
    password: Masked = ""

    @model_validator(mode="before")
    @classmethod
    def split(cls, data):
        password, _, host = data["host"].rpartition("@")
        return {"host": host, "password": password} if password else data


def model(**fields):
    return create_model("Item", **{name: (kind, ...) for name, kind in fields.items()})


def stored(cc, rows, item_type):
    """What a reader gets with the item type, and without one."""
    ticket = cc.put(rows, item_type=item_type)
    return list(cc.open(ticket, item_type)), list(cc.open(ticket))


HIDING = {
    "a serializer": (Card, {"card": SECRET}),
    "one for JSON only": (model(card=MaskedInJson), {"card": SECRET}),
    "one on a field with a default": (WithDefault, {"card": SECRET}),
    "one for the whole model": (WholeMasked, {"card": SECRET}),
    "one beside a validator": (model(card=Masked, cents=Cents), {"card": SECRET, "cents": 1}),
    "one behind a renamed key": (Renaming, {"number": SECRET}),
    "an excluded field": (model(card=Annotated[str, Field(exclude=True)]), {"card": SECRET}),
    "a TypedDict's serializer": (BareCard, {"card": SECRET}),
    "a TypedDict's excluded field": (BareExcluded, {"card": SECRET}),
    "a bare value": (Masked, SECRET),
    "a set": (set[MaskedInJson], [SECRET]),
    "a dict's keys": (dict[Masked, int], {SECRET: 1}),
    "a deque": (model(cards=deque[Card]), {"cards": deque([{"card": SECRET}])}),
    "a part of another field's input": (Address, {"host": f"{SECRET}@db"}),
    "a model that a validator builds": (
        model(account=Annotated[Any, AfterValidator(lambda data: Account.model_validate(data))]),
        {"account": {"password": SECRET}},
    ),
    "a list that a validator turns round": (
        Annotated[list[Account], AfterValidator(lambda accounts: accounts[::-1])],
        [{"password": SECRET}, {}],
    ),
    "a model in a list": (list[Card], [{"card": SECRET}]),
}


@pytest.fixture(params=[list, lambda rows: (row for row in rows)], ids=["list", "lazy"])
def source(request):
    return request.param


def assert_refused_and_both_remedies_work(cc, item_type, row, source):
    with pytest.raises(InvalidItem, match=r"item 0 .*would lose") as caught:
        cc.put(source([row]), item_type=item_type)
    assert SECRET not in str(caught.value)

    adapter, as_json = TypeAdapter(item_type), ClaimCheck("memory://", format="json")
    valid = adapter.validate_python(row)
    ticket = as_json.put(source([row]), item_type=item_type)
    assert list(as_json.open(ticket)) == [adapter.dump_python(valid, mode="json")]
    assert list(cc.open(cc.put(source([row])), item_type)) == [valid]


@pytest.mark.parametrize(("item_type", "row"), HIDING.values(), ids=HIDING)
def test_a_value_that_the_type_hides_is_refused_and_both_remedies_work(cc, item_type, row, source):
    assert_refused_and_both_remedies_work(cc, item_type, row, source)


def test_a_named_tuple_is_refused_exactly_if_pydantic_masks_it(cc, source):
    row = Pair(1, SECRET)
    # Pydantic 2.11 does not apply the serializers of a named tuple's fields.
    if TypeAdapter(Pair).dump_python(row, mode="json") == [1, SECRET]:
        assert stored(cc, source([row]), Pair) == ([row], [row])
    else:
        assert_refused_and_both_remedies_work(cc, Pair, row, source)


def test_the_refusal_names_the_item_and_the_field(cc):
    with pytest.raises(InvalidItem, match=r"item 2 has a value \(card\)"):
        cc.put([{"card": "****"}] * 2 + [{"card": SECRET}], item_type=Card)


def test_an_object_that_is_read_by_its_attributes_is_refused_too(cc):
    class Row(Card, from_attributes=True):
        pass

    with pytest.raises(InvalidItem):
        cc.put([SimpleNamespace(card=SECRET)], item_type=Row)


Day = Annotated[
    date,
    BeforeValidator(lambda text: datetime.strptime(text, "%d/%m/%Y").date()),
    PlainSerializer(date.isoformat),
]
SHOWING = {
    "a parser and a serializer on one field": (Day, "01/02/2027"),
    "a serializer that a validator undoes": (
        Annotated[Day, PlainSerializer(lambda day: day.strftime("%d/%m/%Y"))],
        "01/02/2027",
    ),
    "a number written as text": (Annotated[Cents, PlainSerializer(str)], 1),
    "bytes that have no JSON": (bytes, b"\xff"),
    "a secret": (SecretStr, "stored as it is"),
    "an excluded field that is not set": (Account, {}),
    "a zone that JSON has no name for": (
        datetime,
        datetime(2027, 1, 4, tzinfo=ZoneInfo("Asia/Tokyo")),
    ),
    "an alias path": (
        model(n=Annotated[Cents, Field(validation_alias=AliasPath("o", 0))]),
        {"o": [1]},
    ),
    "a sorted list": (
        Annotated[list[Price], AfterValidator(sorted)],
        [Decimal("2.50"), Decimal("1.50")],
    ),
}


@pytest.mark.parametrize(("kind", "value"), SHOWING.values(), ids=SHOWING)
def test_a_type_that_hides_nothing_comes_back_exactly(cc, kind, value):
    item_type = model(tags=Tags, price=Price, value=kind)
    row = {"tags": "a,b", "price": "1.50", "value": value}
    [typed], plain = stored(cc, [row | {"card": SECRET}], item_type)
    assert (typed, repr(typed), plain) == (item_type(**row), repr(item_type(**row)), [row])


def test_a_parser_beside_a_serializer_does_not_make_the_writer_halve_each_run(cc):
    calls = []

    def parse(text):
        calls.append(text)
        return str.split(text, ",")

    item_type = model(tags=Annotated[list[str], BeforeValidator(parse)], price=Price)

    def calls_per_item(count):
        calls.clear()
        cc.put([{"tags": "a,b", "price": "1.5"}] * count, item_type=item_type)
        return len(calls) / count

    assert calls_per_item(256) <= calls_per_item(2)


def test_a_bare_value_whose_serializer_loses_nothing_stays_exact(cc):
    assert list(map(str, stored(cc, ["1.50"], Price)[1])) == ["1.50"]


def _database_row():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("select 2 as cents, ? as card", [SECRET]).fetchone()


WIDE = {
    "dict": {"cents": 2, "card": SECRET},
    "named tuple": namedtuple("Wide", "cents card")(2, SECRET),
    "dataclass": dataclasses.make_dataclass("Wide", ["cents", "card"])(2, SECRET),
    "model": model(cents=int, card=str)(cents=2, card=SECRET),
    "database row": _database_row(),
}


@pytest.mark.parametrize("columns", [True, False])
@pytest.mark.parametrize("row", WIDE.values(), ids=WIDE)
def test_an_undeclared_field_is_not_stored(row, columns):
    cc = ClaimCheck("memory://", columns=columns)
    assert stored(cc, [row], Line) == ([Line(cents=2)], [{"cents": 2}])
    assert stored(cc, [{"line": row}], model(line=Line))[1] == [{"line": {"cents": 2}}]


def test_an_attrs_class_drops_an_undeclared_field_too(cc):
    @attrs.define
    class Part:
        cents: int = attrs.field(converter=lambda amount: amount * 100)

    assert stored(cc, [WIDE["dict"]], Part) == ([Part(2)], [{"cents": 2}])


def test_extra_fields_that_the_class_allows_are_kept(cc):
    class Open(Line, extra="allow"):
        pass

    row = {"cents": 2, "colour": "red"}
    assert stored(cc, [row], Open) == ([Open(**row)], [row])


class Flattening(BaseModel):
    name: str

    @model_validator(mode="before")
    @classmethod
    def flatten(cls, data):
        return {"name": data.get("person") or data["company"]}


def test_the_keys_that_a_validator_reads_are_kept_and_no_others(cc):
    needed = [{"person": "a"}, {"company": "b"}] * 1500
    typed, plain = stored(cc, [row | {"card": SECRET} for row in needed], Flattening)
    assert (plain, [item.name for item in typed]) == (needed, ["a", "b"] * 1500)


def test_the_key_of_an_alias_path_is_kept(cc):
    item_type = model(cents=Annotated[Cents, Field(validation_alias=AliasPath("price", 0))])
    [typed], plain = stored(cc, [{"price": [2], "card": SECRET}], item_type)
    assert (typed.cents, plain) == (200, [{"price": [2]}])


def test_a_needed_key_is_kept_only_where_it_is_needed(cc):
    item_type = model(buyer=Flattening, line=Line)
    row = {"buyer": {"person": "a"}, "line": {"cents": 1, "person": SECRET}}
    assert stored(cc, [row], item_type)[1] == [{"buyer": {"person": "a"}, "line": {"cents": 1}}]


def test_a_validator_may_need_a_new_key_in_each_item(cc):
    class Collecting(BaseModel):
        others: dict[str, Any]

        @model_validator(mode="before")
        @classmethod
        def collect(cls, data):
            return {"others": data}

    rows = [{f"k{number}": number} for number in range(2500)]
    assert [item.others for item in stored(cc, rows, Collecting)[0]] == rows


def test_the_search_for_those_keys_has_a_limit(cc):
    row = {"person": "a"} | {f"k{number}": 0 for number in range(1000)}
    with pytest.raises(InvalidItem, match="too many keys"):
        cc.put([row], item_type=Flattening)


def test_a_model_inside_the_input_keeps_its_unset_fields(cc):
    class Town(BaseModel):
        city: str = ""

    row = {"cents": 2, "address": Town(), "card": SECRET}
    [typed], plain = stored(cc, [row], model(cents=Cents, address=Town))
    assert typed.address.model_fields_set == set() and SECRET not in repr(plain)


def test_a_streamed_field_holds_no_undeclared_value(cc):
    lines = cc.open(cc.put([WIDE["dict"]], item_type=Line), Line)
    order = model(lines=Payload[Line])
    ticket = cc.loads(cc.dumps(order(lines=lines)), order).lines.ticket
    assert list(cc.open(ticket)) == [{"cents": 2}]


def test_a_key_still_compares_the_whole_input(cc):
    cc.put([WIDE["dict"]], item_type=Line, idempotency_key="order")
    with pytest.raises(KeyConflict):
        cc.put([{"cents": 2}], item_type=Line, idempotency_key="order")


def generated(rng, depth, may_hide):
    """A type, and some input for it in which every value that JSON would not show is the secret."""
    if depth == 0:
        leaves = [(int, "1"), (Cents, 0), (Cents, 3), (Tags, "a,b"), (Price, "2.5"), (str, "x")]
        hidden = [(Masked, SECRET), (MaskedInJson, SECRET)] if may_hide else []
        return rng.choice(leaves + hidden)
    kind, value = generated(rng, depth - 1, may_hide)
    shape = rng.choice(["record"] * 6 + ["list", "sequence", "tuple", "dict", "optional"])
    if shape != "record":
        return {
            "list": (list[kind], [value, value]),
            "sequence": (Sequence[kind], [value]),
            "tuple": (tuple[int, kind], (1, value)),
            "dict": (dict[int, kind], {1: value}),
            "optional": (kind | None, value),
        }[shape]
    other, other_value = generated(rng, rng.randrange(depth), may_hide)
    key = rng.choice(["second", "Second"])
    fields = {"first": kind, "second": Annotated[other, Field(validation_alias=key)]}
    row = {"first": value, key: other_value, "undeclared": SECRET}
    if may_hide and rng.random() < 0.1:
        fields["excluded"], row["excluded"] = Annotated[str, Field(exclude=True)], SECRET
    record = rng.choice(
        [
            lambda: model(**fields),
            lambda: TypedDict("Item", fields),
            lambda: dataclasses.make_dataclass("Item", fields.items()),
        ]
    )
    return record(), row


@pytest.mark.parametrize("may_hide", [False, True])
def test_generated_types_come_back_as_validated_and_store_no_secret(cc, may_hide):
    for seed in range(200):
        rng = random.Random(seed)
        item_type, row = generated(rng, rng.randint(1, 3), may_hide)
        adapter = TypeAdapter(item_type)
        valid = adapter.validate_python(row)
        assert SECRET.encode() not in adapter.dump_json(valid), seed
        if SECRET in repr(valid):
            with pytest.raises(InvalidItem):
                cc.put([row], item_type=item_type)
        else:
            typed, plain = stored(cc, [row], item_type)
            assert typed == [valid] and SECRET not in repr(plain), seed
