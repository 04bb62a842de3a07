"""Validation at the producer: store what a reader with the same item type will get back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from .._limits import Limits
from ..errors import InvalidItem
from .comparison import difference, is_record
from .decoder import decode_item
from .encoder import Encoder
from .models import simplify
from .validate_on_read import invalid_item, validator_for


def vetter(item_type: Any, limits: Limits) -> Callable[[Any, int], Any]:
    validate, encoder = validator_for(item_type), Encoder(limits)

    def as_read(value: Any, index: int) -> Any:
        """Also a copy, which validators are free to change."""
        return decode_item(encoder.encode(value, index))

    def vet(item: Any, index: int) -> Any:
        try:
            given = as_read(item, index)
        except InvalidItem:
            if is_record(item):
                raise
            given = simplify(item)  # validation may yet make it storable
        try:
            valid = validate(given)
        except ValidationError as error:
            raise invalid_item(index, error, item_type) from None
        if is_record(item) and isinstance(item, type(valid)):
            if difference(item, valid) is None:
                return item
        else:
            # A validator that changes or rejects its own output must run only once: at the reader.
            for stored in (simplify(valid), item):
                with suppress(Exception):
                    if difference(valid, validate(as_read(stored, index))) is None:
                        return stored
        raise InvalidItem(
            f"item {index} would not come back as it is through `item_type`;"
            " look for a subclass with more fields, or a validator that changes its own output"
        )

    return vet
