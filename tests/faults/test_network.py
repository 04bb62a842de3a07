"""Faults between the library and Ceph. `python -m benchmarks.faults` does many more runs."""

import pytest

from claimcheck import ClaimCheck, StoreUnavailable
from tests.faults import weather
from tests.support.proxy import Proxy

ITEMS = list(range(100))
pytestmark = pytest.mark.parametrize("sdk", ["boto3", "minio"])


@pytest.fixture
def proxy(rgw_url):
    with Proxy(rgw_url) as proxy:
        yield proxy


@pytest.mark.slow
def test_seeded_runs_end_in_the_exact_items_or_the_right_error(rgw_url, sdk):
    seeds = [seed for seed, mix in enumerate(weather.MIXES) if sdk in mix]
    outcomes = {outcome for _, outcome in weather.run_all(rgw_url, seeds, parallel=8)}
    assert [outcome for outcome in outcomes if outcome.startswith("FAILED")] == []
    assert {"exact", "StoreMisconfigured"} < outcomes


@pytest.mark.parametrize("fault", ["cut", "altered", "drip", "stall"])
def test_a_transfer_that_never_succeeds_is_not_called_corrupt(bucket, proxy, sdk, fault):
    with ClaimCheck(bucket.store(), inline=False) as cc:
        ticket = cc.put(ITEMS)
    proxy.decide = lambda request: fault
    with ClaimCheck(bucket.via(proxy.url).store(sdk), timeout="0.4s") as cc:
        with pytest.raises(StoreUnavailable):
            next(iter(cc.open(ticket)))
        proxy.decide = lambda request: None
    with ClaimCheck(cc.store) as cc:
        assert list(cc.open(ticket)) == ITEMS


@pytest.mark.parametrize("fault", ["lost", "lost-500"])
def test_a_record_whose_reply_was_lost_keeps_its_blobs(bucket, proxy, sdk, fault):
    pending = [fault]
    proxy.decide = lambda r: pending.pop() if pending and "/keys/" in r.path else None
    with ClaimCheck(bucket.via(proxy.url).store(sdk), batch_size=50, inline=False) as cc:
        ticket = cc.put(ITEMS, idempotency_key="key")
        assert not pending
        assert cc.put(ITEMS, idempotency_key="key") == ticket
        assert list(cc.open(ticket)) == ITEMS
    assert len(bucket.keys()) == 2 + 1


@pytest.mark.slow
def test_a_put_that_fails_after_its_record_landed_is_completed_by_the_next(bucket, proxy, sdk):
    def land_then_stall(request):
        if "/keys/" in request.path:
            proxy.decide = lambda request: "stall"
            return "lost"

    store = bucket.via(proxy.url).store(sdk)
    proxy.decide = land_then_stall
    with ClaimCheck(store, batch_size=50, timeout="3s") as cc, pytest.raises(StoreUnavailable):
        cc.put(ITEMS, idempotency_key="key")
    first = bucket.keys()
    proxy.decide = lambda request: None
    with ClaimCheck(store, batch_size=50) as cc:
        assert list(cc.open(cc.put(ITEMS, idempotency_key="key"))) == ITEMS
    assert len(first) == 3 and bucket.keys() == first
