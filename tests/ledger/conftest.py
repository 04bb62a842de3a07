from contextlib import ExitStack, closing

import pytest
import sqlalchemy
from sqlalchemy.orm import Session

from claimcheck import Ledger
from tests.ledger import databases

KINDS = [
    f"{dialect}-{style}"
    for dialect in ("sqlite", "postgres")
    for style in ("driver", "autocommit", "connection", "session")
]


class Consumer:
    """An application on one connection, which saves whole numbers."""

    def __init__(self, url, style, name, stack):
        self.style = style
        if style in ("connection", "session"):
            engine = sqlalchemy.create_engine(
                url.replace("postgresql:", "postgresql+psycopg:"),
                connect_args={"timeout": 60} if url.startswith("sqlite") else {},
            )
            stack.callback(engine.dispose)
            connection = engine.connect() if style == "connection" else Session(engine)
        elif url.startswith("sqlite"):
            level = None if style == "autocommit" else ""
            connection = databases.connect(url, isolation_level=level, check_same_thread=False)
        else:
            connection = databases.connect(url, autocommit=style == "autocommit")
        self.connection = stack.enter_context(closing(connection))
        self.ledger = Ledger(connection, name)

    def execute(self, statement):
        wrapped = self.style in ("connection", "session")
        return self.connection.execute(sqlalchemy.text(statement) if wrapped else statement)

    def apply(self, batch):
        self.execute(databases.insert_lines(batch))

    def complete(self):
        self.execute(databases.INSERT_COMPLETION)

    def process(self, payload):
        return self.ledger.process(payload, self.apply, self.complete)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def url(kind, request, tmp_path):
    if kind.startswith("sqlite"):
        return databases.new_sqlite(tmp_path)
    return databases.new_postgres(request.getfixturevalue("postgres_url"))


@pytest.fixture
def new_consumer(kind, url):
    with ExitStack() as stack:
        yield lambda name="orders": Consumer(url, kind.split("-")[1], name, stack)


@pytest.fixture
def consumer(new_consumer):
    return new_consumer()
