"""Sending and reading leave no reference cycle that holds the items.

A cycle through a caught error holds our frames, and so a whole batch. Python 3.14 collects old
cycles so late that memory then grows with the length of the list.
"""

import gc
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, PlainSerializer, create_model

from claimcheck import ClaimCheck, InvalidItem, Payload


def model(annotation, default=...):
    return create_model("Model", value=(annotation, default))


def refuse(value):
    raise ValueError("refused")


@dataclass
class Row:
    value: int


Plain, Zoned, Text = model(int), model(ZoneInfo), model(str)
Doubled = model(Annotated[int, AfterValidator(lambda n: n * 2)])
Cents = model(
    Annotated[int, BeforeValidator(lambda n: n * 100), PlainSerializer(lambda n: n // 100)]
)
Picky = model(Annotated[str, AfterValidator(refuse)], "default")
Sliced = model(Annotated[str, BeforeValidator(lambda text: text[:4])])
HOLDERS = {"frame", "generator", "Model", "Row", "Column", "StoredRun", "EncodedRun"}
CASES = {
    "plain data": ({"value": 1}, None, None),
    "a model": (Plain(value=1), None, Plain),
    "a dataclass": (Row(1), Row, Row),
    "a declared type": ({"value": 1}, Plain, Plain),
    "a serializer": (Cents(value=1), None, Cents),
    "a model that is stored as JSON": (Zoned(value="Asia/Tokyo"), None, Zoned),
    "a default that a validator refuses": (Picky(), None, Picky),
    "data that is stored as it was given": ({"value": 1}, Doubled, Doubled),
    "an item that is read as JSON": ({"value": UUID(int=1)}, None, Text),
    "a validator that needs JSON": ({"value": UUID(int=1)}, None, Sliced),
    "a value that is read as text": ({"value": Decimal(1) / 3}, None, model(float | str)),
    "an invalid item": ({"value": "one"}, None, Plain),
    "an item that a validator refuses": ({"value": "one"}, None, Picky),
}


def garbage_of(work):
    """The names of those types of garbage that are, or lead to, the items."""
    work()  # The first call compiles validators.
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        work()
        gc.collect()
        return {type(found).__name__ for found in gc.garbage} & HOLDERS
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_cycle_is_noticed():
    def make_cycle():
        cycle = [Row(1)]
        cycle.append(cycle)

    assert garbage_of(make_cycle) == {"Row"}


@pytest.mark.parametrize("format", ["exact", "json"])
@pytest.mark.parametrize("case", CASES)
def test_a_round_trip(case, format):
    item, declared, wanted = CASES[case]
    cc = ClaimCheck("memory://", format=format)

    def round_trip():
        aside = []
        ticket = cc.put((item for _ in range(20)), item_type=declared)
        options = {"on_invalid": lambda data, _: aside.append(data)} if wanted else {}
        assert len([*cc.open(ticket, wanted, **options), *aside]) == 20

    assert garbage_of(round_trip) == set()


def test_a_field_that_is_given_a_generator():
    class Order(BaseModel):
        lines: Payload[Plain]

    cc = ClaimCheck("memory://")

    def round_trip():
        text = cc.dumps(Order(lines=(Plain(value=n) for n in range(20))))
        assert len(list(cc.loads(text, Order).lines)) == 20

    assert garbage_of(round_trip) == set()


def test_the_errors_of_a_validator_are_left_as_they_are():
    @dataclass(frozen=True)
    class Refused(ValueError):
        code: int

    kept = []

    def refuse_and_keep(value):
        kept.append(Refused(value))
        raise kept[-1] from KeyError(value)

    cc = ClaimCheck("memory://")
    with pytest.raises(InvalidItem, match="value_error"):
        list(cc.open(cc.put([1]), Annotated[int, AfterValidator(refuse_and_keep)]))
    assert kept and all(error.__traceback__ and error.__cause__ for error in kept)
