from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from claimcheck import PayloadExpired
from tests.ledger.consumers import KINDS, ONE_OF_EACH
from tests.ledger.databases import completions_in, lines_in, query, someone_waits
from tests.support.servers import wait_until

each_database = pytest.mark.parametrize("kind", ONE_OF_EACH)


@pytest.mark.parametrize(
    ("kind", "age"), [(kind, None) for kind in ONE_OF_EACH] + [(kind, "90d") for kind in KINDS]
)
def test_what_was_pruned_is_refused_not_applied_again(cc, consumer, url, sent, age):
    old, recent = sent(100, [1]), sent(80, [2])
    for ticket in old, recent:
        consumer.process(cc.open(ticket))
    assert [consumer.ledger.prune(age), consumer.ledger.prune(age)] == [1, 0]
    assert query(url, "SELECT count(*) FROM claimcheck_batches") == [(1,)]
    for ticket in old, cc.renew(old), *([sent(101, [3]), sent(101, [])] if age else []):
        with pytest.raises(PayloadExpired, match="pruned"):
            consumer.process(cc.open(ticket))
        with pytest.raises(PayloadExpired, match="pruned"):
            consumer.ledger.progress(ticket)
    assert consumer.process(cc.open(recent)).skipped == 1
    assert consumer.process(cc.open(sent(99, [4]))).applied == 1
    assert (lines_in(url), len(completions_in(url))) == ([1, 2, 4], 3)


@each_database
def test_a_live_ticket_outlasts_the_pruning_of_a_newer_payload(cc, consumer, url, sent):
    waiting, brief = sent(47, [1], ttl="90d"), sent(46, [2], ttl="1h")
    consumer.process(cc.open(brief))
    assert consumer.ledger.prune() == 1
    assert consumer.process(cc.open(waiting)).applied == 1
    assert lines_in(url) == [1, 2]


@each_database
def test_pruning_by_age_leaves_no_row_of_many_payloads(cc, consumer, url, sent):
    consumer.process(cc.open(ticket := sent(100, [1])))
    rows = ", ".join(f"('orders', '{n:032x}', 0, '', {n + 1}, {n + 1})" for n in range(450))
    columns = "consumer, payload_id, batch_count, cut, created, expires"
    query(url, f"INSERT INTO claimcheck_payloads ({columns}) VALUES {rows}")
    assert [consumer.ledger.prune(), consumer.ledger.prune("99d")] == [451, 451]
    assert query(url, "SELECT count(*) FROM claimcheck_payloads") == [(0,)]
    with pytest.raises(PayloadExpired):
        consumer.process(cc.open(ticket))


@each_database
def test_a_pruned_id_that_comes_back_with_a_later_date_is_new(cc, consumer, url, sent):
    first, later = (sent(d, [1], idempotency_key="k", store="memory://") for d in (100, 1))
    consumer.process(cc.open(first))
    assert consumer.ledger.prune() == 1
    assert [consumer.process(cc.open(t)).applied for t in (later, later, first)] == [1, 0, 0]


@each_database
def test_long_lived_and_renewed_payloads_keep_their_records(cc, consumer, sent):
    lasting, renewed, old = sent(200, [1], ttl="365d"), sent(150, [2]), sent(100, [3])
    for ticket in lasting, renewed, cc.renew(renewed), old:
        consumer.process(cc.open(ticket))
    assert consumer.ledger.prune() == 1
    assert [consumer.process(cc.open(t)).skipped for t in (lasting, renewed)] == [1, 1]
    assert consumer.ledger.prune("120d") == 2
    with pytest.raises(PayloadExpired):
        consumer.process(cc.open(old))


@each_database
def test_prune_leaves_other_consumers_alone(cc, new_consumer, sent):
    ours, theirs, ticket = new_consumer("a"), new_consumer("b"), sent(10, [1])
    ours.process(cc.open(ticket)), theirs.process(cc.open(ticket))
    assert [ours.ledger.prune("11d"), ours.ledger.prune("9d")] == [0, 1]
    assert theirs.process(cc.open(ticket)).skipped == 1
    assert theirs.process(cc.open(sent(20, [2]))).applied == 1


@each_database
def test_an_id_that_came_back_with_a_later_date_is_kept_by_that_date(cc, consumer, url, sent):
    """An idempotency key gives the same id again after its record has expired."""
    first, later = (sent(d, [1], idempotency_key="k", store="memory://") for d in (100, 1))
    assert (first.id, first.created < later.created) == (later.id, True)
    consumer.process(cc.open(first)), consumer.process(cc.open(later))
    assert consumer.ledger.prune("50d") == 0
    consumer.process(cc.open(later))
    assert lines_in(url) == [1]


@pytest.mark.parametrize("kind", ["postgres-driver", "mysql-connection", "mysql-django"])
@pytest.mark.parametrize("age", [None, "1d"])
def test_a_prune_waits_for_the_batch_under_way(cc, new_consumer, url, sent, age):
    worker, janitor, pruning = new_consumer(), new_consumer(), []
    ticket = sent(100, [1])
    worker.ledger.prune()
    register(url, ticket)

    def apply(batch):
        worker.apply(batch)
        pruning.append(pool.submit(janitor.ledger.prune, age))
        wait_until(lambda: someone_waits(url), 20, pause=0.15)

    with ThreadPoolExecutor(1) as pool:
        assert worker.ledger.process(cc.open(ticket), apply).applied == 1
    assert pruning[0].result() == 1
    with pytest.raises(PayloadExpired):
        worker.process(cc.open(ticket))
    assert (lines_in(url), query(url, "SELECT * FROM claimcheck_batches")) == ([1], [])


@pytest.mark.parametrize("kind", ["postgres-driver"])
@pytest.mark.parametrize("age", [None, "1d"])
@pytest.mark.parametrize("level", ["READ_COMMITTED", "REPEATABLE_READ"])
@pytest.mark.parametrize("table", ["claimcheck_payloads", "claimcheck_batches"])
def test_a_record_that_comes_and_goes_during_our_insert(
    cc, new_consumer, url, sent, age, level, table
):
    slow, rival, gate = new_consumer(), new_consumer(), new_consumer()
    ticket = sent(100, [1])
    rival.ledger.prune()
    if table == "claimcheck_batches":
        register(url, ticket)
    query(
        url,
        f"""CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('application_name') = 'slow' THEN
                PERFORM pg_advisory_xact_lock(7);
            END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER stall BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION stall()""",
    )
    slow.execute("SET application_name = slow")
    slow.end()
    slow.connection.isolation_level = psycopg.IsolationLevel[level]
    gate.execute("SELECT pg_advisory_xact_lock(7)")
    with ThreadPoolExecutor(2) as pool:
        attempt = pool.submit(slow.ledger.process, cc.open(ticket), slow.apply)
        try:
            wait_until(lambda: someone_waits(url))
            rival.process(cc.open(ticket))
            pruning = pool.submit(rival.ledger.prune, age)
            wait_until(lambda: pruning.done() or someone_waits(url) == 2)
        finally:
            gate.end("rollback")
        with suppress(PayloadExpired, psycopg.errors.SerializationFailure):
            assert attempt.result().applied == 0
    assert (pruning.result(), lines_in(url)) == (1, [1])


def register(url, ticket):
    """As if the payload had several batches, of which none is in yet."""
    dates = f"{ticket.created.timestamp():.0f}, {ticket.expires.timestamp():.0f}"
    row = f"'orders', '{ticket.id}', 1, '', {dates}, NULL"
    query(url, f"INSERT INTO claimcheck_payloads VALUES ({row})")
