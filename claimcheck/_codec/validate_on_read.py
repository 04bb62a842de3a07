"""Turn plain data into the caller's item type, through pydantic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import InvalidItem, quoted
from .runs import Invalid

# Strict mode wants instances of these, but they are stored as their plain data.
_WANTS_INSTANCE = {"is_instance_of", "dataclass_exact_type", "model_type", "call_argument_type"}
_MOST_FAULTS = 100_000
_DECLARED_LIMITS = ("max_length", "min_length", "le", "lt", "ge", "gt", "max_digits")


@lru_cache(maxsize=256)
def _cached_adapter(item_type: Any, spelling: str) -> TypeAdapter[Any]:
    return TypeAdapter(item_type)


def adapter_for(item_type: Any) -> TypeAdapter[Any]:
    try:
        hash(item_type)
    except TypeError:
        adapter = TypeAdapter(item_type)
    else:
        # `int | float` equals `float | int`, but validates differently.
        given = isinstance(item_type, TypeAdapter)
        adapter = item_type if given else _cached_adapter(item_type, repr(item_type))
    if not adapter.pydantic_complete:
        adapter.rebuild()
    return adapter


def validator_for(item_type: Any) -> Callable[[Any], Any]:
    """Accepts fields under their names or their aliases. Raises pydantic's own error."""
    validate_python = adapter_for(item_type).validator.validate_python

    def validate(data: Any) -> Any:
        try:
            return validate_python(data, by_alias=True, by_name=True)
        except ValidationError as error:
            if not all(fault["type"] in _WANTS_INSTANCE for fault in faults_of(error)):
                raise
        return validate_python(data, strict=False, by_alias=True, by_name=True)

    return validate


def faults_of(error: ValidationError) -> list[Any]:
    """Listing millions of faults would take gigabytes."""
    if error.error_count() > _MOST_FAULTS:
        return [{"type": f"{error.error_count():,} faults", "loc": ()}]
    return error.errors(include_url=False, include_input=False)


def _declared(schema: Any, words: set[object]) -> set[object]:
    """Adds the strings in a schema, which include its fields' names and aliases."""
    if isinstance(schema, str):
        words.add(schema)
    elif isinstance(schema, dict):
        for key, inner in schema.items():
            if key not in ("default", "metadata"):
                _declared(inner, words)
            words.add(key)
    elif isinstance(schema, list | tuple):
        for inner in schema:
            _declared(inner, words)
    return words


def describe(error: ValidationError, item_type: Any) -> str:
    """Pydantic's own messages quote the input, so only places and error codes are kept."""
    words = _declared(adapter_for(item_type).core_schema, set())

    def path_step(step: object) -> str:
        """A field's name or a position, but no dict key, which may be data."""
        return str(step) if step in words or (type(step) is int and "dict" not in words) else "*"

    faults = []
    for fault in faults_of(error)[:3]:
        limits = [f" ({k} {v})" for k, v in fault.get("ctx", {}).items() if k in _DECLARED_LIMITS]
        place = ".".join(map(path_step, fault["loc"]))
        faults.append(f"{quoted(place) if place else 'the item'}: {fault['type']}{''.join(limits)}")
    return ", ".join(faults)


def invalid_item(index: int, error: ValidationError, item_type: Any) -> InvalidItem:
    invalid = InvalidItem(
        f"item {index} is no valid {error.title} ({describe(error, item_type)});"
        " mend the data or the type"
    )
    invalid.index = index
    return invalid


def validated(
    runs: Iterable[list[Any]], index: int, item_type: Any
) -> Iterator[list[Any] | Invalid]:
    """Runs of typed items, the first of which has `index`, and each invalid item in its turn."""
    validate = validator_for(item_type)
    for run in runs:
        typed: list[Any] = []
        for item in run:
            try:
                typed.append(validate(item))
            except ValidationError as error:
                if typed:
                    yield typed
                typed = []
                yield Invalid(item, invalid_item(index, error, item_type))
            index += 1
        if typed:
            yield typed
