"""This release beside 0.1.0, which is installed from this repository's history."""

import os
import sqlite3
import subprocess
import sys
import textwrap
from collections import OrderedDict
from decimal import Decimal
from pathlib import Path

import pytest

from claimcheck import ClaimCheck, Encryption, KeyConflict, Ledger
from tests import test_docs
from tests.fixtures.samples import COLUMN_ITEMS, EVERY_TYPE, KEYS, LINES, Patch
from tests.support.servers import NotInstalled

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "bc75e6e"
PAGES = "api brokers cli delivery encryption guards limits mapping migration runbook stores"


def from_history(*arguments):
    done = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise NotInstalled("release 0.1.0 is not in this checkout's history")
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    commit, target = (
        from_history("rev-parse", FIRST_RELEASE).strip(),
        tmp_path_factory.mktemp("old"),
    )
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target]
    subprocess.run([*install, f"git+file://{ROOT}@{commit}"], check=True)
    return target


@pytest.fixture
def old(installed, tmp_path):
    """Runs a program under 0.1.0, with `cc` on the same folder as the tests'; gives its output."""

    def run(program, *arguments):
        preamble = f"""
            import sys, claimcheck
            from claimcheck import *
            from tests.fixtures.samples import *
            assert claimcheck.__file__.startswith({str(installed)!r})
            cc = ClaimCheck("store", batch_size=10, lifecycle=False)
        """
        code = textwrap.dedent(preamble) + textwrap.dedent(program)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), str(ROOT)])}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def cc(tmp_path):
    return ClaimCheck(tmp_path / "store", batch_size=10, lifecycle=False)


def test_it_refuses_what_is_new_and_reads_the_rest(old, cc):
    import pyarrow

    encrypted = ClaimCheck(cc.store, encryption=Encryption(KEYS), lifecycle=False)
    new = [
        cc.put(COLUMN_ITEMS["columns"]),
        cc.put([Decimal(1)]),
        cc.pages(cc.put([*LINES, Decimal(1)]))[0],
        cc.put(pyarrow.table({"a": [1]})),
        encrypted.put(LINES),
    ]
    rows = ClaimCheck(cc.store, columns=False, lifecycle=False).put(EVERY_TYPE * 9)
    program = """
        for message in sys.argv[3:]:
            try:
                cc.open(message)
            except ClaimCheckError as error:
                print(type(error).__name__)
        assert list(cc.open(sys.argv[1])) == LINES
        assert list(cc.open(sys.argv[2])) == EVERY_TYPE * 9
    """
    assert old(program, cc.put(LINES), rows, *new).split() == ["UnsupportedTicket"] * len(new)


KEYED = {
    "COLUMN_ITEMS['columns']": None,
    "[Patch(price=n) for n in range(25)]": None,
    "[{'price': n} for n in range(25)]": "Patch",
    "[(OrderedDict if n % 3 else dict)(price=n) for n in range(25)]": "Patch",
}


@pytest.mark.parametrize("items", KEYED)
def test_its_key_gives_its_ticket_and_the_ledger_applies_nothing_twice(old, cc, tmp_path, items):
    put = f"cc.put({items}, item_type={KEYED[items]}, idempotency_key='order-1')"
    first = old(f"""
        import sqlite3
        from collections import OrderedDict
        print(ticket := {put})
        Ledger(sqlite3.connect("db"), "shop").process(cc.open(cc.pages(ticket)[0]), lambda *_: None)
    """)
    names = {"COLUMN_ITEMS": COLUMN_ITEMS, "Patch": Patch, "OrderedDict": OrderedDict}
    again = eval(put, names | {"cc": ClaimCheck(cc.store, lifecycle=False)})
    assert str(again) == first
    with pytest.raises(KeyConflict):
        cc.put([{"price": 1}], item_type=Patch, idempotency_key="order-1")
    applied, database = [], sqlite3.connect(tmp_path / "db")
    Ledger(database, "shop").process(cc.open(again), lambda batch, *_: applied.extend(batch))
    database.close()
    assert len(applied) == again.count - 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["README", *(f"docs/{page}" for page in [*PAGES.split(), "task-queues", "telemetry"])]
)
def test_the_examples_in_its_docs_still_run(name, request, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(from_history("show", f"{FIRST_RELEASE}:{name}.md"))
    test_docs.run_examples(page, request, tmp_path, excerpts=False)
