"""What must hold for any input: a library error or a sound read, and no key outside the layout."""

import json
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

from claimcheck import ClaimCheck, ClaimCheckError, Ticket
from tests.support.stores import SpyStore

SCALARS = {type(None), bool, int, float, str, bytes, Decimal, UUID, date, time, datetime, timedelta}
OUR_KEY = re.compile(
    r"claims-\d+d/(keys/[0-9a-f]{64}|\d{8}T\d{6}Z-[0-9a-f]{32}/(\d{6}|index|probe))"
    r"|(claims-\d+d/\d{8}T\d{6}Z-[0-9a-f]{32}/)?[0-9a-fA-F-]{36}"
    r"|legacy(/(?!\.\.?(/|$))[^/\0]+)+",
    re.ASCII,
)


class Scene:
    """A reader of s3://payloads/orders, whose store is in memory and records every key."""

    def __init__(self, **options):
        self.store = SpyStore()
        self.store.bucket, self.store.prefix = "payloads", "orders/"
        self.cc = ClaimCheck(self.store, lifecycle=False, pointer_keys="(?s)legacy/.*", **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cc.close()
        named = [key if isinstance(key, list) else [key] for _, key in self.store.calls]
        assert [key for keys in named for key in keys if not OUR_KEY.fullmatch(key)] == []

    def read(self, message, item_type=None, inspect=True):
        payload, count = self.cc.open(message, item_type), 0
        for item in payload:
            count += 1
            if inspect:
                require_plain(item)
        assert count == len(payload)

    def use_in_every_way(self, message):
        """The outcome of reading it, as a list or else as a body."""
        cc = self.cc
        as_list, as_body = outcome(self.read, message), outcome(cc.restore, message)
        outcome(lambda: cc.stream(message).read())
        outcome(lambda: cc.open(message, plain=json.loads).places())
        outcome(lambda: [self.read(str(page)) for page in cc.pages(message)])
        outcome(lambda: list(cc.open(message).batches(size=2, start=1)))
        if outcome(cc.ticket, message) == "accepted":
            ticket = cc.ticket(message)
            assert Ticket.parse(str(ticket)).id == ticket.id
        outcome(cc.verify, message)
        outcome(cc.renew, message, "36500d")
        outcome(cc.delete, message)
        return as_body if as_list == "InvalidTicket" else as_list


def outcome(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ClaimCheckError as error:
        assert len(str(error)) < 2_000
        assert str(error).isprintable()
        return type(error).__name__
    return "accepted"


def require_plain(value):
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) in (list, tuple, set, frozenset):
        for member in value:
            require_plain(member)
    else:
        assert type(value) in SCALARS
