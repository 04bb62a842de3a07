"""One node of a core schema, and the questions that the codec asks about it."""

from __future__ import annotations

from collections import deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import EncodedBytes
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema

from .digests import digest_of
from .nodes import (
    Node,
    built_class,
    field_list,
    is_users,
    owner_of_function,
)
from .subtree import JOINS_FIELDS, Subtree

NO_DEFAULT: Any = object()

_SCALARS = {
    **{cls.__name__.lower(): cls for cls in (bool, int, float, str, bytes, Decimal, UUID)},
    **{cls.__name__: cls for cls in (date, time, datetime, timedelta)},
    "none": type(None),
}
_COLLECTIONS = {cls.__name__: cls for cls in (list, set, frozenset, deque)}
_RUNS_FIRST = ("function-before", "function-wrap")
_NO_CONSTRAINT = {
    *("type", "metadata", "ref", "strict", "microseconds_precision"),
    *("schema", "items_schema", "keys_schema", "values_schema"),
}
_HARMLESS_CONFIG = (
    *("title", "strict", "extra_fields_behavior", "from_attributes", "revalidate_instances"),
    *("validate_", "ser", "loc_by_alias", "hide_input_in_errors"),
)


class Form(Enum):
    """What a schema describes, and what its `parts` are."""

    ANY = auto()
    SCALAR = auto()
    INSTANCE = auto()
    """Any instance of `cls`, as with `arbitrary_types_allowed`."""
    OPTIONAL = auto()
    """None, or its one part."""
    UNION = auto()
    COLLECTION = auto()
    """A `cls` whose members are all of its one part."""
    TUPLE = auto()
    """Its parts by position. The last one stands for any further members."""
    MAPPING = auto()
    """A dict. The parts are those of its keys and its values."""
    RECORD = auto()
    """A model, a dataclass or a `TypedDict`. The parts are those of its `fields`."""
    OTHER = auto()
    """Anything else. If it passes its input on to another schema, that is its one part."""


_FORMS = {
    "any": Form.ANY,
    "is-instance": Form.INSTANCE,
    "nullable": Form.OPTIONAL,
    "tuple": Form.TUPLE,
    "dict": Form.MAPPING,
    **dict.fromkeys(_SCALARS, Form.SCALAR),
    **dict.fromkeys(_COLLECTIONS, Form.COLLECTION),
    **dict.fromkeys(("union", "tagged-union"), Form.UNION),
}


class Field(NamedTuple):
    name: str
    schema: Schema
    json_key: str | None
    """Its key in the class's JSON; None if it is always excluded."""
    alias: Any
    """The key that validation looks for first: a str, or pydantic's lists of paths."""
    default: Any
    """`NO_DEFAULT` unless the class uses one fixed value without validating it."""
    is_required: bool


class Schema(Subtree):
    """One node of a core schema, with its references resolved."""

    def __init__(self, node: Any, config: Node | None = None, outer: Schema | None = None) -> None:
        self._definitions: dict[str, Node] = outer._definitions if outer else {}
        self._known: dict[tuple[int, int], Schema] = outer._known if outer else {}
        self._as_given = node
        self._node = node = self._resolved(node)
        self._config: Node = node.get("config") or config or {}
        self._field_list = field_list(node)
        self.form = Form.RECORD if self._field_list else _FORMS.get(node["type"], Form.OTHER)
        self.cls: Any = node.get("cls") or (_SCALARS | _COLLECTIONS).get(node["type"])

    def _resolved(self, node: Node) -> Node:
        while True:
            self._definitions.update((inner["ref"], inner) for inner in node.get("definitions", ()))
            if node["type"] == "definition-ref":
                node = self._definitions[node["schema_ref"]]
            elif node["type"] in ("definitions", "default") and "on_error" not in node:
                node = node["schema"]
            else:
                return node

    def _part(self, node: Any) -> Schema:
        node = self._resolved(node[0] if isinstance(node, tuple) else node or _ANY)
        key = id(node), id(node.get("config") or self._config or None)
        if key not in self._known:
            self._known[key] = Schema(node, self._config, self)
        return self._known[key]

    # The structure

    @cached_property
    def digest(self) -> str:
        """See `digest_of`."""
        return digest_of(self._node, self._definitions)

    @cached_property
    def parts(self) -> list[Schema]:
        node = self._node
        match self.form:
            case Form.RECORD:
                return [field.schema for field in self.fields]
            case Form.UNION:
                choices = node["choices"]
                inner = choices.values() if isinstance(choices, dict) else choices
            case Form.COLLECTION:
                inner = [node.get("items_schema")]
            case Form.TUPLE:
                inner = node["items_schema"]
            case Form.MAPPING:
                return self.key_and_value
            case _:
                # A type with one schema for each mode, such as `Sequence`, is plainest in JSON's.
                keys = [key for key in ("schema", "json_schema", "lax_schema") if key in node]
                inner = [node[key] for key in keys if node["type"] != "json"]
        return list(map(self._part, inner))

    @cached_property
    def fields(self) -> list[Field]:
        found = []
        for name, field in self._field_nodes.items():
            inner, key = field["schema"], self._json_key(name, field.get("serialization_alias"))
            validates = inner.get("validate_default", self._config.get("validate_default"))
            found.append(
                Field(
                    name,
                    self._part(inner),
                    None if field.get("serialization_exclude") else key,
                    field.get("validation_alias", name),
                    NO_DEFAULT if validates else inner.get("default", NO_DEFAULT),
                    inner["type"] != "default" and field.get("required", True),
                )
            )
        return found

    @cached_property
    def key_and_value(self) -> list[Schema]:
        """The two parts of a dict or a similar mapping, such as an `OrderedDict`; else empty."""
        if self.form != Form.MAPPING and "keys_schema" not in self._node:
            return []
        return [self._part(self._node.get(key)) for key in ("keys_schema", "values_schema")]

    @cached_property
    def tuple_fields(self) -> dict[str, Schema]:
        """The fields of a named tuple, which older releases of pydantic describe as a call."""
        node = self._node
        fields = node["fields"] if node["type"] == "named-tuple" else ()
        if node["type"] == "call":
            fields = node["arguments_schema"].get("arguments_schema", ())
        return {field["name"]: self._part(field["schema"]) for field in fields}

    @cached_property
    def scalar_classes(self) -> set[Any]:
        """The classes of the values that this node takes as they are. `object` means any class."""
        node = self._node
        if self.form == Form.ANY or (node["type"] == "function-plain" and is_users(node)):
            return set() if self.built_class not in (None, bytearray) else {object}
        values = [*self.literals, *node.get("members", ())]
        return {type(getattr(value, "value", value)) for value in values} or {self.cls}

    @property
    def _field_nodes(self) -> dict[str, Node]:
        fields = self._field_list.get("fields", {})
        return {field["name"]: field for field in fields} if isinstance(fields, list) else fields

    def _json_key(self, name: str, alias: str | None) -> str:
        return alias if alias and self._config.get("serialize_by_alias") else name

    @property
    def computed_keys(self) -> list[str]:
        computed = self._field_list.get("computed_fields") or ()
        return [self._json_key(field["property_name"], field.get("alias")) for field in computed]

    @property
    def extras(self) -> str:
        """What a record does with other keys: "allow", "forbid" or "ignore"."""
        own = self._field_list.get("extra_behavior")
        return own or self._config.get("extra_fields_behavior") or "ignore"

    @cached_property
    def literals(self) -> list[Any]:
        """The values of a `Literal`."""
        return self._node["expected"] if self._node["type"] == "literal" else []

    def reachable(self) -> list[Schema]:
        """This schema and all below it, each once."""
        found = {id(self): self}
        waiting = [self]
        while waiting:
            new = {id(part): part for part in waiting.pop().parts if id(part) not in found}
            found |= new
            waiting += new.values()
        return list(found.values())

    @cached_property
    def instance_classes(self) -> list[type]:
        """The classes of which only a ready-made instance is accepted."""
        return [schema.cls for schema in self.reachable() if schema.form == Form.INSTANCE]

    # What this node does

    @cached_property
    def is_unconstrained(self) -> bool:
        """Whether this node checks only the type, and leaves a value of that type as it is."""
        harmless = all(setting.startswith(_HARMLESS_CONFIG) for setting in self._config)
        return self._node.keys() <= _NO_CONSTRAINT and (harmless or self.form != Form.SCALAR)

    @property
    def tries_every_member(self) -> bool:
        """False for a union that picks its member by a discriminator."""
        return bool(self._node["type"] == "union")

    @cached_property
    def decodes_text(self) -> bool:
        """Whether this is `Base64Bytes` or a similar type of pydantic's."""
        return isinstance(owner_of_function(self._node), EncodedBytes)

    @property
    def bytes_decoding(self) -> str:
        """How bytes are read from JSON here."""
        return str(self._config.get("val_json_bytes", "utf8"))

    @cached_property
    def built_class(self) -> Any:
        """The class that `with_builders` has given this node a builder for, or None."""
        return built_class(self._node)

    @cached_property
    def shows_input_to_user_code(self) -> bool:
        """Whether the user's code gets this node's input before pydantic checks it."""
        inner = self._node["schema"] if self._node["type"] in ("model", "dataclass") else self._node
        return bool(self._node.get("custom_init")) or (
            inner["type"] in _RUNS_FIRST and is_users(inner)
        )

    @cached_property
    def has_independent_fields(self) -> bool:
        """Whether each field of a record is validated without regard to the others."""
        if self._node.get("schema") is not self._field_list:
            return False
        nodes = self._node, *self._field_nodes.values()
        if any(any(map(node.get, JOINS_FIELDS)) or node.get("init") is False for node in nodes):
            return False
        names = self._field_nodes
        for field in self.fields:
            if not isinstance(field.alias, str) or (
                field.alias != field.name and field.alias in names
            ):
                return False
        return not self.sees_other_fields

    # Validators

    def list_of(self) -> Schema:
        return Schema(core_schema.list_schema(self._node), self._config, self)

    def compile(self) -> Any:
        return SchemaValidator(self._standalone(), self._config or None)  # type: ignore[arg-type]

    def serializer(self) -> Any:
        return SchemaSerializer(self._standalone(), self._config or None)  # type: ignore[arg-type]

    def _standalone(self) -> Any:
        references = {node["schema_ref"] for node in self._nodes if "schema_ref" in node}
        schema: Any = self._node
        if references:
            definitions: list[Any] = [self._definitions[reference] for reference in references]
            schema = core_schema.definitions_schema(schema, definitions)
        return schema


_ANY: Node = {"type": "any"}
