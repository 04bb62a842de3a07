"""Validation at the producer: store what a reader with the same item type will get back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from ..errors import InvalidItem
from ..limits import Limits
from .decoder import decode_item
from .encoder import Encoder
from .models import difference, simplify
from .records import is_model
from .validation import invalid_item, validator_for


def vetter(item_type: Any, limits: Limits) -> Callable[[Any, int], Any]:
    validate, encoder = validator_for(item_type), Encoder(limits)

    def read_back(value: Any, index: int) -> Any:
        return validate(decode_item(encoder.encode(value, index)))

    def as_input(item: Any, index: int) -> Any:
        """What a reader would validate: a copy, which validators are free to change."""
        if is_model(type(item)) or dataclasses.is_dataclass(item):
            return item
        try:
            return decode_item(encoder.encode(item, index))
        except InvalidItem:
            return item  # validation may yet make it storable

    def vet(item: Any, index: int) -> Any:
        try:
            valid = validate(as_input(item, index))
            try:
                plain = simplify(valid)
                if difference(valid, read_back(plain, index)) is None:
                    return plain
            except (InvalidItem, ValidationError):
                pass
            # A validator that changes its own output must run only once: at the reader.
            if difference(valid, read_back(item, index)) is None:
                return item
        except ValidationError as error:
            raise invalid_item(index, error) from None
        raise InvalidItem(
            f"item {index} would not come back as it is through `item_type`;"
            " look for a subclass with more fields, or a validator that changes its own output"
        )

    return vet
