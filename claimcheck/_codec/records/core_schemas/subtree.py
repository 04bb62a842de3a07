"""The questions that are about a node of a core schema together with all that is below it."""

from __future__ import annotations

from collections import deque
from functools import cached_property

from pydantic import EncodedBytes, EncodedStr

from .nodes import (
    EXCLUSIONS,
    Node,
    built_class,
    changes_dump,
    is_class_schema,
    is_users,
    owner_of_function,
    strings_in,
    walk,
)

JOINS_FIELDS = ("custom_init", "post_init", "init_only")


class Subtree:
    """The base of `Schema`."""

    _node: Node
    _as_given: Node
    """The node before its reference was resolved. A reference can have a serializer."""
    _definitions: dict[str, Node]

    @cached_property
    def _nodes(self) -> list[Node]:
        return list(walk(self._node, self._definitions, skip=("serialization",)))

    @cached_property
    def _serializers(self) -> list[Node]:
        nodes = walk(self._as_given, self._definitions, skip=())
        return [node["serialization"] for node in nodes if node.get("serialization")]

    @cached_property
    def has_functions(self) -> bool:
        return any("function" in node or node.get("custom_init") for node in self._nodes)

    @cached_property
    def has_user_functions(self) -> bool:
        return any(
            is_users(node) if "function" in node else any(map(node.get, JOINS_FIELDS))
            for node in self._nodes
        )

    @cached_property
    def sees_other_fields(self) -> bool:
        """Whether some validator is given the fields that were validated before its own."""
        return any(node["type"] == "with-info" for node in self._nodes)

    @cached_property
    def has_aliases(self) -> bool:
        return any("validation_alias" in node or "alias" in node for node in self._nodes)

    @cached_property
    def has_json_keys(self) -> bool:
        """Whether some JSON has keys other than field names: aliases, or computed fields."""
        by_alias = any(node.get("config", {}).get("serialize_by_alias") for node in self._nodes)
        aliased = by_alias and any(node.get("serialization_alias") for node in self._nodes)
        return aliased or self.has_computed_fields

    @cached_property
    def has_computed_fields(self) -> bool:
        return any(node.get("computed_fields") for node in self._nodes)

    @cached_property
    def has_json_text(self) -> bool:
        """Whether some field is `Json[...]`, whose input is JSON text."""
        return any(node["type"] == "json" for node in self._nodes)

    @cached_property
    def dumps_itself(self) -> bool:
        """Whether a dump may differ from the fields' values, or leave some of them out."""
        return any(map(is_users, self._serializers)) or any(map(changes_dump, self._nodes))

    @cached_property
    def hides_values(self) -> bool:
        """Whether some field is excluded, or has a serializer of the user's."""
        excludes = (node.get(key) for node in self._nodes for key in EXCLUSIONS)
        return any(map(is_users, self._serializers)) or any(excludes)

    @cached_property
    def _bare_nodes(self) -> list[Node]:
        """The nodes that are outside every model and dataclass."""
        nodes = walk(
            self._as_given, self._definitions, ("serialization", "definitions"), is_class_schema
        )
        return [node for node in nodes if not is_class_schema(node)]

    @cached_property
    def serializes_bare_values(self) -> bool:
        """As `dumps_itself`, but only for what is outside every model and dataclass."""
        return any(
            changes_dump(node)
            or isinstance(owner_of_function(node), EncodedBytes | EncodedStr)
            or ("function" in node.get("serialization", ()) and is_users(node["serialization"]))
            for node in self._bare_nodes
        )

    @cached_property
    def validates_bare_values(self) -> bool:
        """Whether a validator of the user's is outside every model and dataclass."""
        return any("function" in node and is_users(node) for node in self._bare_nodes)

    @cached_property
    def has_json_serializer(self) -> bool:
        """Whether one of the user's serializers is for JSON only, or can ask for the mode."""
        return any(
            node.get("info_arg")
            or node.get("when_used", "always" if "function" in node else "json").startswith("json")
            for node in filter(is_users, self._serializers)
        )

    @cached_property
    def classes(self) -> list[type]:
        """The classes that are asked for by name, including those of foreign records."""
        found = (
            deque if node["type"] == "deque" else node.get("cls") or built_class(node)
            for node in self._nodes
        )
        return [cls for cls in found if isinstance(cls, type)]

    @cached_property
    def words(self) -> set[str]:
        """The names, aliases and labels in the schema. Unlike dict keys, they are never data."""
        return set(strings_in(self._nodes))
