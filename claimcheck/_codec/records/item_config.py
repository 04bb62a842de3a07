"""Apply a model's `model_config` to the items of its `Payload` fields, as `list[X]` would."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NewType

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from .kinds import bytes_encoding_in

# With `arbitrary_types_allowed`, pydantic would demand instances where the codec builds them.
_NOT_FOR_ITEMS = ("arbitrary_types_allowed", "title", "defer_build", "frozen")


class ConfiguredType:
    """An item type together with the config of the model that holds the list."""

    def __init__(self, declared: Any, config: Any) -> None:
        # An adapter refuses a config for a dataclass or a TypedDict, but not for a name for one.
        name_for: Any = NewType
        self.adapter: TypeAdapter[Any] = TypeAdapter(name_for("item", declared), config=config)
        self.bytes_encoding = bytes_encoding_in(config)
        self._arguments = declared, config

    def __reduce__(self) -> tuple[Any, ...]:
        return ConfiguredType, self._arguments


def with_config(declared: Any, config: Mapping[str, Any]) -> Any:
    """What to validate items as. A model keeps its own config, also inside a `list[X]`."""
    config = {name: value for name, value in config.items() if name not in _NOT_FOR_ITEMS}
    if not config or (isinstance(declared, type) and issubclass(declared, BaseModel)):
        return declared
    try:
        configured = ConfiguredType(declared, config)
    except PydanticUserError:  # an attrs class or a Struct, inside which pydantic does not look
        return declared
    return configured if configured.adapter.pydantic_complete else declared
