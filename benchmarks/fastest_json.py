"""The tuned blob's codec: for a shape, the fastest writer and reader that keep its items."""

from functools import cache
from timeit import repeat
from typing import TypedDict

import msgspec
import orjson
from pydantic import BaseModel, TypeAdapter

from benchmarks.shapes import SHAPES, generate, usual_json

_SAMPLE = 2_000


def _fastest(calls, argument, is_right):
    def works(call):
        try:
            return is_right(call(argument))
        except TypeError:  # a type that this library does not know
            return False

    def seconds(call):
        return min(repeat(lambda: call(argument), number=1, repeat=5))

    return min(filter(works, calls), key=seconds)


def _through_msgspec(json_type):
    """msgspec restores each field's type; pydantic then builds a model from those values."""
    if not (isinstance(json_type, type) and issubclass(json_type, BaseModel)):
        return lambda body: msgspec.json.decode(body, type=list[json_type])
    hints = {name: field.annotation for name, field in json_type.model_fields.items()}
    rows, adapter = list[TypedDict("Fields", hints, total=False)], TypeAdapter(list[json_type])
    return lambda body: adapter.validate_python(msgspec.json.decode(body, type=rows))


@cache
def fastest_json(shape):
    dumps, loads = usual_json(shape)
    items, json_type = (
        SHAPES[shape].prepare(list(generate(shape, _SAMPLE))),
        SHAPES[shape].json_type,
    )
    writers = [
        msgspec.json.Encoder(enc_hook=vars).encode,
        lambda items: orjson.dumps(items, default=str),
    ]
    if json_type is None:
        readers = [orjson.loads, msgspec.json.decode]
    else:
        writers.append(dumps)
        readers = [loads, _through_msgspec(json_type)]

    def is_read_back(body):
        try:
            return loads(body) == items
        except ValueError:
            return False

    writer = _fastest(writers, items, is_read_back)
    return writer, _fastest(readers, writer(items), lambda read: read == items)
