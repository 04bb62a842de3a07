"""Functions on the raw dicts of a core schema."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import core_schema

Node = dict[str, Any]
RECORDS = ("model-fields", "typed-dict", "dataclass")
_CAN_FAIL_FAST = ("list", "tuple", "set", "frozenset", "deque", "dict")
_FIELD_LISTS = ("model-fields", "dataclass-args", "typed-dict")
# These keys of a node hold the user's data or settings, not other nodes.
_NOT_NODES = ("default", "metadata", "expected", "members", "config", "custom_error_context")
EXCLUSIONS = ("serialization_exclude", "serialization_exclude_if")
_CHANGES_DUMP = (*EXCLUSIONS, "root_model")
_BUILDS = "claimcheck_builds"


def with_builders(schema: Any, builder_of: Callable[[Any], Callable[[Any], Any] | None]) -> Any:
    """Copy a core schema, with each `isinstance` check replaced by the class's builder, if any."""

    def built(node: Node) -> Any:
        if node.get("type") == "is-instance" and (build := builder_of(node["cls"])):
            return core_schema.no_info_plain_validator_function(
                build, ref=node.get("ref"), metadata={_BUILDS: node["cls"]}
            )
        return node

    return _rewritten(schema, built)


def failing_fast(compiled: Any) -> Any:
    """A copy of a compiled validator in which each collection stops at its first invalid member.

    It is made as unpickling would make it, which keeps the config. Older releases of pydantic
    then reuse each model's own validator, so there it changes only collections outside models.
    """
    # A plugin puts a wrapper around the validator, which hands on this method unchanged.
    rebuild, (schema, *options) = compiled.get_default_value.__self__.__reduce__()
    nodes = walk(schema, {}, skip=("serialization",))
    if any(node["type"] == "function-wrap" and is_users(node) for node in nodes):
        return compiled  # The user's function may act on the list of faults, so it gets them all.

    def stopping(node: Node) -> Node:
        return node | {"fail_fast": True} if node.get("type") in _CAN_FAIL_FAST else node

    return rebuild(_rewritten(schema, stopping), *options)


def _rewritten(schema: Any, rewrite: Callable[[Node], Any]) -> Any:
    """Copy a core schema, with `rewrite(node)` in place of each node."""
    copies: dict[int, Any] = {}

    def copied(part: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(map(copied, part))
        if not isinstance(part, dict):
            return part
        if id(part) not in copies:
            kept = _NOT_NODES if _is_node(part) else ()
            copy = {k: v if k in kept else copied(v) for k, v in part.items()}
            copies[id(part)] = rewrite(copy) if kept else copy
        return copies[id(part)]

    return copied(schema)


def _is_node(part: Node) -> bool:
    """False for a dict of fields by name, even if one of them is called `type`."""
    return isinstance(part.get("type"), str) or isinstance(part.get("name"), str)


def walk(
    root: Node,
    definitions: dict[str, Node],
    skip: tuple[str, ...],
    is_end: Callable[[Node], object] | None = None,
) -> Iterator[Node]:
    """Yield each node once. Models share nodes, so there can be exponentially many paths to one.

    The walk does not go below a node for which `is_end` is true.
    """
    seen: set[int] = set()
    waiting: list[Any] = [root]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list | tuple):
            waiting += part
        elif isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            if not _is_node(part):
                waiting += part.values()
                continue
            yield (node := part if "type" in part else {**part, "type": "parameter"})
            if is_end is not None and is_end(node):
                continue
            waiting += (v for k, v in part.items() if k not in _NOT_NODES and k not in skip)
            waiting.append(definitions.get(part.get("schema_ref", "")))


def strings_in(nodes: list[Node]) -> Iterator[str]:
    for node in nodes:
        waiting = [v for k, v in node.items() if k not in ("default", "metadata")]
        while waiting:
            part = waiting.pop()
            if isinstance(part, str):
                yield part
            elif isinstance(part, list | tuple) or (isinstance(part, dict) and not _is_node(part)):
                waiting += part


def field_list(node: Node) -> Node:
    """The node that lists a record's fields, or an empty dict if `node` is not a record's."""
    if node["type"] in ("model", "dataclass") and not node.get("root_model"):
        node = node["schema"]
        while node["type"] not in _FIELD_LISTS and "schema" in node:
            node = node["schema"]
    return node if node["type"] in _FIELD_LISTS else {}


def built_class(node: Node) -> Any:
    """The class of the builder that `with_builders` has put at this node, or None."""
    return (node.get("metadata") or {}).get(_BUILDS)


def is_users(node: Node) -> bool:
    """False for the functions with which pydantic implements types such as `Path`."""
    function = node.get("function")
    while isinstance(function, dict):
        function = function["function"]
    return str(getattr(function, "__module__", "")).partition(".")[0] != "pydantic"


def is_class_schema(node: Node) -> bool:
    """Whether this is the schema of a model or a dataclass, with the validators of that class."""
    inner = node
    while inner["type"].startswith("function-") and "schema" in inner and "ref" in node:
        inner = inner["schema"]
    return inner["type"] in ("model", "dataclass") or built_class(node) is not None


def owner_of_function(node: Node) -> Any:
    """The object whose method this node's validator is, or None."""
    function = node.get("function")
    return (
        getattr(function.get("function"), "__self__", None) if isinstance(function, dict) else None
    )


def changes_dump(node: Node) -> bool:
    # A dump leaves out the fields that `__post_init__` derives, and those that are `MISSING`.
    if node["type"] == "dataclass" and node.get("post_init"):
        return not all(field.init for field in dataclasses.fields(node["cls"]))
    return node["type"] in ("missing-sentinel", "json") or any(map(node.get, _CHANGES_DUMP))
