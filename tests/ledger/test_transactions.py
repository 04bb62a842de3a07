from contextlib import suppress
from functools import partial

import psycopg
import pytest

from claimcheck import Progress
from tests.ledger.consumers import KINDS, ONE_OF_EACH, Crash, crash
from tests.ledger.databases import completions_in, lines_in, query

only = pytest.mark.parametrize
POSTGRES = [kind for kind in KINDS if "postgres" in kind]
OTHERS = [kind for kind in KINDS if kind not in POSTGRES]
UNGUARDED = [kind for kind in ONE_OF_EACH if kind in OTHERS]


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
    if ending == "commit" and kind in ("sqlite-driver", "sqlite-autocommit"):
        with pytest.raises(RuntimeError, match="committed by itself"):  # nothing could prevent it
            consumer.process(cc.open(ticket))
        query(url, "DELETE FROM claimcheck_batches WHERE batch = 0")
        query(url, "DELETE FROM lines")
    elif ending == "rollback" and kind in ("sqlite-autocommit", "postgres-asyncpg"):
        query(url, "DELETE FROM lines")  # the second half committed at once
    consumer.process(cc.open(ticket))
    assert lines_in(url) == list(range(20))


@only("kind", POSTGRES)
@only("errors", [(), Exception], ids=["raised", "swallowed"])
def test_on_postgresql_no_sql_can_commit_half_of_the_work(cc, consumer, url, errors):
    def commit(work, *given):
        work(*given)
        with suppress(errors):
            consumer.execute("COMMIT")

    ticket, apply, complete = cc.put(range(10)), consumer.apply, consumer.complete
    for callbacks in [partial(commit, apply)], [apply, partial(commit, complete)]:
        with pytest.raises(RuntimeError, match="ended"):
            consumer.ledger.process(cc.open(ticket), *callbacks)
    assert consumer.process(cc.open(ticket)) == (0, 1, True)
    assert (lines_in(url), completions_in(url)) == (list(range(10)), [10])


@only(("kind", "then"), [(kind, crash) for kind in UNGUARDED] + [(kind, str) for kind in OTHERS])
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


@only("kind", UNGUARDED)
def test_half_a_completion_does_not_count(cc, consumer, url):
    ticket = cc.put(range(5))
    with pytest.raises(RuntimeError, match="ended"):
        consumer.ledger.process(cc.open(ticket), consumer.apply, lambda: consumer.execute("COMMIT"))
    assert not consumer.ledger.progress(ticket).completed
    with pytest.raises(RuntimeError, match="on_complete once committed by itself"):
        consumer.process(cc.open(ticket))
    query(url, "UPDATE claimcheck_payloads SET completed = NULL")
    assert consumer.process(cc.open(ticket)) == (0, 1, True)


@only("kind", POSTGRES)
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
