from decimal import Decimal

import pytest

from claimcheck import PayloadMissing, Ticket
from tests.cli.running import error, text


def test_each_shape_is_what_it_says(folder, local):
    sample = '{"price": 1.50, "note": "x"}'
    sizes = ("--batch-size", 5_000)
    sizes += ("--items", 12_000, "--field-bytes", 9 << 20, "--max-message-bytes", 4_000)
    printed = text("drill", folder, "--item", sample, "--header", '{"order": 1}', *sizes)
    tickets = {t.header["drill"]: t for t in map(Ticket.parse, printed.splitlines())}
    assert all(len(str(t)) <= 4_000 and t.header["order"] == 1 for t in tickets.values())

    with pytest.raises(PayloadMissing, match="batch 1"):
        list(local.open(tickets.pop("missing-blob")))
    items = {shape: list(local.open(ticket)) for shape, ticket in tickets.items()}
    assert items["empty"] == []
    assert items["one"] == [{"price": Decimal("1.50"), "note": "x"}]
    assert items["many"] == items["one"] * 12_000
    assert [len(item["note"]) for item in items["huge-field"]] == [9 << 20]
    assert [blob.count for blob in tickets["over-batch"].blobs] == [5_000, 1]
    assert {"", "\x00"} < {item["note"] for item in items["odd-text"]}
    over = tickets["over-message"]
    assert over.data is None and 3_500 < over.stored_bytes * 4 / 3 < 4_000


def test_chosen_shapes_come_in_order(folder):
    printed = text("drill", folder, "--shape", "one", "--shape", "empty")
    assert [Ticket.parse(line).count for line in printed.splitlines()] == [1, 0]
    assert "text field" in error("drill", folder, "--item", '{"n": 1}', status=2)
