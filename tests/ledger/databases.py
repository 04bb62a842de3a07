"""One empty database on each server, and what another connection sees in it."""

import re
import sqlite3
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pymysql


def new_sqlite(folder):
    return with_tables(f"sqlite:///{folder}/{uuid.uuid4().hex}.db")


def new_postgres(server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return with_tables(f"{server}?options=-csearch_path%3D{name}")


def new_mysql(server):
    name = f"test_{uuid.uuid4().hex}"
    query(server, f"CREATE DATABASE {name}")
    return with_tables(f"{server}/{name}")


def with_tables(url):
    """No unique keys, so that a second insert shows."""
    query(url, "CREATE TABLE lines (n BIGINT)")
    query(url, "CREATE TABLE completions (lines BIGINT)")
    return url


def connect(url, **options):
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60, **options)
    if url.startswith("mysql"):
        at = urlsplit(url)
        where = {"host": at.hostname, "port": at.port, "database": at.path[1:] or None}
        return pymysql.connect(**where, user=at.username, ssl_disabled=True, **options)
    return psycopg.connect(url, **options)


def spelled_for(url, statement):
    return re.sub(r"\blines\b", "`lines`", statement) if url.startswith("mysql") else statement


def query(url, statement):
    with closing(connect(url)) as connection:
        cursor = connection.cursor()
        cursor.execute(spelled_for(url, statement))
        rows = list(cursor.fetchall()) if cursor.description else None
        connection.commit()
        return rows


def lines_in(url):
    return [n for (n,) in query(url, "SELECT n FROM lines ORDER BY n")]


def completions_in(url):
    """The number of lines that each completion saw."""
    return [n for (n,) in query(url, "SELECT lines FROM completions")]


def someone_waits(url):
    """How many wait for a lock. MariaDB renews its answer only after 0.1 s without a question."""
    if url.startswith("mysql"):
        waiting = "information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"
        return query(url, f"SELECT count(*) FROM {waiting}")[0][0]
    return query(url, "SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0]


def insert_lines(batch):
    return "INSERT INTO lines VALUES " + ", ".join(f"({n:d})" for n in batch)


INSERT_COMPLETION = "INSERT INTO completions SELECT count(*) FROM lines"
