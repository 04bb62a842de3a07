import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from msgspec.structs import replace

from claimcheck import ClaimCheck, PayloadExpired
from tests.ledger.databases import completions_in, lines_in, query
from tests.support.servers import wait_until

DAY = 86_400


@pytest.fixture
def sent(store, monkeypatch):
    """An inline ticket from some days ago, which stays readable for ever."""

    def send(days, items, ttl="45d", **options):
        with monkeypatch.context() as patch:
            then = time.time() - days * DAY
            patch.setattr(time, "time", lambda: then)
            return ClaimCheck(options.pop("store", store), ttl=ttl).put(items, **options)

    return send


def test_what_was_pruned_is_refused_not_applied_again(cc, consumer, url, sent):
    old, recent = sent(100, [1]), sent(80, [2])
    for ticket in old, recent:
        consumer.process(cc.open(ticket))
    assert [consumer.ledger.prune(), consumer.ledger.prune()] == [1, 0]
    assert query(url, "SELECT payload_id FROM claimcheck_batches") == [(recent.id,)]
    for ticket in old, cc.renew(old), sent(101, [3]), sent(101, []):
        with pytest.raises(PayloadExpired, match="pruned"):
            consumer.process(cc.open(ticket))
        with pytest.raises(PayloadExpired, match="pruned"):
            consumer.ledger.progress(ticket)
    assert consumer.process(cc.open(recent)).skipped == 1
    assert consumer.process(cc.open(sent(99, [4]))).applied == 1
    assert (lines_in(url), len(completions_in(url))) == ([1, 2, 4], 3)


def test_long_lived_and_renewed_payloads_keep_their_records(cc, consumer, sent):
    lasting, renewed, old = sent(200, [1], ttl="365d"), sent(150, [2]), sent(100, [3])
    for ticket in lasting, renewed, cc.renew(renewed), old:
        consumer.process(cc.open(ticket))
    assert consumer.ledger.prune() == 1
    assert [consumer.process(cc.open(t)).skipped for t in (lasting, renewed)] == [1, 1]
    assert consumer.ledger.prune("120d") == 2
    with pytest.raises(PayloadExpired):  # the mark did not move back to the older two
        consumer.process(cc.open(old))


def test_prune_leaves_other_consumers_alone(cc, new_consumer, sent):
    ours, theirs, ticket = new_consumer("a"), new_consumer("b"), sent(10, [1])
    ours.process(cc.open(ticket)), theirs.process(cc.open(ticket))
    assert [ours.ledger.prune("11d"), ours.ledger.prune("9d")] == [0, 1]
    assert theirs.process(cc.open(ticket)).skipped == 1
    assert theirs.process(cc.open(sent(20, [2]))).applied == 1


def test_an_id_that_came_back_with_a_later_date_is_kept_by_that_date(cc, consumer, url, sent):
    """An idempotency key gives the same id again after its record has expired."""
    first, later = (sent(d, [1], idempotency_key="k", store="memory://") for d in (100, 1))
    assert (first.id, first.created < later.created) == (later.id, True)
    consumer.process(cc.open(first)), consumer.process(cc.open(later))
    assert consumer.ledger.prune("50d") == 0
    consumer.process(cc.open(later))
    assert lines_in(url) == [1]


@pytest.mark.parametrize("kind", ["postgres-driver"])
def test_a_prune_between_two_batches_refuses_the_second(cc, new_consumer, url):
    worker, janitor = new_consumer(), new_consumer()
    ticket = cc.put(range(20))
    ticket = replace(ticket, created=ticket.created - timedelta(days=2))

    def apply(batch):
        worker.apply(batch)
        assert janitor.ledger.prune("1d") == 1

    with pytest.raises(PayloadExpired):
        worker.ledger.process(cc.open(ticket), apply)
    with pytest.raises(PayloadExpired):
        worker.process(cc.open(ticket))
    assert lines_in(url) == list(range(10))


@pytest.mark.parametrize("kind", ["postgres-driver"])
def test_a_record_that_comes_and_goes_during_our_insert(cc, new_consumer, url, sent):
    slow, rival, gate = new_consumer(), new_consumer(), new_consumer()
    ticket = sent(100, [1])
    rival.ledger.prune()
    query(
        url,
        """CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF current_setting('application_name') = 'slow' THEN
                PERFORM pg_advisory_xact_lock(7);
            END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER stall BEFORE INSERT ON claimcheck_batches
        FOR EACH ROW EXECUTE FUNCTION stall()""",
    )
    slow.execute("SET application_name = slow")
    slow.connection.commit()
    gate.execute("SELECT pg_advisory_xact_lock(7)")
    with ThreadPoolExecutor(1) as pool:
        attempt = pool.submit(slow.ledger.process, cc.open(ticket), slow.apply)
        try:
            wait_until(lambda: query(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            rival.process(cc.open(ticket))
            assert rival.ledger.prune() == 1
        finally:
            gate.connection.rollback()
        with pytest.raises(PayloadExpired):
            attempt.result()
    assert lines_in(url) == [1]
