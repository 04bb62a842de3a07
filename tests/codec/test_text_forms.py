"""Another class gets a value's JSON text in the places where it wants text, and in no others."""

from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    Base64UrlBytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    RootModel,
    Secret,
    SecretBytes,
    computed_field,
    create_model,
)
from pydantic.dataclasses import dataclass as pydantic_dataclass

from claimcheck import ClaimCheck, InvalidItem, Payload
from claimcheck._codec.records.places import Place

PARIS = datetime(2027, 1, 3, tzinfo=ZoneInfo("Europe/Paris"))
LONG = Decimal("0.1234567890123456789")
# Text, text that is also base64 and hex, bytes on which the two base64 alphabets differ, nothing.
BYTES = [b"hello", b"abcd", b"\xfb\xff\xfe", b""]
SETTINGS = [
    {"ser_json_bytes": "base64"},
    {"ser_json_bytes": "base64", "val_json_bytes": "base64"},
    {"ser_json_bytes": "hex", "val_json_bytes": "hex", "strict": True},
]


def model(config=(), **types):
    fields = {name: (annotation, ...) for name, annotation in types.items()}
    return create_model("Model", __config__=ConfigDict(config), **fields)


def unchanged(annotation):
    return Annotated[annotation, BeforeValidator(lambda value: value)]


class Named(NamedTuple):
    data: str


def read(cc, items, item_type=None):
    return list(cc.open(cc.put(items), item_type))


def through_json(items, cls):
    return [cls.model_validate_json(item.model_dump_json()) for item in items]


@pytest.mark.parametrize("config", SETTINGS, ids=str)
@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("sent", "wanted", "holding"),
    [
        (bytes, str, lambda data: data),
        (bytes, int | str, lambda data: data),
        (bytes, unchanged(str), lambda data: data),
        (tuple[bytes], Named, lambda data: (data,)),
        (dict[str, bytes], OrderedDict[str, str], lambda data: {"key": data}),
        (bytes | None, str | None, lambda data: data or None),
        (list[bytes], list[str], lambda data: [data, b"x"]),
        (set[bytes], set[str], lambda data: {data, b"x"}),
        (dict[str, bytes], dict[str, str], lambda data: {data.hex(): data}),
        (dict[bytes, int], dict[str, int], lambda data: {data: 1}),
        (dict[str, Any], dict[str, str], lambda data: {"key": data}),
    ],
)
def test_encoded_bytes_reach_a_text_field_as_from_json(cc, config, copies, sent, wanted, holding):
    producer, consumer = model(config, data=sent), model(data=wanted)
    items = [producer(data=holding(data)) for data in BYTES] * copies
    assert read(cc, items, consumer) == through_json(items, consumer)
    assert read(cc, items, producer) == items
    assert read(cc, items) == [item.model_dump() for item in items]


def test_a_field_that_decodes_base64_does_not_decode_the_bytes_themselves(cc):
    items = [model(SETTINGS[0], data=bytes)(data=data) for data in BYTES]
    assert [item.data for item in read(cc, items, model(data=Base64UrlBytes))] == BYTES


@pytest.mark.parametrize("config", SETTINGS[1:], ids=str)
def test_bytes_survive_when_another_field_is_read_as_json(cc, config):
    producer, consumer = model(config, data=bytes, id=UUID), model(config, data=bytes, id=str)
    items = [producer(data=data, id=UUID(int=1)) for data in BYTES]
    assert [item.data for item in read(cc, items, consumer)] == BYTES


def test_in_json_mode_any_gets_the_text_and_a_dropped_field_does_no_harm(cc):
    producer = model(SETTINGS[0], id=UUID, data=bytes, dropped=bytes)
    items, consumer = (
        [producer(id=UUID(int=1), data=b"a", dropped=b"\xff")],
        model(id=str, data=Any),
    )
    assert read(cc, items, consumer) == through_json(items, consumer)


def test_the_other_values_of_the_item_stay_exact(cc):
    producer = model(SETTINGS[0], name=bytes, body=bytes, at=datetime)
    consumer = model(name=str, body=bytes, at=datetime)
    [item] = read(cc, [producer(name=b"a", body=b"b", at=PARIS)], consumer)
    assert (item.name, item.body, item.at.tzinfo) == ("YQ==", b"b", PARIS.tzinfo)


@pytest.mark.parametrize("text_in", [None, "own", "optional", "parts"])
def test_items_are_searched_only_if_some_bytes_go_to_another_type(cc, monkeypatch, text_in):
    def cls(text_in):
        own, optional, part = (str if n == text_in else bytes for n in ("own", "optional", "parts"))
        parts = list[model(SETTINGS[1], data=part)]
        return model(
            SETTINGS[1], name=unchanged(str), own=own, optional=optional | None, parts=parts
        )

    searches, changed = [], Place.changed
    monkeypatch.setattr(Place, "changed", lambda *given: searches.append(1) or changed(*given))
    producer, consumer = cls(None), cls(text_in)
    items = [producer(name="a", own=b, optional=b or None, parts=[{"data": b}]) for b in BYTES] * 50
    assert read(cc, items, consumer) == through_json(items, consumer)
    assert bool(searches) == bool(text_in)


@pytest.mark.parametrize("declared", [False, True])
def test_each_class_in_an_item_has_its_own_encoding(cc, declared):
    @dataclass
    class Inherits:
        data: bytes

    @pydantic_dataclass(config=ConfigDict(ser_json_bytes="hex"))
    class Hex:
        data: bytes

    class Root(RootModel[bytes]):
        model_config = ConfigDict(ser_json_bytes="hex")

    plain, text = model(data=bytes), model(data=str)
    producer = model(SETTINGS[0], own=bytes, a=plain, b=Inherits, c=Hex, d=Root)
    consumer = model(own=str, a=text, b=text, c=text, d=str)
    items = [producer(own=b"1", a=plain(data=b"2"), b=Inherits(b"3"), c=Hex(b"4"), d=Root(b"5"))]
    ticket = cc.put(items, item_type=producer if declared else None)
    assert list(cc.open(ticket, consumer)) == through_json(items, consumer)
    assert list(cc.open(ticket, producer)) == items


def test_equal_bytes_may_have_different_encodings_in_one_item(cc):
    as_hex, plain, text = model(SETTINGS[2], data=bytes), model(data=bytes), model(data=str)
    producer = model(SETTINGS[0], a=list[as_hex], own=bytes, b=plain)
    consumer = model(a=list[text], own=str, b=text)
    items = [producer(a=[as_hex(data=b"1")] * 2, own=b"1", b=plain(data=b"1"))] * 20
    assert read(cc, items, consumer) == through_json(items, consumer)


def test_bytes_stay_exact_when_a_field_with_equal_bytes_is_dropped(cc):
    item = model(SETTINGS[0], image=bytes, preview=bytes)(image=b"abc", preview=b"abc")
    assert read(cc, [item], model(image=bytes))[0].image == b"abc"


def test_a_record_inside_a_dict_leaves_the_dicts_own_bytes_as_they_are(cc):
    item = {"own": b"a", "part": model(SETTINGS[0], data=bytes)(data=b"b")}
    [back] = read(cc, [item], model(own=str, part=model(data=str)))
    assert back.model_dump() == {"own": "a", "part": {"data": "Yg=="}}


def test_a_computed_field_is_encoded_too(cc):
    class Signed(BaseModel, ser_json_bytes="hex"):
        @computed_field
        def digest(self) -> bytes:
            return b"abc"

    assert read(cc, [Signed()], model(digest=str))[0].digest == "616263"
    assert read(cc, [Signed()], Signed) == [Signed()]


def test_a_class_that_holds_its_bytes_in_another_form_still_reads_them(cc):
    as_bytes = Annotated[str, PlainSerializer(str.encode)]
    held = Annotated[str, AfterValidator(str.encode)]
    for annotation, value in (
        (as_bytes, "abcd"),
        (held, "abcd"),
        (SecretBytes, b"abcd"),
        (Base64UrlBytes, b"YWJj"),
    ):
        cls = model(SETTINGS[0], data=annotation, other=bytes)
        items = [cls(data=value, other=b"x")] * 20
        assert read(cc, items, cls) == items
        assert read(cc, [{"a": items}], dict[str, list[cls]]) == [{"a": items}]


@pytest.mark.parametrize("field", [bytes, str])
def test_raw_input_is_read_as_the_declared_type_validated_it(cc, field):
    cls = model({"from_attributes": True}, data=Annotated[field, AfterValidator(lambda d: d * 2)])
    raw = msgspec.defstruct("Raw", [("data", bytes)])(b"abcd")
    assert list(cc.open(cc.put([raw], item_type=cls), cls)) == [cls.model_validate(raw)]


def test_a_field_that_wraps_bytes_gets_the_bytes(cc):
    [item] = read(cc, [model(SETTINGS[0], data=bytes)(data=b"abcd")], model(data=SecretBytes))
    assert item.data.get_secret_value() == b"abcd"


def test_a_text_field_that_refuses_the_json_does_not_get_other_text(cc):
    consumer = model(data=Annotated[str, Field(max_length=5)])
    with pytest.raises(InvalidItem, match="string_too_long"):
        read(cc, [model(SETTINGS[0], data=bytes)(data=b"abcd")], consumer)


def test_the_member_of_a_union_and_its_aliases_decide(cc):
    def event(tag, data, config=()):
        return model(config, kind=Literal[tag], data=data)

    items = [event(tag, bytes, SETTINGS[0])(kind=tag, data=b"abcd") for tag in "ab"]
    renamed = Annotated[str, Field(validation_alias=AliasChoices("other", "data"))]
    consumer = event("a", bytes) | model(kind=Literal["b"], text=renamed)
    one, other = read(cc, items, consumer)
    assert (one.data, other.text) == (b"abcd", "YWJjZA==")


@pytest.mark.parametrize("options", [{}, {"tag": True, "array_like": True}, {"rename": "upper"}])
def test_everything_inside_a_struct_is_base64(cc, options):
    @pydantic_dataclass(config=ConfigDict(ser_json_bytes="hex"))
    class Inner:
        data: bytes

    producer = msgspec.defstruct("Row", [("own", bytes), ("inner", Inner)], **options)
    consumer = msgspec.defstruct("Row", [("own", str), ("inner", dict[str, str])], **options)
    items = [producer(b"own", Inner(b"abcd"))]
    expected = msgspec.json.decode(msgspec.json.encode(items), type=list[consumer])
    assert read(cc, items, consumer) == expected
    assert read(cc, [{"a": items, "b": b"b"}], dict[str, list[consumer] | str]) == [
        {"a": expected, "b": "b"}
    ]


def test_a_class_reads_its_own_bytes_beside_a_member_that_takes_text(cc):
    for member in Literal[b"abcd"], unchanged(bytes), Annotated[bytes, PlainValidator(bytes)]:
        cls = model(SETTINGS[0], data=member | str)
        assert read(cc, [cls(data=b"abcd")], cls)[0].data == b"abcd"


def test_an_item_that_fails_both_ways_is_set_aside_as_it_was_sent(cc):
    producer, consumer = model(SETTINGS[0], data=bytes, n=Any), model(data=str, n=int)
    ticket = cc.put([producer(data=b"\xff", n=n) for n in (1, "two", 3)])
    aside = []
    payload = cc.open(ticket, consumer, on_invalid=lambda item, e: aside.append((e.index, item)))
    assert [(item.data, item.n) for item in payload] == [("_w==", 1), ("_w==", 3)]
    assert aside == [(1, {"data": b"\xff", "n": "two"})]
    with pytest.raises(InvalidItem, match="item 1"):
        list(cc.open(ticket, consumer))


@pytest.mark.parametrize("copies", [1, 100])
def test_the_bytes_of_a_struct_reach_a_text_field_as_from_json(cc, copies):
    producer = msgspec.defstruct("Row", [("data", bytes)])
    consumer = msgspec.defstruct("Row", [("data", str)])
    items = list(map(producer, BYTES)) * copies
    expected = msgspec.json.decode(msgspec.json.encode(items), type=list[consumer])
    assert read(cc, items, consumer) == expected
    assert [row.data for row in read(cc, items, model(data=str))] == [row.data for row in expected]
    assert read(cc, items, producer) == items


def test_a_bytes_field_gets_the_bytes_although_a_text_field_has_failed_on_its_own(cc):
    producer = msgspec.defstruct("Row", [("id", bytes), ("body", bytes)])
    consumer = msgspec.defstruct("Row", [("id", str), ("body", bytes)])
    items = [producer(b"\xff", data) for data in BYTES]
    assert read(cc, items, consumer) == [consumer("/w==", data) for data in BYTES]


def test_a_payload_field_has_the_encoding_of_its_model(cc):
    sent = model(SETTINGS[0], files=Payload[bytes])(files=BYTES)
    as_list = model(SETTINGS[0], files=list[bytes])(files=BYTES)
    [expected] = through_json([as_list], model(files=list[str]))
    assert list(cc.loads(cc.dumps(sent), model(files=Payload[str])).files) == expected.files
    assert list(cc.loads(cc.dumps(sent), type(sent)).files) == BYTES


def test_a_list_without_encoded_bytes_stays_readable_for_older_releases(cc):
    cls = model(SETTINGS[0], data=bytes | None, at=datetime)
    assert cc.put([cls(data=None, at=PARIS)]).codec == "columns+zstd"
    assert cc.put([model(data=bytes, at=datetime)(data=b"a", at=PARIS)]).codec == "columns+zstd"
    assert cc.put([cls(data=b"a", at=PARIS)]).codec == "records+zstd"


Either, AsFloat, AsText = model(value=float | str), model(value=float), model(value=str)


@pytest.mark.parametrize("columns", [True, False], ids=["columns", "rows"])
@pytest.mark.parametrize("value", [LONG, Decimal("1E+400"), Decimal("-9007199254740993"), LONG**9])
@pytest.mark.parametrize(
    "union",
    [
        Either | model(other=int),
        AsFloat | AsText,
        model(value=unchanged(float | str)),
        dict[str, float] | dict[str, str],
    ],
)
def test_no_union_rounds_a_decimal_that_json_gives_as_text(store, columns, value, union):
    part = model(value=Decimal)
    producer = model(part=part, price=Decimal, at=datetime)
    consumer = model(part=union, price=Decimal, at=datetime)
    items = [producer(part=part(value=value), price=LONG + 1, at=PARIS)] * 100
    back = read(ClaimCheck(store, columns=columns), items, consumer)
    assert back == through_json(items, consumer)
    assert back[-1].at.tzinfo == PARIS.tzinfo


@pytest.mark.parametrize("columns", [True, False], ids=["columns", "rows"])
def test_one_decimal_may_be_kept_in_one_field_and_rounded_in_another(store, columns):
    consumer = model(exact=Decimal, either=float | str)
    [item] = read(ClaimCheck(store, columns=columns), [{"exact": LONG, "either": LONG}], consumer)
    assert (item.exact, item.either) == (LONG, str(LONG))


def test_a_decimal_under_any_stays_one_beside_such_a_union(cc):
    cls = model(anything=Any, either=float | str)
    items = [cls(anything=LONG, either=str(LONG))]
    assert read(cc, items, cls) == items


def test_an_equal_decimal_in_another_place_changes_nothing(cc):
    class Total(BaseModel):
        amount: float | Decimal
        meta: dict[str, Any]
        secret: Secret[Decimal]
        label: float | str = ""

        @computed_field
        def total(self) -> Decimal:
            return self.meta["net"]

    items = [Total(amount=LONG, meta={"net": LONG}, secret=LONG)]
    assert read(cc, items, Total) == items
    assert read(cc, items, model(amount=float | Decimal, label=float | str))[0].amount == LONG


def test_a_decimal_behind_a_validator_keeps_its_member_of_a_union(cc):
    price = model(value=unchanged(Decimal))
    cls = model(part=price | AsFloat | AsText)
    assert read(cc, items := [cls(part=price(value=LONG))], cls) == items


def test_a_union_inside_an_attrs_class_does_not_round(cc):
    cls = attrs.make_class("Row", {"value": attrs.field(type=float | str)})
    assert read(cc, [{"value": LONG}], cls) == [cls(str(LONG))]
