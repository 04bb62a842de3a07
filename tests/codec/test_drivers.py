"""Rows with every common column type, from a real PostgreSQL, through each common driver."""

import asyncio
import dataclasses
import io
import ipaddress
import re
import subprocess
import sys
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import asyncpg
import psycopg
import psycopg2.extras
import pytest
import sqlalchemy
from pydantic import BaseModel
from sqlalchemy.ext.automap import automap_base
from sqlalchemy.orm import Session

from claimcheck import ClaimCheck, InvalidItem

COLUMNS = {
    **{"smallint": "1", "bigint": "1234567890123456789", "numeric(12, 2)": "9.90", "real": "0.5"},
    **{"double precision": "Infinity", "boolean": "t", "text": "箱", "char(3)": "a", "money": "1"},
    **{"bytea": "\\x00ff", "uuid": "12345678-1234-5678-1234-567812345678", "date": "2027-01-03"},
    **{"time": "14:00:00.000001", "timetz": "14:00+02", "timestamp": "2027-01-03 14:00"},
    **{"timestamptz": "2024-10-27 01:30Z", "interval": "1 day 2 seconds", "json": '{"a": [1.5]}'},
    **{"jsonb": '{"a": null}', "integer[]": "{{1,2},{3,NULL}}", "inet": "127.0.0.1/8"},
    **{"uuid[]": "{12345678-1234-5678-1234-567812345678}", "cidr": "::1/128", "xml": "<a/>"},
    **{"macaddr": "08:00:2b:01:02:03", "mood": "glad", "tsvector": "a b", "point": "(1,2)"},
}
NEED_CONVERT = {"int4range": "[1,5)", "tstzrange": "[2027-01-01Z,)", "bit(3)": "101"}
NAMES = {
    kind: "c_" + re.sub(r"\W+", "_", kind.replace("[]", "s")) for kind in COLUMNS | NEED_CONVERT
}
ROWS = 20


@pytest.fixture(scope="module")
def url(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("create database drivers")
        connection.execute("alter database drivers set timezone = 'Europe/Paris'")
    url = sqlalchemy.make_url(postgres_url).set(database="drivers").render_as_string(False)
    with psycopg.connect(url) as connection:
        connection.execute("create type mood as enum ('glad')")
        for table, columns in ("usual", COLUMNS), ("odd", NEED_CONVERT):
            declared = ", ".join(f"{NAMES[kind]} {kind}" for kind in columns)
            connection.execute(f"create table {table} (id integer primary key, {declared})")
            insert = f"insert into {table} values (%s{', %s' * len(columns)})"
            for number in range(ROWS):
                values = columns.values() if number % 5 else [None] * len(columns)
                connection.execute(insert, [number, *values])
    return url


def with_psycopg(factory):
    def fetch(url, table):
        with psycopg.connect(url, row_factory=factory) as connection:
            return connection.execute(f"select * from {table}").fetchall()

    return fetch


def with_psycopg2(factory):
    def fetch(url, table):
        connection = psycopg2.connect(url, cursor_factory=factory)
        psycopg2.extras.register_uuid(conn_or_curs=connection)
        with connection.cursor() as cursor:
            cursor.execute(f"select * from {table}")
            rows = cursor.fetchall()
        connection.close()
        return rows

    return fetch


def with_asyncpg(url, table):
    async def fetch():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(f"select * from {table}")
        finally:
            await connection.close()

    return asyncio.run(fetch())


def with_sqlalchemy(read):
    def fetch(url, table):
        url = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg")
        engine, base = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool), automap_base()
        base.prepare(autoload_with=engine)
        with Session(engine) as session:
            return read(session, base.classes[table]).all()

    return fetch


def orm_columns(session, mapped):
    return session.query(*(getattr(mapped, column.key) for column in mapped.__table__.c))


DRIVERS = {
    "psycopg": with_psycopg(psycopg.rows.tuple_row),
    "psycopg dicts": with_psycopg(psycopg.rows.dict_row),
    "psycopg named": with_psycopg(psycopg.rows.namedtuple_row),
    "psycopg2": with_psycopg2(None),
    "psycopg2 rows": with_psycopg2(psycopg2.extras.DictCursor),
    "psycopg2 dicts": with_psycopg2(psycopg2.extras.RealDictCursor),
    "asyncpg": with_asyncpg,
    "core": with_sqlalchemy(lambda session, mapped: session.execute(mapped.__table__.select())),
    "mappings": with_sqlalchemy(lambda s, mapped: s.execute(mapped.__table__.select()).mappings()),
    "orm columns": with_sqlalchemy(orm_columns),
}
pytestmark = pytest.mark.filterwarnings("ignore:Did not recognize type")


def as_documented(value, convert):
    """What the table of conversions promises, worked out without the library."""
    if type(value) in convert:
        return convert[type(value)](value)
    if dataclasses.is_dataclass(value):
        return dataclasses.asdict(value)
    if isinstance(value, ipaddress.IPv4Address | ipaddress.IPv6Network):
        return str(value)
    return bytes(value) if isinstance(value, memoryview) else value


def assert_arrive(rows, cc, convert):
    for source in rows, (row for row in rows):
        back = list(cc.open(cc.put(source)))
        assert len(back) == ROWS
        for row, read in zip(rows, back, strict=True):
            given = [
                as_documented(v, convert)
                for v in (row.values() if isinstance(row, Mapping) else row)
            ]
            found = list(read.values() if isinstance(read, dict) else read)
            # A time in a repeated hour equals none in another zone, so compare its text.
            assert list(map(text_of_times, found)) == list(map(text_of_times, given))


def text_of_times(value):
    return value.isoformat() if isinstance(value, date) else value


@pytest.mark.parametrize("driver", DRIVERS)
def test_rows_arrive_equal(url, store, driver):
    assert_arrive(DRIVERS[driver](url, "usual"), ClaimCheck(store), {})


@pytest.mark.parametrize("driver", DRIVERS)
def test_ranges_and_bits_arrive_or_get_a_remedy_that_works(url, store, driver):
    rows, convert = DRIVERS[driver](url, "odd"), {}
    values = rows[1].values() if isinstance(rows[1], Mapping) else rows[1]
    kinds = {type(value).__name__: type(value) for value in values}
    for _ in range(len(NEED_CONVERT)):
        try:
            ClaimCheck(store, convert=convert).put(rows)
        except InvalidItem as error:
            convert |= eval(re.search(r"convert=(\{.*\})\)", str(error))[1], kinds)
    assert convert or dataclasses.is_dataclass(kinds["Range"])  # as SQLAlchemy's is
    assert_arrive(rows, ClaimCheck(store, convert=convert), convert)


class Usual(BaseModel, from_attributes=True):
    id: int
    c_date: date | None


def test_an_orm_object_is_refused_with_a_remedy_that_works(url, cc):
    objects = with_sqlalchemy(Session.query)(url, "usual")
    with pytest.raises(InvalidItem, match="item_type with from_attributes=True"):
        cc.put(objects)
    for source in objects, (one for one in objects):
        back = cc.open(cc.put(source, item_type=Usual), Usual)
        assert list(back) == list(map(Usual.model_validate, objects))


def test_django(url):
    """In a process of its own, since Django's settings can be made only once."""
    root = Path(__file__).parents[2]
    program = "import sys; from tests.codec.test_drivers import in_django; in_django(sys.argv[1])"
    done = subprocess.run(
        [sys.executable, "-c", program, url], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def in_django(url):
    import django
    from django.conf import settings
    from django.core.management import call_command

    parts = sqlalchemy.make_url(url)
    database = {"NAME": "drivers", "USER": parts.username, "HOST": parts.host, "PORT": parts.port}
    database |= {"ENGINE": "django.db.backends.postgresql", "PASSWORD": parts.password}
    settings.configure(DATABASES={"default": database}, USE_TZ=True)
    django.setup()
    call_command("inspectdb", "usual", stdout=(printed := io.StringIO()))
    source = printed.getvalue()
    exec(source.replace("managed = False", "app_label = 'shop'"), names := {"__name__": "shop"})
    objects, cc = names["Usual"].objects.order_by("id"), ClaimCheck("memory://")
    for query in objects.values(), objects.values_list(), objects.values_list(named=True):
        assert_arrive(query, cc, {})
    with pytest.raises(InvalidItem, match=r"has type shop\.Usual.*\.values\(\)"):
        cc.put(objects)
    expected = list(map(Usual.model_validate, objects))
    assert list(cc.open(cc.put(objects.iterator(), item_type=Usual), Usual)) == expected
    assert list(cc.open(cc.put(objects.values_list(named=True)), Usual)) == expected
