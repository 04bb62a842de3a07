from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from django.db import connections, transaction
from django.test import TestCase
from django.utils.connection import ConnectionProxy

from claimcheck import Ledger
from tests.ledger.consumers import Crash
from tests.ledger.databases import lines_in

pytestmark = pytest.mark.parametrize("kind", ["sqlite-django", "postgres-django", "mysql-django"])


@pytest.fixture
def alias(consumer):
    return consumer.connection.alias


@contextmanager
def as_in_a_test_case(alias):
    case = type("Case", (TestCase,), {"databases": {alias}})
    blocks = case._enter_atomics()
    try:
        yield
    finally:
        case._rollback_atomics(blocks)


def test_hooks_run_after_each_commit_and_not_after_a_rollback(cc, consumer, alias, url):
    seen = []

    def apply(batch):
        consumer.apply(batch)
        transaction.on_commit(lambda: seen.append(len(lines_in(url))), alias)
        if 20 in batch:
            raise Crash

    with pytest.raises(Crash):
        consumer.ledger.process(cc.open(ticket := cc.put(range(25))), apply)
    consumer.ledger.process(
        cc.open(ticket),
        consumer.apply,
        lambda: transaction.on_commit(lambda: seen.append(consumer.ledger.progress(ticket)), alias),
    )
    assert seen == [10, 20, (3, 3, 25, True, True)]


def test_apply_may_nest_atomic_but_not_roll_back_quietly(cc, consumer, alias, url):
    def nested(batch):
        with suppress(Exception), transaction.atomic(alias):
            consumer.apply([99])
            consumer.execute("SELECT * FROM nowhere")
        consumer.apply(batch)

    ticket = cc.put(range(5))
    with pytest.raises(RuntimeError, match="ended"):
        consumer.ledger.process(cc.open(ticket), lambda _: transaction.set_rollback(True, alias))
    assert consumer.ledger.process(cc.open(ticket), nested).applied == 1
    assert lines_in(url) == list(range(5))


def test_an_outer_atomic_block_is_refused_and_stays_usable(cc, consumer, alias, url):
    with transaction.atomic(alias):
        with pytest.raises(RuntimeError, match="transaction open"):
            consumer.process(cc.open(cc.put(range(5))))
        consumer.apply([99])
    assert lines_in(url) == [99]


def test_one_ledger_follows_the_proxy_into_threads_and_new_connections(cc, consumer, alias, url):
    ledger = Ledger(ConnectionProxy(connections, alias), "shop")

    def handle(page):
        ledger.process(cc.open(page), consumer.apply)
        connections[alias].close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(handle, cc.pages(cc.put(range(60))) * 2))
    assert lines_in(url) == list(range(60))


def test_it_runs_inside_djangos_test_case(cc, consumer, alias, kind, url):
    ticket = cc.put(range(15))
    if kind == "mysql-django":
        with as_in_a_test_case(alias), pytest.raises(RuntimeError, match="in a migration"):
            consumer.process(cc.open(ticket))
        consumer.ledger.prune()
    for _ in range(2):
        with as_in_a_test_case(alias):
            assert [consumer.process(cc.open(ticket)).applied for _ in range(2)] == [2, 0]
    assert lines_in(url) == []
