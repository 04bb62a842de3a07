"""Random pairs of pydantic classes: a producer's, and another version of it at a consumer."""

import enum
from collections import deque
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PlainSerializer,
    computed_field,
    create_model,
)

REQUIRED = ...
NOON = datetime(2027, 1, 3, 12, 0, 0, 5)
TIMES = [NOON, NOON.replace(tzinfo=timezone.utc), NOON.replace(tzinfo=ZoneInfo("Europe/Paris"))]


class Level(str, enum.Enum):
    INFO = "info"
    WARN = "warn"


class Rank(enum.Enum):
    LOW = 1
    HIGH = 2


class Tag(BaseModel, frozen=True):
    name: str


def _day_first(value):
    return datetime.strptime(value, "%d/%m/%Y").date() if isinstance(value, str) else value


Cents = Annotated[
    int,
    BeforeValidator(lambda amount: round(amount * 100)),
    PlainSerializer(lambda cents: cents / 100, when_used="json"),
]
DayFirst = Annotated[
    date,
    BeforeValidator(_day_first),
    PlainSerializer(lambda day: day.strftime("%d/%m/%Y"), when_used="json"),
]
Masked = Annotated[str, PlainSerializer(lambda card: "*" * len(card))]
Words = Annotated[list[str], BeforeValidator(str.split), PlainSerializer(" ".join)]
# This validator expects the text that JSON has, and crashes on anything else.
Prefix = Annotated[str, BeforeValidator(lambda text: text[:4])]

# A type, some valid inputs, and the types that a consumer might have widened it to.
TYPES = [
    (int, [0, -7, 2**70], [float, int | str, int | None, Any, Decimal]),
    (float, [1.5, -0.25, 1e300], [float | None, Any]),
    (bool, [True, False], [int, Any]),
    (str, ["", "a", "Zürich"], [str | None, Any, bytes]),
    (str, ["2027-01-03T12:00:00Z"], [datetime]),
    (bytes, [b"", b"abc"], [str]),
    (Decimal, ["1.50", "0", "0.1234567890123456789"], [str, float, Any]),
    (UUID, [UUID(int=1), UUID(int=2**100)], [str, UUID | str, Prefix]),
    (date, [date(2027, 1, 3)], [str, date | None, Prefix]),
    (datetime, TIMES, [str, Any, Prefix]),
    (timedelta, [timedelta(days=1, microseconds=1)], [str]),
    (Level, list(Level), [str, Level | str, Any]),
    (Rank, list(Rank), [int, Rank | None]),
    (Literal["a", "b"], ["a", "b"], [str]),
    (Level | str, [Level.INFO, "info", "other"], [str]),
    (int | str, [1, "1"], [int | str | None]),
    (Path | str, [Path("/a"), "b"], [str]),
    (IPv4Address | str, [IPv4Address("127.0.0.1"), "host"], [str]),
    (HttpUrl, ["https://example.com/a"], [str]),
    (ZoneInfo, [ZoneInfo("Europe/Paris")], [str]),
    (complex, [1j, 2 + 0j], [str]),
    (set[int], [set(), {1}], [list[int], frozenset[int]]),
    (set[Tag], [set(), {Tag(name="a")}], [list[Tag]]),
    (tuple[int, str], [(1, "a")], [list[int | str], Any]),
    (deque[int], [deque([1]), deque([1], 3)], [list[int]]),
    (dict[int, Decimal], [{}, {1: Decimal("1.5")}], [dict[str, str], dict[int, float]]),
    (dict[str, Any], [{}, {"a": [1, None]}, {"a": Level.INFO}, {"a": NOON}], [Any]),
    (Annotated[str, AfterValidator(str.upper)], ["a", "B"], [str]),
    (Annotated[int, AfterValidator(lambda n: n * 2)], [0, 0, 0, 1], [int]),
    (Annotated[Decimal, PlainSerializer(float)], ["1.5", "0.25"], [float, Decimal]),
    (Annotated[datetime, PlainSerializer(datetime.isoformat)], TIMES, [str, datetime]),
    (Cents, [0, 1.5], [float]),
    (DayFirst, [date(2027, 1, 3)], [str]),
    (Masked, ["", "", "", "4111"], [str]),
    (Words, ["a b", ""], [str]),
]


@dataclass
class FieldSpec:
    name: str
    type: Any
    inputs: list
    wider: list
    default: Any = REQUIRED
    options: dict = field(default_factory=dict)
    models: list = field(default_factory=list)
    """For a field that holds models, `type` is a function from their union to the field's type."""


@dataclass
class ModelSpec:
    name: str
    fields: list
    config: dict
    computed: str | None

    def __post_init__(self):
        definitions = {}
        for spec in self.fields:
            annotation = spec.type(_union(spec.models)) if spec.models else spec.type
            definitions[spec.name] = annotation, Field(spec.default, **spec.options)

        class Base(BaseModel):
            model_config = ConfigDict(**self.config)
            if self.computed:
                derived = computed_field(alias=self.computed, return_type=int)(lambda _: 42)

        self.cls = create_model(self.name, __base__=Base, **definitions)

    def item(self, rng):
        data = {}
        for spec in self.fields:
            if spec.default is REQUIRED or rng.random() < 0.6:
                pick = rng.choice(spec.inputs)
                data[spec.name] = pick(rng.choice(spec.models).item(rng)) if spec.models else pick
        if self.config.get("extra") == "allow" and rng.random() < 0.3:
            data["more"] = rng.choice([1, [2.5], {"a": None}])
        return self.cls.model_validate(data, strict=False, by_name=True)


def _union(models):
    return models[0].cls if len(models) == 1 else models[0].cls | models[1].cls


_HOLDERS = [
    (lambda cls: cls, [lambda model: model]),
    (lambda cls: cls | None, [lambda model: model, lambda model: None]),
    (lambda cls: list[cls], [lambda model: [], lambda model: [model, model]]),
    (lambda cls: dict[str, cls], [lambda model: {"key": model}]),
]


_ENCODINGS = [
    {},
    {"ser_json_bytes": "base64"},
    {"ser_json_bytes": "base64", "val_json_bytes": "base64"},
    {"ser_json_bytes": "hex", "val_json_bytes": "hex"},
]


def _with_bytes(rng, model):
    """The class, and each class inside it, with a field of bytes and some encoding for those."""
    fields = [replace(f, models=[_with_bytes(rng, m) for m in f.models]) for f in model.fields]
    inputs = [rng.randbytes(size).hex().encode() for size in range(4)]
    fields.append(FieldSpec(f"{model.name}_data", bytes, inputs, [str, str | None, Any]))
    return ModelSpec(model.name, fields, model.config | rng.choice(_ENCODINGS), model.computed)


def random_model_with_bytes(rng):
    return _with_bytes(rng, random_model(rng))


def _random_field(rng, name, depth):
    if depth and rng.random() < 0.25:
        models = [random_model(rng, depth - 1, f"{name}{n}") for n in range(rng.choice([1, 1, 2]))]
        spec = FieldSpec(name, *rng.choice(_HOLDERS), [], models=models)
    else:
        spec = FieldSpec(name, *rng.choice(TYPES))
        if rng.random() < 0.35:  # Like many real defaults, some of these are not valid as they are.
            spec.default = rng.choice([None, rng.choice(spec.inputs)])
    if rng.random() < 0.25:
        option = rng.choice(["alias", "alias", "serialization_alias", "validation_alias"])
        spec.options[option] = name.upper()
    if spec.default is not REQUIRED and rng.random() < 0.05:
        spec.options["exclude"] = True
    return spec


def random_model(rng, depth=2, prefix="f"):
    fields = [_random_field(rng, f"{prefix}_{n}", depth) for n in range(rng.randrange(1, 5))]
    config = {
        "strict": rng.random() < 0.15,
        "extra": rng.choice(["ignore", "ignore", "allow", "forbid"]),
        "serialize_by_alias": rng.random() < 0.5,
        "validate_by_name": rng.random() < 0.3,
    }
    return ModelSpec(prefix, fields, config, rng.choice([None, None, None, "derived", "DERIVED"]))


def other_version(rng, model):
    """The class with fields added, removed, renamed or widened."""
    by_alias, fields = model.config["serialize_by_alias"], []
    for spec in model.fields:
        written = spec.options.get("alias") or spec.options.get("serialization_alias")
        key = written if written and by_alias else spec.name
        spec = replace(spec, models=[other_version(rng, inner) for inner in spec.models])
        change = rng.choice(["keep", "keep", "remove", "rename", "unalias", "widen", "widen"])
        if change == "rename":
            spec = replace(spec, name=f"new_{spec.name}", options={"alias": key})
        elif change == "unalias":
            spec = replace(spec, name=key, options={})
        elif change == "widen" and spec.wider:
            spec = replace(spec, type=rng.choice(spec.wider), default=rng.choice([REQUIRED, None]))
        if change != "remove":
            fields.append(spec)
    if rng.random() < 0.3:
        fields.append(FieldSpec("added", int, [], [], default=5))
    computed = model.computed if rng.random() < 0.3 else None
    if model.computed and not computed:
        fields.append(FieldSpec(model.computed if by_alias else "derived", int, [], [], default=0))
    config = model.config | {
        "strict": rng.random() < 0.2,
        "extra": rng.choice(["ignore", "ignore", "ignore", "allow", "forbid"]),
    }
    return ModelSpec(model.name, fields, config, computed)
