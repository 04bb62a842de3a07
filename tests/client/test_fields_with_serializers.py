"""A `Payload` of bare values that have validators or serializers delivers what a `list` does."""

import asyncio
from datetime import date, datetime
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    Base64Bytes,
    Base64Str,
    BaseModel,
    Field,
    PlainSerializer,
    create_model,
    model_validator,
)
from typing_extensions import NotRequired, TypedDict

from claimcheck import ClaimCheck, InvalidItem, Payload
from tests.codec.generated_models import Cents, DayFirst, Masked, Words

PARIS = datetime(2027, 1, 3, tzinfo=ZoneInfo("Europe/Paris"))


class Price(TypedDict):
    amount: Cents


class Login(TypedDict):
    name: str
    password: NotRequired[Annotated[str, Field(exclude=True)]]


class Pair(NamedTuple):
    amount: Cents
    count: int


class Event(TypedDict):
    number: Annotated[int, PlainSerializer(str, when_used="json")]
    day: date | str


class Account(BaseModel):
    name: str
    password: str = ""


Public = Annotated[Account, PlainSerializer(lambda account: {"name": account.name})]
CASES = {
    "a union beside a serializer for JSON": (Event, {"number": 1, "day": date(2027, 1, 3)}),
    "a serializer around a model": (Public, {"name": "a", "password": "hidden"}),
    "base64 bytes": (Base64Bytes, b"YWJjZA=="),
    "base64 text": (Base64Str, "YWJjZA=="),
    "cents": (Cents, 1.5),
    "optional cents": (Cents | None, 1.5),
    "words": (Words, "a b"),
    "a date": (DayFirst, "03/01/2027"),
    "masked": (Masked, "4111"),
    "doubled": (Annotated[int, AfterValidator(lambda n: n * 2)], 1),
    "a TypedDict": (Price, {"amount": 1.5}),
    "an excluded key": (Login, {"name": "a", "password": "hidden"}),
    "a named tuple": (Pair, (1.5, 1)),
    "nested": (dict[str, list[Cents]], {"a": [1.5]}),
}


@pytest.fixture(params=["exact", "json"])
def cc(request):
    with ClaimCheck("memory://", format=request.param) as cc:
        yield cc


def holding(annotation):
    return create_model("Message", items=(annotation, ...))


async def streamed(items):
    for item in items:
        yield item


def through_json(message):
    return type(message).model_validate_json(message.model_dump_json())


@pytest.mark.parametrize(
    ("source", "awaits"), [(list, False), (iter, False), (list, True), (streamed, True)]
)
@pytest.mark.parametrize("case", CASES)
def test_sending(cc, case, source, awaits):
    item_type, raw = CASES[case]
    lazy, as_list = holding(Payload[item_type]), holding(list[item_type])(items=[raw])
    message = lazy(items=source([raw]))
    text = asyncio.run(cc.adumps(message, idempotency_key="k")) if awaits else cc.dumps(message)
    # To deliver what the sender's model holds is more exact than JSON, which validates again.
    assert list(cc.loads(text, lazy).items) in (through_json(as_list).items, as_list.items)
    stored = repr(list(cc.open(cc.loads(text)["items"])))
    assert "4111" not in stored and "hidden" not in stored


@pytest.mark.parametrize("awaits", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_relay_that_has_to_copy_the_items(cc, case, awaits):
    item_type, raw = CASES[case]
    lazy, expected = (
        holding(Payload[item_type]),
        through_json(holding(list[item_type])(items=[raw])),
    )
    message = lazy(items=cc.open(ClaimCheck(cc.store).put([raw])))
    text = asyncio.run(cc.adumps(message)) if awaits else cc.dumps(message)
    assert list(cc.loads(text, lazy).items) == expected.items


def test_a_serializer_that_fails_names_the_item(cc):
    lazy = holding(Payload[Annotated[int, PlainSerializer(lambda n: 1 // n)]])
    with pytest.raises(InvalidItem, match="item 1 cannot be serialized"):
        cc.dumps(lazy(items=[1, 0]))


def test_models_with_validators_and_serializers_of_their_own_stay_exact():
    class Stamp(BaseModel):
        at: Annotated[datetime, PlainSerializer(lambda at: at)]
        note: str = ""

        @model_validator(mode="after")
        def check(self):
            return self

    cc, lazy = ClaimCheck("memory://"), holding(Payload[Stamp | None])
    [back] = cc.loads(cc.dumps(lazy(items=[Stamp(at=PARIS)])), lazy).items
    assert (back.at.tzinfo, back.model_fields_set) == (PARIS.tzinfo, {"at"})


def test_an_async_source_does_not_store_what_a_model_excludes():
    class User(BaseModel):
        name: str
        password: str = Field("", exclude=True)

    lazy = holding(Payload[User])
    message = lazy(items=streamed([{"name": "a", "password": "hidden"}]))
    with pytest.raises(InvalidItem, match="password"):  # A list is refused in the same way.
        asyncio.run(ClaimCheck("memory://").adumps(message))


def test_an_invalid_item_of_an_async_source_is_named(cc):
    message = holding(Payload[Masked])(items=streamed(["1", 2]))
    with pytest.raises(InvalidItem, match="item 1 is no valid"):
        asyncio.run(cc.adumps(message))


@pytest.mark.parametrize("item_type", [Annotated[Account, AfterValidator(lambda a: a)], Public])
def test_an_assigned_list_of_another_type_is_refused(cc, item_type):
    message = holding(Payload[item_type])(items=[])
    message.items = [{"name": 1, "token": "hidden"}]
    with pytest.raises(InvalidItem, match="item 0"):
        cc.dumps(message)
