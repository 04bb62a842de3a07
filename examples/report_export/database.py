"""The service's tables, and the way to its SQLite file."""

import sqlite3
from contextlib import closing, contextmanager

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS sales (id INTEGER PRIMARY KEY, day TEXT, sku TEXT, cents INTEGER);
CREATE INDEX IF NOT EXISTS sales_by_day ON sales (day);
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    first_day TEXT NOT NULL,
    last_day TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'waiting',
    attempts INTEGER NOT NULL DEFAULT 0,
    ticket TEXT
);
CREATE TABLE IF NOT EXISTS outbox (job TEXT PRIMARY KEY, due REAL NOT NULL DEFAULT 0);
"""


def create(path):
    with closing(sqlite3.connect(path, timeout=30)) as db:
        db.executescript(SCHEMA)


@contextmanager
def transaction(path, writes=False):
    """A writer takes the lock first, so what it has read still holds when it commits."""
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        yield db
