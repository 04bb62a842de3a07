"""Rows that version 0.1 wrote. Never remake these files: every later version must read them."""

import json
from pathlib import Path

import pytest

from claimcheck import ClaimCheck, PayloadExpired, Progress
from tests.ledger.consumers import KINDS
from tests.ledger.databases import completions_in, lines_in, query

SAVED = Path(__file__).parent / "saved"
TICKETS = {k: json.dumps(v) for k, v in json.loads((SAVED / "tickets.json").read_text()).items()}


@pytest.fixture
def restored(url):
    for statement in (SAVED / "tables.sql").read_text().split(";")[:-1]:
        query(url, statement)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "mysql" not in kind])
def test_saved_rows_still_mean_the_same(restored, consumer, url):
    cc = ClaimCheck(SAVED / "store")
    assert consumer.process(cc.open(TICKETS["completed"])) == (0, 1, False)
    with pytest.raises(PayloadExpired):
        consumer.process(cc.open(TICKETS["pruned"]))
    assert consumer.ledger.progress(TICKETS["halfway"]) == Progress(2, 3, 15, False, False)
    assert consumer.process(cc.open(TICKETS["halfway"])) == (1, 2, True)
    assert (lines_in(url), completions_in(url)) == (list(range(10, 20)), [10])


@pytest.mark.parametrize("kind", ["sqlite-driver", "postgres-driver", "mysql-connection"])
def test_new_tables_have_every_saved_and_documented_column(cc, new_consumer, url):
    new_consumer("other").process(cc.open(cc.put([1])))
    page = (Path(__file__).parents[2] / "docs/delivery.md").read_text()
    inserts = [s for s in (SAVED / "tables.sql").read_text().splitlines() if s.startswith("INSERT")]
    for insert in inserts:
        query(url, insert)
        columns = insert[insert.index("(") + 1 : insert.index(")")].split(", ")
        assert all(f"`{name}`" in page for name in [insert.split()[2], *columns])
    assert len(inserts) == 6
