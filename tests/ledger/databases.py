"""One empty database, reached through each kind of connection."""

import sqlite3
import uuid
from contextlib import closing

import psycopg


def new_sqlite(folder):
    return with_tables(f"sqlite:///{folder}/{uuid.uuid4().hex}.db")


def new_postgres(server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return with_tables(f"{server}?options=-csearch_path%3D{name}")


def with_tables(url):
    """No unique keys, so that a second insert shows."""
    query(url, "CREATE TABLE lines (n BIGINT)")
    query(url, "CREATE TABLE completions (lines BIGINT)")
    return url


def connect(url, **options):
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60, **options)
    return psycopg.connect(url, **options)


def query(url, statement):
    """What another connection sees."""
    with closing(connect(url)) as connection, connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def lines_in(url):
    return [n for (n,) in query(url, "SELECT n FROM lines ORDER BY n")]


def completions_in(url):
    """The number of lines that each completion saw."""
    return [n for (n,) in query(url, "SELECT lines FROM completions")]


def insert_lines(batch):
    return "INSERT INTO lines VALUES " + ", ".join(f"({n:d})" for n in batch)


INSERT_COMPLETION = "INSERT INTO completions SELECT count(*) FROM lines"
