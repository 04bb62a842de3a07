import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
import pytest
import sqlalchemy
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

from claimcheck import Ledger
from tests.ledger.consumers import open_consumer
from tests.ledger.databases import connect, insert_lines, lines_in, query, spelled_for, with_tables
from tests.support.servers import running

only = pytest.mark.parametrize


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


@only("kind", ["sqlite-session", "postgres-session", "mysql-session"])
def test_a_scoped_session_is_followed_after_remove_and_into_threads(cc, consumer, url):
    session = scoped_session(sessionmaker(consumer.connection.get_bind()))
    ledger = Ledger(session, "orders")

    def apply(batch):
        session.execute(sqlalchemy.text(spelled_for(url, insert_lines(batch))))

    def handle(start):
        ledger.process(cc.open(cc.put(range(start, start + 20))), apply)
        session.remove()

    handle(0), handle(20)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(handle, [40, 60, 80]))
    assert lines_in(url) == list(range(100))


@only("kind", ["postgres-driver", "postgres-asyncdriver"])
def test_psycopg_works_behind_pgbouncer(cc, kind, postgres_url):
    name = f"test_{uuid.uuid4().hex}"
    with connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    port = urlsplit(postgres_url).port
    with running("pgbouncer", POSTGRES_PORT=port) as bouncer, ExitStack() as stack:
        url = with_tables(f"{bouncer}/{name}")
        for start in 0, 100:  # psycopg prepares a statement after five uses
            open_consumer(url, kind, stack).process(cc.open(cc.put(range(start, start + 100))))
        assert lines_in(url) == list(range(200))


@only("kind", ["postgres-driver"])
def test_statements_are_prepared_where_no_pooler_is_in_between(cc, consumer):
    consumer.process(cc.open(cc.put(range(100))))
    prepared = consumer.execute("SELECT statement FROM pg_prepared_statements").fetchall()
    assert any("INTO claimcheck_batches" in statement for (statement,) in prepared)


@only("kind", ["postgres-driver"])
def test_a_worker_needs_no_grant_to_change_or_delete_a_record(cc, new_consumer, url, sent):
    owner, worker, role = new_consumer(), new_consumer(), f"test_{uuid.uuid4().hex}"
    first, later = (sent(d, [30], idempotency_key="k", store="memory://") for d in (100, 1))
    owner.ledger.process(cc.open(first), len)
    assert owner.ledger.prune() == 1
    query(
        url,
        f"""CREATE ROLE {role}; GRANT USAGE ON SCHEMA {url.rpartition("%3D")[2]} TO {role};
        GRANT SELECT, INSERT, UPDATE ON claimcheck_payloads TO {role};
        GRANT SELECT, INSERT ON claimcheck_batches, lines, completions TO {role};
        GRANT SELECT ON claimcheck_pruned TO {role}""",
    )
    worker.execute(f"SET ROLE {role}")
    worker.end()
    for ticket in [*cc.pages(cc.put(range(25))), cc.put(range(25, 30)), later] * 2:
        worker.process(cc.open(ticket))
    assert lines_in(url) == list(range(31))


@only("kind", ["postgres-driver"])
def test_pipeline_mode_works_inside_apply_and_is_refused_around_it(cc, consumer, url):
    def apply(batch):
        with consumer.connection.pipeline():
            consumer.apply(batch)

    consumer.ledger.process(cc.open(cc.put(range(15))), apply)
    with consumer.connection.pipeline(), pytest.raises(RuntimeError, match="pipeline"):
        consumer.process(cc.open(cc.put([15])))
    assert lines_in(url) == list(range(15))


def test_importing_the_ledger_imports_no_driver():
    code = "import sys; from claimcheck import Ledger; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlite3", "psycopg", "sqlalchemy", "django", "asyncpg"} & set(loaded)
