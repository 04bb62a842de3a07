"""Get at a message as an operator has it: pasted, in a file, or in the output of a queue's tool."""

from __future__ import annotations

import json
import os
import sys
from typing import IO, Any

import click

from .._limits import Limits
from ..errors import InvalidTicket


class InputFile(click.File):
    """A binary file, or "-"."""

    def __init__(self) -> None:
        super().__init__("rb")

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> IO[Any]:
        if value == "-" and sys.stdin is None:
            self.fail("standard input is closed; give a file, or pipe one in", param, ctx)
        return super().convert(value, param, ctx)


def read_message(argument: str) -> str:
    """`argument` is the message itself, the name of a file, or "-"."""
    limits = Limits()
    if argument != "-" and not os.path.exists(argument):
        if not argument.lstrip().startswith(("{", "[", '"')):
            raise click.BadParameter("there is no such file; give a file, the ticket's text, or -")
        return _body(argument)
    file = InputFile().convert(argument, None, click.get_current_context())
    data = file.read(limits.max_message_bytes + 1)
    if len(data) > limits.max_message_bytes:
        raise limits.exceeded("max_message_bytes", "the size of the message")
    return _body(data.decode("utf-8-sig", "surrogateescape"))


def _body(text: str) -> str:
    """The body in an SQS reply, a Lambda event or a JSON string. SNS is left to the library."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return text
    match found:
        case {"claimcheck": _}:
            return text
        case {"Messages": [*records]} | {"Records": [*records]}:
            if len(records) != 1:
                raise InvalidTicket(f"the input holds {len(records)} messages; give exactly one")
            found = records[0]
    match found:
        case str(body) | {"Body": str(body)} | {"body": str(body)}:
            return body
        case {"Sns": {"Message": str(body)}}:
            return body
    return text
