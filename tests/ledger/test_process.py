import json
import random
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

from claimcheck import (
    ClaimCheck,
    InvalidTicket,
    KeyConflict,
    Ledger,
    PayloadMissing,
    Processed,
    Progress,
)
from tests.ledger.consumers import KINDS, ONE_OF_EACH
from tests.ledger.databases import completions_in, connect, lines_in, query
from tests.support.stores import blob_key

only = pytest.mark.parametrize


class Crash(Exception):
    pass


def crash(*_):
    raise Crash


def test_a_redelivery_applies_and_fetches_nothing(cc, store, consumer, url):
    ticket = cc.put(range(35))
    assert consumer.process(cc.open(ticket)) == Processed(applied=4, skipped=0, completed=True)
    store.calls.clear()
    again = cc.open(ticket)
    assert consumer.process(again) == Processed(applied=0, skipped=4, completed=False)
    assert (store.calls, again.unfinished) == ([], False)
    assert (lines_in(url), completions_in(url)) == (list(range(35)), [35])


def test_a_failed_batch_leaves_nothing_and_the_retry_starts_there(cc, store, consumer, url):
    ticket = cc.put(range(35))

    def fail_in_third(batch):
        consumer.apply(batch)
        if 20 in batch:
            raise Crash

    with pytest.raises(Crash):
        consumer.ledger.process(cc.open(ticket), fail_in_third, consumer.complete)
    assert (lines_in(url), completions_in(url)) == (list(range(20)), [])
    assert consumer.ledger.progress(str(ticket)) == Progress(2, 4, 20, False, False)
    store.calls.clear()
    payload = cc.open(ticket)
    assert consumer.process(payload) == Processed(2, 2, True)
    assert set(store.called("get")) == {blob_key(ticket, 2), blob_key(ticket, 3)}
    assert not payload.unfinished
    assert consumer.ledger.progress(ticket) == Progress(4, 4, 35, True, True)
    assert lines_in(url) == list(range(35))


@only("kind", ONE_OF_EACH)
def test_pages_whole_and_renewed_tickets_mix(cc, consumer, url):
    ticket = cc.put(range(95))
    renewed = cc.renew(ticket, "90d")
    parts = [cc.pages(ticket)[7], cc.pages(renewed, 3)[2], cc.pages(ticket, 4)[0], renewed, ticket]
    assert [consumer.process(cc.open(part)) for part in parts] == [
        (1, 0, False),
        (2, 1, False),
        (4, 0, False),
        (3, 7, True),
        (0, 10, False),
    ]
    assert (lines_in(url), completions_in(url)) == (list(range(95)), [95])


@only("kind", ["sqlite-driver", "postgres-driver"])
@only("last", [0, 3, 7])
@only("step", [1, -1])
def test_completion_waits_for_the_last_page_wherever_it_lies(cc, consumer, url, last, step):
    pages = cc.pages(cc.put(range(80)))
    final = pages.pop(last)
    assert not any(consumer.process(cc.open(page)).completed for page in pages[::step] * 2)
    assert consumer.process(cc.open(final)).completed
    assert completions_in(url) == [80]


def test_any_page_completes_after_a_failed_completion(cc, new_consumer, url):
    first, second = new_consumer(), new_consumer()
    pages = cc.pages(cc.put(range(20)))
    first.process(cc.open(pages[0]))
    with pytest.raises(Crash):
        first.ledger.process(cc.open(pages[1]), first.apply, lambda: crash(first.complete()))
    assert first.ledger.progress(pages[0]) == Progress(2, 2, 20, True, False)
    assert second.process(cc.open(pages[0])) == (0, 1, True)
    assert first.process(cc.open(pages[1])) == (0, 1, False)
    assert completions_in(url) == [20]


@only("kind", ONE_OF_EACH)
@only("items", [[], [7]])
def test_empty_and_inline_payloads_complete_once(store, consumer, url, items):
    cc = ClaimCheck(store)
    [page] = cc.pages(cc.put(items))
    assert consumer.ledger.progress(page) == Progress(0, len(items), 0, False, False)
    assert [consumer.process(cc.open(page)).completed for _ in range(2)] == [True, False]
    assert (lines_in(url), completions_in(url)) == (items, [len(items)])


@only("kind", ONE_OF_EACH)
def test_consumers_are_apart_and_their_names_stay_text(cc, new_consumer, url):
    ticket = cc.put(range(5))
    for name in ["billing", "Billing", "billing ", "o'; DROP TABLE lines; -- %s :id é📦"] * 2:
        new_consumer(name).process(cc.open(ticket))
    assert completions_in(url) == [5, 10, 15, 20]


def test_racing_workers_on_a_database_without_tables(cc, new_consumer, url):
    pages, start = cc.pages(cc.put(range(120))), threading.Barrier(4)

    def work(consumer, seed):
        start.wait()
        return [consumer.process(cc.open(p)) for p in random.Random(seed).sample(pages, 12)]

    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(work, [new_consumer() for _ in range(4)], range(4)))
    assert sum(done.applied for run in runs for done in run) == 12
    assert (lines_in(url), completions_in(url)) == (list(range(120)), [120])


@only("kind", ["postgres-driver"])
def test_a_page_waits_for_no_other_page_and_not_for_its_parent(cc, new_consumer, url):
    first, second = new_consumer(), new_consumer()
    second.execute("SET lock_timeout = '2s'")
    second.connection.commit()
    pages = cc.pages(cc.put(range(30)))

    def apply_another_meanwhile(batch):
        with closing(connect(url)) as holder:
            holder.execute("SELECT * FROM claimcheck_payloads FOR NO KEY UPDATE NOWAIT")
            assert second.process(cc.open(pages[1])).applied == 1

    assert first.ledger.process(cc.open(pages[0]), apply_another_meanwhile).applied == 1


@only("kind", ONE_OF_EACH)
@only("size", [24, 50], ids=["as many batches", "fewer batches"])
def test_the_same_id_in_other_batches_is_an_error(store, consumer, url, size):
    old, new = (ClaimCheck(store, batch_size=n, inline=False) for n in (20, size))
    first = old.put(range(100), idempotency_key="k")
    consumer.process(old.open(old.pages(first)[4]))
    old.delete(first)
    second = new.put(range(100), idempotency_key="k")
    assert second.id == first.id
    for ticket in [second, *new.pages(second)]:
        with pytest.raises(KeyConflict, match="other batches"):
            consumer.process(new.open(ticket))
    with pytest.raises(KeyConflict):
        consumer.ledger.progress(second)
    new.delete(second)
    assert consumer.process(old.open(old.put(range(100), idempotency_key="k"))) == (4, 1, True)
    assert lines_in(url) == list(range(100))


@only("kind", ["sqlite-driver"])
def test_only_unfinished_work_needs_its_blobs(store, consumer):
    cc = ClaimCheck(store, batch_size=1, max_message_bytes=1000)
    done, lost = cc.put(range(20)), cc.put(range(20))
    assert done.index
    consumer.process(cc.open(done))
    cc.delete(done), cc.delete(lost)
    assert consumer.process(cc.open(done)).skipped == 20
    with pytest.raises(PayloadMissing):
        consumer.process(cc.open(lost))


@only("kind", ["sqlite-driver"])
def test_skipped_batches_count_as_read_after_a_peek(cc, consumer):
    ticket = cc.put(range(30))
    consumer.process(cc.open(ticket))
    payload = cc.open(ticket)
    next(iter(payload))
    consumer.process(payload)
    assert not payload.unfinished


def test_open_work_is_neither_committed_nor_lost(cc, consumer, url):
    ticket = cc.put(range(5))
    consumer.begin()
    consumer.apply([99])
    with pytest.raises(RuntimeError, match="transaction open"):
        consumer.process(cc.open(ticket))
    with pytest.raises(RuntimeError, match="transaction open"):
        consumer.ledger.prune()
    assert consumer.ledger.progress(ticket).batches == 0
    assert lines_in(url) == []
    consumer.end()
    assert lines_in(url) == [99]


@only("ending", ["commit", "rollback"])
def test_apply_that_ends_the_transaction_halfway_is_not_applied(cc, consumer, kind, url, ending):
    def apply(batch):
        consumer.apply(batch[:5])
        consumer.end(ending)
        consumer.apply(batch[5:])

    with pytest.raises(Exception, match=r"ended|forbidden|closed transaction"):
        consumer.ledger.process(cc.open(ticket := cc.put(range(20))), apply)
    assert consumer.ledger.progress(ticket).batches == 0
    if ending == "commit" and kind in ("sqlite-driver", "sqlite-autocommit", "postgres-asyncpg"):
        with pytest.raises(RuntimeError, match="committed by itself"):  # nothing could prevent it
            consumer.process(cc.open(ticket))
        query(url, "DELETE FROM claimcheck_batches WHERE batch = 0")
        query(url, "DELETE FROM lines")
    elif kind in ("sqlite-autocommit", "postgres-asyncpg"):  # the second half committed at once
        query(url, "DELETE FROM lines")
    consumer.process(cc.open(ticket))
    assert lines_in(url) == list(range(20))


@only("then", [crash, str], ids=["fails", "returns"])
def test_half_a_batch_that_sql_committed_is_neither_skipped_nor_repeated(cc, consumer, url, then):
    def apply(batch):
        consumer.apply(batch[:5])
        then(consumer.execute("COMMIT"))

    with pytest.raises((Crash, RuntimeError)):
        consumer.ledger.process(cc.open(ticket := cc.put(range(10))), apply)
    with pytest.raises(RuntimeError, match="batch 0, once committed by itself"):
        consumer.process(cc.open(ticket))
    assert consumer.ledger.progress(ticket) == Progress(0, 1, 0, False, False)
    assert (lines_in(url), completions_in(url)) == (list(range(5)), [])


@only("kind", ONE_OF_EACH)
def test_half_a_completion_does_not_count(cc, consumer, url):
    ticket = cc.put(range(5))
    with pytest.raises(RuntimeError, match="ended"):
        consumer.ledger.process(cc.open(ticket), consumer.apply, lambda: consumer.execute("COMMIT"))
    assert not consumer.ledger.progress(ticket).completed
    with pytest.raises(RuntimeError, match="on_complete once committed by itself"):
        consumer.process(cc.open(ticket))
    query(url, "UPDATE claimcheck_payloads SET completed = NULL")
    assert consumer.process(cc.open(ticket)) == (0, 1, True)


@only("kind", [kind for kind in KINDS if "postgres" in kind])
def test_a_swallowed_database_error_does_not_pass_for_success(cc, consumer):
    def apply(batch):
        with suppress(Exception):
            consumer.execute("SELECT 1 / 0")

    with pytest.raises(RuntimeError, match="let database errors pass"):
        consumer.ledger.process(cc.open(ticket := cc.put(range(5))), apply)
    assert consumer.process(cc.open(ticket)).applied == 1


@only("kind", ["postgres-driver"])
def test_psycopg_rollback_does_not_pass_for_success(cc, consumer):
    def apply(batch):
        raise psycopg.Rollback

    with pytest.raises(RuntimeError, match="ended"):
        consumer.ledger.process(cc.open(cc.put(range(5))), apply)


@only("kind", ["sqlite-driver"])
def test_work_that_has_not_run_is_not_recorded(cc, consumer):
    async def later(batch):
        pass

    def lazy(batch):
        yield

    ticket = cc.put(range(5))
    for apply in later, lazy:
        with pytest.raises(TypeError, match="plain functions"):
            consumer.ledger.process(cc.open(ticket), apply)
    assert consumer.ledger.progress(ticket).batches == 0


@only("kind", ["sqlite-driver", "postgres-driver"])
def test_the_connections_settings_do_not_matter_and_stay(cc, consumer, kind):
    connection = consumer.connection
    if kind == "sqlite-driver":
        connection.row_factory, connection.text_factory = lambda *_: {}, bytes
    else:
        connection.row_factory = psycopg.rows.dict_row
        connection.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
    pages = cc.pages(cc.put(range(20)))
    assert [consumer.process(cc.open(page)).completed for page in pages] == [False, True]
    assert getattr(connection, "autocommit", False) is not True


@only("kind", ["sqlite-session", "postgres-session"])
def test_orm_objects_commit_with_their_record(cc, consumer, url):
    class Base(DeclarativeBase):
        pass

    class Line(Base):
        __tablename__ = "lines"
        n: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)

    session = scoped_session(sessionmaker(consumer.connection.get_bind()))
    Ledger(session, "orm").process(
        cc.open(cc.put(range(25))), lambda batch: session.add_all(Line(n=n) for n in batch)
    )
    session.remove()
    assert lines_in(url) == list(range(25))
    assert query(url, "SELECT count(*) FROM claimcheck_batches") == [(3,)]


@only("kind", ["postgres-connection", "postgres-asyncconnection", "mysql-connection"])
def test_sqlalchemy_autocommit_is_refused(cc, consumer, url):
    setting = consumer.connection.execution_options(isolation_level="AUTOCOMMIT")
    if "async" in consumer.style:
        consumer.wait(setting)
    with pytest.raises(ValueError, match="AUTOCOMMIT"):
        consumer.process(cc.open(cc.put(range(5))))
    assert lines_in(url) == []


@only("kind", ["sqlite-driver"])
def test_bad_arguments_are_named(cc, consumer):
    with pytest.raises(TypeError, match="got Engine"):
        Ledger(sqlalchemy.create_engine("sqlite://"), "orders")
    for name in ["", None, "a\0b", "x" * 201]:
        with pytest.raises(ValueError, match="consumer"):
            Ledger(sqlite3.connect(":memory:"), name)
    with pytest.raises(TypeError, match="not Ticket"):
        consumer.process(cc.put([1]))
    with pytest.raises(InvalidTicket, match="no id"):
        consumer.process(cc.open("[1]", plain=json.loads))
    without_cut = json.loads(str(cc.put(range(20))))
    del without_cut["cut"]
    with pytest.raises(InvalidTicket, match="cut"):
        consumer.process(cc.open(json.dumps(without_cut)))


def test_importing_the_ledger_imports_no_driver():
    code = "import sys; from claimcheck import Ledger; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlite3", "psycopg", "sqlalchemy", "django", "asyncpg"} & set(loaded)
