"""DuckDB 1.x streams differently from later versions. Each test runs it in a process of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PRELUDE = """
import asyncio, threading, time
import duckdb, pyarrow as pa
from claimcheck import ClaimCheck
from claimcheck.stores import MemoryStore
assert duckdb.__version__.startswith("1.")
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duckdb")
    install = ["install", "--quiet", "--no-deps", "--target", folder, "duckdb<2"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])

    def run(program):
        done = subprocess.run(
            [sys.executable, "-c", PRELUDE + program],
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[:2000]
        return done.stdout.split()

    return run


def test_of_two_queries_at_once_on_one_connection_neither_is_stored_short(run):
    program = """
async def main(cc):
    queries = [duckdb.sql(f"select range, {n} from range(2_500_000)") for n in (1, 2)]
    for result in await asyncio.gather(*map(cc.aput, queries), return_exceptions=True):
        print(getattr(result, "count", type(result).__name__))
asyncio.run(main(ClaimCheck("memory://")))
"""
    assert sorted(run(program)) in (["2500000", "RuntimeError"], ["2500000", "2500000"])


def test_a_stream_that_another_query_ends_is_refused_and_a_cursor_avoids_that(run):
    program = """
db = duckdb.connect()
class Interfering(MemoryStore):
    lock = threading.Lock()
    def put(self, *arguments, **options):
        with self.lock:
            db.sql("select 1").fetchall()
        return super().put(*arguments, **options)
cc = ClaimCheck(Interfering())
try:
    print(cc.put(db.sql("from range(30_000_000)")).count)
except (RuntimeError, OSError):  # DuckDB notices by itself if it is in the middle of a fetch.
    print("refused")
print(cc.put(db.cursor().sql("from range(3_000_000)")).count)
"""
    assert run(program) == ["refused", "3000000"]


def test_a_stream_that_ends_before_its_first_row_does_not_pass_for_an_empty_one(run):
    program = """
from claimcheck._codec.tables.sources import chunks_of
chunks = chunks_of(duckdb.sql("from range(3_000_000)"))
duckdb.sql("select 1").fetchall()
try:
    print(sum(map(len, chunks.batches)))
except RuntimeError as error:
    print("cursor()" in str(error))
"""
    assert run(program) == ["True"]


def test_a_relation_is_streamed(run):
    """The query fails near its end, so a blob is stored only if sending began before that."""
    program = """
class Counting(MemoryStore):
    puts = 0
    def put(self, *arguments, **options):
        self.puts += 1
        return super().put(*arguments, **options)
# With more threads, DuckDB sometimes reports "Interrupted!" in place of the query's error.
duckdb.execute("set threads = 1")
query = "select if(range < 5_000_000, range, error('late')) from range(5_000_001)"
try:
    ClaimCheck(store := Counting(), lifecycle=False).put(duckdb.sql(query))
except Exception as error:
    print("late" in str(error), store.puts > 1)
"""
    assert run(program) == ["True", "True"]


def test_relations_arrive_as_duckdb_exports_them(run):
    program = """
from pydantic import BaseModel
from claimcheck import Payload
cc, db = ClaimCheck("memory://"), duckdb.connect()
db.execute("create table t as select range as n from range(300_000)")
for query in [
    "select n, n, 'a'::enum('b', 'a'), [n], {'x': null} from t order by 1 desc",
    "select n, uuid '00000000-0000-0000-0000-000000000001', now() from t where n < 0",
    "describe t",
]:
    print(pa.table(cc.open(cc.put(db.sql(query)))).equals(pa.table(db.sql(query))))
class Report(BaseModel):
    a: Payload[dict]
    b: Payload[dict]
report = cc.loads(cc.dumps(Report(a=db.sql("from t"), b=db.sql("from t limit 5"))), Report)
print(len(report.a), len(report.b))
"""
    assert run(program) == ["True", "True", "True", "300000", "5"]


def test_a_reader_on_a_cursor_of_its_own_streams_whole(run):
    program = """
db = duckdb.connect()
reader = db.cursor().execute("from range(300_000)").to_arrow_reader(100_000)
db.sql("select 1").fetchall()
print(ClaimCheck("memory://").put(reader).count)
"""
    assert run(program) == ["300000"]


def test_the_process_exits_cleanly_after_a_query_that_stops_early(run):
    program = """
class Slow(MemoryStore):
    def get(self, *arguments, **options):
        time.sleep(0.02)
        return super().get(*arguments, **options)
cc = ClaimCheck(Slow(), batch_size=1000)
payload = cc.open(cc.put(pa.table({"n": range(400_000)})))
print(len(duckdb.sql("from payload limit 1").fetchall()))
"""
    assert [run(program) for _ in range(3)] == [["1"]] * 3
