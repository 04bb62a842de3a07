"""`ensure_lifecycle()` merges into other people's rules, or refuses."""

import asyncio
from datetime import datetime

import pytest

from claimcheck import ClaimCheck, StoreMisconfigured, StoreUnavailable
from claimcheck._upkeep import lifecycle
from tests.expiry.buckets import LOGS, SCRATCH, configuration, ours, rule_requests, serve_rules
from tests.stores.kinds import rules_of, set_rules
from tests.support.proxy import Reply

VARIED = [
    LOGS,
    {"Filter": {"Prefix": "é &</"}, "Expiration": {"Date": datetime(2040, 1, 1)}},
    {"Filter": {"Prefix": "x"}, "Expiration": {"ExpiredObjectDeleteMarker": True}},
    {"Filter": {}, "Expiration": {"Days": 300}},
    {"Filter": {"Prefix": ""}, "Expiration": {"Days": 1}, "Status": "Disabled"},
]
AWS = ("Server", "AmazonS3")


def ensure(store, **settings):
    with ClaimCheck(store, **settings) as cc:
        return cc.ensure_lifecycle()


def logs(days):
    expiry = f"<Expiration><Days>{days}</Days></Expiration>"
    return configuration(f"<ID>logs</ID><Filter><Prefix>logs/</Prefix></Filter>{expiry}")


def test_the_server_holds_foreign_rules_as_before(any_bucket, sdk):
    set_rules(any_bucket, *VARIED)
    before, store = rules_of(any_bucket), any_bucket.store(sdk)
    assert [ensure(store), ensure(store)] == [True, False]
    with ClaimCheck(store, ttl="1d") as cc:
        assert asyncio.run(cc.aensure_lifecycle())
    after = rules_of(any_bucket)
    assert len(after) == len(VARIED) + 2
    assert {name: after[name] for name in before} == before


def test_a_rule_that_ceph_returns_malformed_is_not_written_back(bucket, watched, proxy, sdk):
    set_rules(bucket, SCRATCH)
    with pytest.raises(StoreMisconfigured, match="'theirs-0' in a form"):
        ensure(watched.store(sdk))
    assert rule_requests(proxy, "PUT") == []


def test_rules_go_back_byte_for_byte(watched, proxy, sdk):
    moves = "".join(
        f"<Transition><Days>{days}</Days><StorageClass>C{days}</StorageClass></Transition>"
        for days in (30, 90)
    )
    xml = configuration(f"<ID>a</ID><Filter><Prefix>l&#xD;/</Prefix></Filter>\n{moves}")
    minimum = "x-amz-transition-default-minimum-object-size", "varies_by_storage_class"
    serve_rules(proxy, xml, minimum)
    assert ensure(watched.store(sdk))
    [written] = rule_requests(proxy, "PUT")
    head = xml.removesuffix(b"</LifecycleConfiguration>")
    assert written.body.startswith(head + b"<Rule><ID>claimcheck-45d-")
    assert written.headers[minimum[0]] == minimum[1]


def test_rules_that_arrive_altered_are_not_written_back(bucket, watched, proxy):
    set_rules(bucket, LOGS)
    before, changes = rules_of(bucket), [b"lags/"]

    def alter_once(request, reply):
        new = changes.pop() if b"logs/" in reply.body and changes else b"logs/"
        return reply._replace(body=reply.body.replace(b"logs/", new))

    proxy.rewrite = alter_once
    assert ensure(watched.store())
    assert not changes and len(ours(bucket)) == 1
    assert rules_of(bucket)["theirs-0"] == before["theirs-0"]


def test_a_foreign_rule_that_the_write_changed_is_reported(bucket, watched, proxy, caplog):
    set_rules(bucket, LOGS)

    def widen_once_written(request, reply):
        new = b"" if rule_requests(proxy, "PUT") else b"logs/"
        return reply._replace(body=reply.body.replace(b"logs/", new))

    proxy.rewrite = widen_once_written
    with pytest.raises(StoreMisconfigured, match=r"'theirs-0' .* came back changed"):
        ensure(watched.store())
    assert "<Prefix>logs/</Prefix>" in caplog.text


def test_on_aws_the_reads_must_agree_for_a_minute(watched, proxy, sdk, monkeypatch):
    assert lifecycle._PAUSE_SECONDS * lifecycle._READS_IN_A_MINUTE == 60
    monkeypatch.setattr(lifecycle, "_PAUSE_SECONDS", 0)
    serve_rules(proxy, logs(9), AWS)
    current, stale = proxy.decide, {1, 2, 3, 10}
    old = Reply(200, logs(3), (AWS,))
    proxy.decide = lambda r: old if len(proxy.requests) in stale else current(r)
    assert ensure(watched.store(sdk))
    [written] = rule_requests(proxy, "PUT")
    assert b"<Days>9<" in written.body and proxy.requests.index(written) > 10 + 20


def test_on_aws_rules_that_never_settle_are_left_alone(watched, proxy, monkeypatch):
    monkeypatch.setattr(lifecycle, "_PAUSE_SECONDS", 0)
    proxy.decide = lambda r: Reply(200, logs(1 + len(proxy.requests) // 15), (AWS,))
    with pytest.raises(StoreUnavailable, match="keep changing"):
        ensure(watched.store("minio"))
    assert rule_requests(proxy, "PUT") == []
