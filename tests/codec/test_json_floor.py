"""Whatever pydantic's JSON carries, the default format carries too, the same or more exactly."""

import random
from contextlib import suppress

import pytest
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from claimcheck import ClaimCheck, InvalidItem
from tests.codec.generated_models import other_version, random_model, random_model_with_bytes
from tests.support.public_models import MODELS

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
QUICK = 40
ONCE_FAILED = 1497, 1813, 2284, 2492, 2559, 2567, 2623
SEEDS = [
    pytest.param(seed, marks=pytest.mark.slow if seed >= QUICK else ())
    for seed in (*range(700), *ONCE_FAILED)
]


def through_json(item, cls, **options):
    """None if the JSON cannot be written or read."""
    with suppress(ValueError, TypeError):
        return cls.model_validate_json(item.model_dump_json(), **options)


def accepts(cc, item):
    with suppress(InvalidItem):
        return bool(cc.put([item]))
    return False


def given_fields(value):
    if isinstance(value, BaseModel):
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        given = value.model_fields_set - excluded
        return given, {name: given_fields(part) for name, part in value}
    if isinstance(value, list | dict):
        return list(map(given_fields, value.values() if isinstance(value, dict) else value))
    return None


def require_no_worse(ours, theirs, sent, path=""):
    """We may give a value where JSON gives its text, or the sent value where JSON loses it."""
    if isinstance(theirs, BaseModel):
        if type(ours) is not type(theirs):  # JSON picked the wrong member of a union.
            assert type(ours).__name__ == type(sent).__name__, path
            return
        for name, field in type(theirs).model_fields.items():
            if field.serialization_alias and name not in theirs.model_fields_set:
                continue  # JSON cannot read the key that this field writes, and we can.
            original = getattr(sent, name.removeprefix("new_").lower(), ...)
            require_no_worse(getattr(ours, name), getattr(theirs, name), original, f"{path}.{name}")
    elif type(theirs) in (list, dict) and type(sent) is type(ours) is type(theirs):
        sides = [list(v.values()) if isinstance(v, dict) else v for v in (ours, theirs, sent)]
        for parts in zip(*sides, strict=True):
            require_no_worse(*parts, f"{path}.*")
    else:
        assert ours in (theirs, sent) or to_jsonable_python(ours) == theirs, path


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_classes_against_their_json(seed):
    compare_with_json(random_model, seed)


@pytest.mark.parametrize("seed", SEEDS[:200])
def test_generated_classes_that_encode_their_bytes(seed):
    compare_with_json(random_model_with_bytes, seed)


def compare_with_json(make_model, seed):
    rng = random.Random(seed)
    producer = make_model(rng)
    cc = ClaimCheck("memory://")
    items = []
    for item in [producer.item(rng) for _ in range(10)]:
        if accepts(cc, item):
            items.append(item)
        else:
            assert through_json(item, producer.cls) != item

    ticket = cc.put(items, idempotency_key="k")
    back = list(cc.open(ticket, producer.cls))
    assert back == items
    assert list(map(given_fields, back)) == list(map(given_fields, items))

    # Alone in its batch, each item has the same digest and comes back the same.
    singly = ClaimCheck("memory://", batch_size=1)
    apart = singly.put((item for item in items), idempotency_key="k")
    assert apart.id == ticket.id
    assert repr(list(singly.open(apart, producer.cls))) == repr(back)

    for consumer in (other_version(rng, producer).cls for _ in range(3)):
        for index, item in enumerate(items):
            # We accept a field's name as well as its alias, so the reference does too.
            if (theirs := through_json(item, consumer, by_name=True)) is not None:
                [ours] = singly.open(singly.pages(apart)[index], consumer)
                require_no_worse(ours, theirs, item)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("source", [list, iter, lambda items: (item for item in items)])
@pytest.mark.parametrize("declared", [False, True])
def test_the_models_of_public_packages(name, source, declared):
    model, cc = MODELS[name], ClaimCheck("memory://")
    cls, items = model.item_type, list(model.items(300))
    ticket = cc.put(source(items), item_type=cls if declared else None)
    back = list(cc.open(ticket, cls))
    texts = [item.model_dump_json(exclude_unset=model.exclude_unset) for item in items]
    assert back == items == list(map(cls.model_validate_json, texts))
    assert list(map(given_fields, back)) == list(map(given_fields, items))
    plain = to_jsonable_python(list(cc.open(ticket)))
    assert plain == [item.model_dump(mode="json") for item in items]
