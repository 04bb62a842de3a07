"""The validator for an item type."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, NewType

import msgspec
from pydantic import ConfigDict, PydanticSchemaGenerationError, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError, to_json

from ..values.conversions import per_class
from .core_schemas import Schema, failing_fast, with_builders
from .foreign import StructReader, builder, shape_of
from .item_config import ConfiguredType
from .kinds import UTF8, is_foreign_record, record_kind
from .own_json import OwnJson
from .own_json import copy_of as copy_of
from .places import Place
from .text_forms import as_its_own_json
from .unions import schemas_above

# Strict mode raises these because it wants an instance, but records and enums are stored as data.
_WANTS_INSTANCE = {"is_instance_of", "dataclass_exact_type", "model_type", "call_argument_type"}
_MOST_FAULTS = 100_000
# Structs may have fields of these types, which pydantic does not know.
_STRUCT_FIELD_TYPES = (msgspec.UnsetType, msgspec.Raw, bytearray)


class Validator:
    """Accepts fields under their names or their aliases, and raises pydantic's own error.

    With `repairs`, data goes through `own_json.py` first. Only the digest's forms turn that off.
    """

    def __init__(
        self,
        compiled: Any,
        schema: Schema,
        serializer: Any = None,
        structs: StructReader | None = None,
        repairs: bool = True,
    ) -> None:
        self.schema = schema
        self.serializer = serializer
        self.structs = structs
        self.may_change_input = schema.has_functions
        self._compiled = compiled
        self._own_json = OwnJson(schema) if repairs else None
        self.has_repairs = bool(self._own_json)
        self._validate: Callable[..., Any] = compiled.validate_python
        self.from_json: Callable[[bytes], Any] = compiled.validate_json
        if schema.has_aliases:  # Passing keywords takes a tenth of the time of a small model.
            self._validate = partial(self._validate, by_alias=True, by_name=True)
            self.from_json = partial(self.from_json, by_alias=True, by_name=True)
        self.first_try = self._repaired_try if self.has_repairs else self._validate

    def __call__(self, data: Any) -> Any:
        """Validate data that the caller still needs."""
        fresh = copy_of if self.may_change_input else lambda data: data
        try:
            return self.first_try(fresh(data))
        except ValidationError as error:
            return self.second_try(fresh(data), error)

    def _repaired_try(self, data: Any, **options: Any) -> Any:
        if self.has_repairs and self._own_json is not None:
            data = self._own_json.repair(data)
        return self._validate(data, **options)

    def as_json(self, data: Any) -> Any:
        """Validate the JSON that stored data would make."""
        if self._decodes_bytes:
            data = self.place.changed(data, as_its_own_json)
        if self.has_repairs:
            data = self._in_json_mode.repair(data)
        return self.from_json(to_json(data, fallback=list))  # Pydantic 2.11 cannot write a deque.

    @cached_property
    def place(self) -> Place:
        return Place((self.schema,), _fields_of)

    @cached_property
    def may_round(self) -> bool:
        return _may_round(self.schema, set())

    @cached_property
    def _decodes_bytes(self) -> bool:
        return any(s.cls is bytes and s.bytes_decoding != UTF8 for s in self.schema.reachable())

    @cached_property
    def _in_json_mode(self) -> OwnJson:
        return OwnJson(self.schema, json_mode=True)

    def second_try(self, data: Any, error: ValidationError) -> Any:
        """Try in lax mode if only instances were missing. Otherwise raise `error`."""
        try:
            if not _wants_only_instances(error):
                raise error
        finally:
            del error  # Its traceback leads to this frame, which would make a reference cycle.
        return self._lax_try(data)

    def _lax_try(self, data: Any) -> Any:
        return self._repaired_try(data, strict=False)

    @cached_property
    def without_repairs(self) -> Validator:
        return Validator(self._compiled, self.schema, self.serializer, repairs=False)

    @cached_property
    def failing_fast(self) -> Validator:
        """For a very large item, in which listing every fault could take gigabytes."""
        return _FailingFast(self)


class _FailingFast(Validator):
    """Accepts what `thorough` accepts, but each collection stops at its first invalid member."""

    def __init__(self, thorough: Validator) -> None:
        compiled = failing_fast(thorough._compiled)
        super().__init__(compiled, thorough.schema, thorough.serializer, thorough.structs)
        self._thorough = thorough

    def _lax_try(self, data: Any) -> Any:
        """Lax mode is allowed only by the whole list of faults, which our error may not have."""
        return self._thorough(data)


def _wants_only_instances(error: ValidationError) -> bool:
    return all(fault["type"] in _WANTS_INSTANCE for fault in faults_of(error))


def faults_of(error: ValidationError) -> list[Any]:
    if error.error_count() > _MOST_FAULTS:  # Listing millions of faults would take gigabytes.
        return [{"type": f"{error.error_count():,} faults", "loc": ()}]
    return error.errors(include_url=False, include_input=False)


def without_frames(error: ValidationError) -> ValidationError:
    """The error, or a copy of it, with no traceback inside. It is for keeping, not for raising.

    A traceback leads to the frames that keep the error, and that cycle would hold a whole batch
    until the collector finds it. The errors of the user's validators are left as they are.
    """
    faults = faults_of(error)
    if not any(isinstance(fault.get("ctx", {}).get("error"), Exception) for fault in faults):
        error.__context__ = None
        return error.with_traceback(None)
    copies: list[Any] = []
    for fault in faults:
        context = {key: value for key, value in fault.get("ctx", {}).items() if key != "error"}
        kind = PydanticCustomError(fault["type"], "", context)
        copies.append({"type": kind, "loc": fault["loc"], "input": None})
    return ValidationError.from_exception_data(error.title, copies)


def validator_for(item_type: Any) -> Validator:
    try:
        hash(item_type)
    except TypeError:
        return _prepare.__wrapped__(item_type, "")
    # The spelling is part of the cache's key, because `int | float` equals `float | int` but
    # validates differently.
    return _prepare(item_type, repr(item_type))


@lru_cache(maxsize=256)
def _prepare(item_type: Any, spelling: str) -> Validator:
    try:
        adapter = _adapter(item_type)
        return Validator(adapter.validator, Schema(adapter.core_schema), adapter.serializer)
    except PydanticSchemaGenerationError:
        # Pydantic takes a config only for a type that cannot have its own, hence the `NewType`.
        config = ConfigDict(arbitrary_types_allowed=True)
        adapter = _adapter(item_type, TypeAdapter(NewType("item", item_type), config=config))  # type: ignore
    classes = Schema(adapter.core_schema).instance_classes
    if not any(is_foreign_record(cls) or cls in _STRUCT_FIELD_TYPES for cls in classes):
        unknown = ", ".join(sorted({cls.__name__ for cls in classes}))
        raise PydanticSchemaGenerationError(
            f"the item type has a field of a class that cannot be built from data ({unknown});"
            " give that field a validator, or read the items without an item type"
        )
    schema = Schema(with_builders(adapter.core_schema, _builder_or_none))
    return Validator(schema.compile(), schema, adapter.serializer, StructReader.of(item_type))


def _adapter(item_type: Any, adapter: TypeAdapter[Any] | None = None) -> TypeAdapter[Any]:
    if isinstance(item_type, ConfiguredType):
        return item_type.adapter
    if adapter is None:
        adapter = item_type if isinstance(item_type, TypeAdapter) else TypeAdapter(item_type)
    module = sys.modules.get(getattr(item_type, "__module__", ""))
    # This does nothing unless a forward reference is left, or the class has deferred its build.
    adapter.rebuild(_types_namespace=getattr(module, "__dict__", None))
    return adapter


def _builder_or_none(cls: Any) -> Callable[[Any], Any] | None:
    if cls is bytearray:
        return _bytearray
    # The builder is looked up at each call, because the class's fields may hold the class itself.
    return (lambda data: builder_of(cls)(data)) if is_foreign_record(cls) else None


def _fields_of(cls: type) -> Schema:
    kind = record_kind(cls)
    return validator_for(shape_of(kind) if kind else bytes).schema  # The other is `bytearray`.


def _may_round(root: Schema, seen: set[Schema]) -> bool:
    """False if no union has both a float and a str among or inside its members."""
    seen.add(root)
    schemas = root.reachable()
    foreign = {schema for schema in schemas if schema.built_class}
    floats, texts = ({s for s in schemas if s.cls is cls} | foreign for cls in (float, str))
    above_both = schemas_above(root, floats) & schemas_above(root, texts)
    inside = {_fields_of(schema.built_class) for schema in foreign} - seen
    return any(schema.tries_every_member for schema in above_both) or any(
        _may_round(schema, seen) for schema in inside
    )


def _bytearray(data: Any) -> bytearray:
    if not isinstance(data, bytes | bytearray):
        raise ValueError("no bytes")
    return bytearray(data)


@per_class
def builder_of(cls: type) -> Callable[[Any], Any]:
    kind = record_kind(cls)
    assert kind is not None
    return builder(kind, validator_for)
