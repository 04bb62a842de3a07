"""Pins what the codec relies on in pydantic's core schemas, whose layout is not promised."""

import dataclasses
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    Json,
    PlainSerializer,
    RootModel,
    SecretStr,
    TypeAdapter,
    computed_field,
    create_model,
    model_serializer,
    model_validator,
)

from claimcheck._codec.records.core_schemas import NO_DEFAULT, Form, Schema


def schema_of(annotation):
    return Schema(TypeAdapter(annotation).core_schema)


def holding(annotation, default=..., **config):
    return schema_of(create_model("M", __config__=ConfigDict(**config), a=(annotation, default)))


@pytest.mark.parametrize(
    ("annotation", "form", "parts"),
    [
        *((Any, Form.ANY, []), (datetime, Form.SCALAR, []), (int | None, Form.OPTIONAL, [int])),
        *((int | str, Form.UNION, [int, str]), (list[Decimal], Form.COLLECTION, [Decimal])),
        *((tuple[int, str], Form.TUPLE, [int, str]), (dict[str, int], Form.MAPPING, [str, int])),
        (Annotated[int, AfterValidator(abs)], Form.OTHER, [int]),
        *((Sequence[int], Form.OTHER, [list]), (RootModel[int], Form.OTHER, [int])),
        (dataclasses.make_dataclass("D", [("a", int)]), Form.RECORD, [int]),
    ],
    ids=str,
)
def test_forms_and_parts(annotation, form, parts):
    schema = schema_of(annotation)
    assert (schema.form, [part.cls for part in schema.parts]) == (form, parts)


def test_fields():
    class Line(BaseModel, serialize_by_alias=True, extra="forbid"):
        type: Literal["a"]
        qty: int = Field(1, validation_alias="in", serialization_alias="out")
        secret: str = Field("", exclude=True, validate_default=True)

        @computed_field(alias="sum")
        def total(self) -> int: ...

    schema = schema_of(Line)
    assert [(f.name, f.json_key, f.alias, f.default, f.is_required) for f in schema.fields] == [
        ("type", "type", "type", NO_DEFAULT, True),
        ("qty", "out", "in", 1, False),
        ("secret", None, "secret", NO_DEFAULT, False),
    ]
    assert (schema.computed_keys, schema.parts[0].literals) == (["sum"], ["a"])
    assert schema.has_json_keys and schema.has_aliases and schema.extras != "ignore"


def test_constraints_in_a_field_or_in_the_config():
    assert holding(str, strict=True).parts[0].is_unconstrained
    assert not holding(Annotated[str, Field(max_length=1)]).parts[0].is_unconstrained
    assert not holding(str, str_to_lower=True).parts[0].is_unconstrained


def test_whether_fields_are_independent():
    class Checked(BaseModel):
        @model_validator(mode="before")
        @classmethod
        def check(cls, data): ...

    class Private(BaseModel):
        _state: int = 0

    class Custom(BaseModel):
        def __init__(self): ...

    informed = holding(Annotated[int, AfterValidator(lambda value, info: value)])
    assert holding(Annotated[int, BeforeValidator(lambda value: value)]).has_independent_fields
    for schema in informed, *map(schema_of, (Checked, Private, Custom)):
        assert not schema.has_independent_fields
    assert schema_of(Checked).shows_input_to_user_code
    assert schema_of(Custom).shows_input_to_user_code


def test_the_users_serializers_are_told_from_pydantics_own():
    class Whole(BaseModel):
        @model_serializer
        def dump(self): ...

    for own in Path, HttpUrl, SecretStr, Sequence[int]:
        schema = holding(own)
        assert not (schema.dumps_itself or schema.has_json_serializer or schema.has_user_functions)
    for annotation in Annotated[int, PlainSerializer(float)], Whole, Json[int], RootModel[int]:
        assert holding(annotation).dumps_itself and not holding(annotation).has_json_serializer
    assert holding(int, Field(0, exclude=True)).dumps_itself
    for serializer in PlainSerializer(float, when_used="json"), PlainSerializer(lambda v, info: v):
        assert holding(list[Annotated[int, serializer]]).has_json_serializer
    assert Path in holding(Path | str).classes


def test_a_part_of_a_recursive_schema_compiles():
    class Tree(BaseModel):
        children: list["Tree"]

    validator = schema_of(Tree).parts[0].list_of().compile()
    assert validator.validate_python([[{"children": []}]]) == [[Tree(children=[])]]
