"""Blobs expire by default, and other people's rules and objects come to no harm."""

import logging
from datetime import datetime, timedelta, timezone

import pytest

from claimcheck import ClaimCheck, PayloadMissing, StoreMisconfigured, StoreUnavailable
from claimcheck._expiry import rules
from claimcheck.stores import S3Store
from tests.stores.kinds import SDKS, fill, keep_versions, rules_of, set_rules
from tests.support import servers
from tests.support.proxy import Reply

TAG = {"Key": "kind", "Value": "a&b"}
LOGS = {"Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 3}}
AWKWARD = [
    {"Filter": {"And": {"Prefix": "logs/", "Tags": [TAG]}}, "Expiration": {"Days": 3}},
    {"Filter": {"And": {"Tags": [TAG, {"Key": "b", "Value": "c"}]}}, "Expiration": {"Days": 3}},
    {"Filter": {}, "Expiration": {"Days": 300}},
    {"Filter": {"Prefix": "é &</"}, "Expiration": {"Date": datetime(2040, 1, 1)}},
    {"Filter": {"Prefix": ""}, "Expiration": {"ExpiredObjectDeleteMarker": True}},
    {"Filter": {"Prefix": ""}, "Expiration": {"Days": 1}, "Status": "Disabled"},
    {
        "Filter": {"And": {"Prefix": "big/", "ObjectSizeGreaterThan": 5, "ObjectSizeLessThan": 50}},
        "NoncurrentVersionExpiration": {"NoncurrentDays": 9, "NewerNoncurrentVersions": 3},
    },
]


def put(store, times=1, **settings):
    with ClaimCheck(store, inline=False, **settings) as cc:
        return [cc.put([1]) for _ in range(times)][-1]


def rule_requests(proxy, method):
    return [r for r in proxy.requests if r.method == method and "lifecycle" in r.query]


def ours(bucket):
    return [rule for name, rule in rules_of(bucket).items() if name.startswith("claimcheck")]


def test_the_first_upload_adds_a_rule_for_its_folder_alone(any_bucket, sdk):
    put(any_bucket.store(sdk, "team"), ttl="36h")
    [rule] = rules_of(any_bucket).values()
    assert (rule["Filter"], rule["Status"]) == ({"Prefix": "team/claims-2d/"}, "Enabled")
    assert rule["Expiration"] == {"Days": 2}
    assert rule["NoncurrentVersionExpiration"] == {"NoncurrentDays": 1}


def test_the_server_holds_foreign_rules_as_before(any_bucket, sdk):
    set_rules(any_bucket, *AWKWARD)
    before, store = rules_of(any_bucket), any_bucket.store(sdk)
    for ttl in ("45d", "1d"):
        ticket = put(store, ttl=ttl)
        assert store.put(f"{ticket.folder}/000001", b"").expires < ticket.expires + timedelta(2)
    after = rules_of(any_bucket)
    assert len(after) == len(AWKWARD) + 2
    assert {name: after[name] for name in before} == before


def test_rules_go_back_byte_for_byte_with_what_no_sdk_knows(watched, proxy, sdk):
    head = (
        b'<?xml version="1.0"?>\n<LifecycleConfiguration xmlns="http://s3.amazonaws.com/doc/'
        b'2006-03-01/"><Rule><ID>a</ID><Filter><Prefix>l/</Prefix><Novel x="1">&#xD;</Novel>'
        b"</Filter><Status>Enabled</Status><Transition><Days>30</Days><StorageClass>A"
        b"</StorageClass></Transition><Transition><Days>90</Days><StorageClass>B</StorageClass>"
        b"</Transition></Rule>"
    )
    minimum = "x-amz-transition-default-minimum-object-size", "varies_by_storage_class"
    reply = Reply(200, head + b"</LifecycleConfiguration>", (minimum,))
    proxy.decide = lambda request: reply if request.method == "GET" else Reply(200)
    with ClaimCheck(watched.store(sdk)) as cc:
        assert cc.ensure_lifecycle() is True
    [written] = rule_requests(proxy, "PUT")
    assert written.body.startswith(head + b"<Rule><ID>claimcheck-45d-")
    assert written.headers[minimum[0]] == minimum[1]


def test_rules_that_arrive_altered_are_not_written_back(bucket, watched, proxy, sdk):
    set_rules(bucket, LOGS)
    before, changes = rules_of(bucket), [b"lags/"]

    def alter_once(request, reply):
        new = changes.pop() if b"logs/" in reply.body and changes else b"logs/"
        return reply._replace(body=reply.body.replace(b"logs/", new))

    proxy.rewrite = alter_once
    put(watched.store(sdk))
    assert not changes and len(ours(bucket)) == 1
    assert rules_of(bucket)["theirs-0"] == before["theirs-0"]


def test_rules_are_read_once_and_written_only_if_needed(watched, proxy, sdk):
    put(watched.store(sdk))
    proxy.requests.clear()
    put(watched.store(sdk), times=10)
    assert [r.method for r in proxy.requests if r.query] == ["GET"]


@pytest.mark.parametrize("versioned", [False, True])
def test_a_foreign_rule_of_the_same_length_will_do_unless_versions_stay(bucket, sdk, versioned):
    set_rules(bucket, {"Filter": {"Prefix": ""}, "Expiration": {"Days": 45}})
    if versioned:
        keep_versions(bucket)
    put(bucket.store(sdk))
    assert len(ours(bucket)) == versioned


@pytest.mark.parametrize("manage", [True, False])
@pytest.mark.parametrize("prefix", ["", "team/cl", "team/claims-45d/2"])
def test_a_shorter_rule_fails_the_put_and_nothing_stays(any_bucket, sdk, prefix, manage):
    set_rules(any_bucket, {"Filter": {"Prefix": prefix}, "Expiration": {"Days": 7}})
    with pytest.raises(StoreMisconfigured, match="would delete blobs before"):
        put(any_bucket.store(sdk, "team"), lifecycle=manage)
    assert any_bucket.keys() == ours(any_bucket) == []


def test_a_shorter_rule_that_comes_later_fails_the_next_put(bucket, sdk):
    with ClaimCheck(bucket.store(sdk), inline=False) as cc:
        cc.put([1])
        set_rules(bucket, {"Filter": {"Prefix": ""}, "Expiration": {"Days": 7}})
        with pytest.raises(StoreMisconfigured, match="would delete blobs before"):
            cc.put([2])
    assert len(bucket.keys()) == 1


@pytest.mark.parametrize("manage", [True, False])
def test_a_short_life_for_old_versions_is_no_short_life_for_blobs(any_bucket, sdk, manage):
    """Ceph's reply to a versioned write gives the date for old versions."""
    keep_versions(any_bucket)
    old_versions = {"Filter": {"Prefix": ""}, "NoncurrentVersionExpiration": {"NoncurrentDays": 1}}
    set_rules(any_bucket, old_versions)
    put(any_bucket.store(sdk), times=3, lifecycle=manage)
    assert len(ours(any_bucket)) == manage
    set_rules(any_bucket, old_versions | {"Expiration": {"Days": 7}})
    with pytest.raises(StoreMisconfigured, match=r"'theirs-0' .* would delete blobs"):
        put(any_bucket.store(sdk), lifecycle=manage)


def test_our_own_rule_is_trusted_where_the_rules_cannot_be_read(bucket, watched, proxy, sdk):
    keep_versions(bucket)
    put(bucket.store())
    proxy.decide = lambda request: "403" if "lifecycle" in request.query else None
    put(watched.store(sdk), times=10)
    assert len(rule_requests(proxy, "GET")) == 2


@pytest.mark.parametrize("readable", [True, False])
def test_one_stray_date_in_a_reply_fails_no_put(bucket, watched, proxy, sdk, readable):
    """Under load, Ceph now and then sends another request's date."""
    set_rules(bucket, {"Filter": {"Prefix": ""}, "Expiration": {"Days": 45}})
    stray = "x-amz-expiration", 'expiry-date="Thu, 01 Jan 2026 00:00:00 GMT", rule-id="theirs-0"'
    proxy.decide = lambda r: "403" if "lifecycle" in r.query and not readable else None
    with ClaimCheck(watched.store(sdk), inline=False) as cc:
        cc.put([1])
        proxy.rewrite = lambda r, reply: reply._replace(headers=[stray]) if r.body else reply
        assert list(cc.open(cc.put([2])).batches()) == [[2]]


def test_a_rule_for_our_tag_fails_the_put(minio_url):
    bucket = servers.Bucket.create(minio_url)
    keep_versions(bucket)
    set_rules(bucket, {"Filter": {"Tag": {"Key": "k", "Value": "v"}}, "Expiration": {"Days": 7}})
    put(bucket.store())
    with pytest.raises(StoreMisconfigured, match=r"'theirs-0' .* would delete blobs"):
        put(S3Store(bucket.name, client=bucket.boto(), Tagging="k=v"))


@pytest.mark.parametrize("versioned", [False, True])
def test_a_lost_rule_is_put_back(any_bucket, sdk, versioned):
    if versioned:
        keep_versions(any_bucket)
    with ClaimCheck(any_bucket.store(sdk), inline=False) as cc:
        cc.put([1])
        set_rules(any_bucket, LOGS)
        servers.wait_until(lambda: cc.put([1]) and ours(any_bucket))
    assert len(rules_of(any_bucket)) == 2


def test_no_rule_is_touched_when_told_so_or_by_an_inline_payload(watched, proxy, sdk):
    put(watched.store(sdk), times=3, lifecycle=False)
    with ClaimCheck(watched.store(sdk)) as cc:
        cc.put([1])
    assert [(r.method, r.query) for r in proxy.requests] == [("PUT", "")] * 3


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_without_permission_the_command_is_logged_once(watched, proxy, sdk, method, caplog):
    proxy.decide = lambda r: "403" if r.method == method and "lifecycle" in r.query else None
    put(watched.store(sdk), times=30)
    [record] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert f"claimcheck lifecycle apply {watched.url} --ttl 45d" in record.getMessage()
    assert len(rule_requests(proxy, method)) < 15
    with ClaimCheck(watched.store(sdk)) as cc, pytest.raises(StoreMisconfigured, match="403"):
        cc.ensure_lifecycle()


def test_a_store_without_rules_logs_the_sweep_command_once(tmp_path, caplog):
    put(tmp_path, times=3)
    assert caplog.text.count(f"claimcheck sweep {tmp_path.as_uri()}") == 1


def configuration(*bodies):
    listed = "".join(f"<Rule><Status>Enabled</Status>{body}</Rule>" for body in bodies)
    return f"<LifecycleConfiguration>{listed}</LifecycleConfiguration>".encode()


@pytest.mark.parametrize(
    ("narrowing", "when", "early"),
    [
        ("", "<Days>44</Days>", True),
        ("", "<Days>45</Days>", False),
        ("", "<Date>2030-02-01T00:00:00.000Z</Date>", True),
        ("", "<Date>2030-03-01T00:00:00.000Z</Date>", False),
        ("<Prefix>claims-4d/</Prefix>", "<Days>4</Days>", False),
        ("<ObjectSizeLessThan>9</ObjectSizeLessThan>", "<Days>4</Days>", True),
        ("<ObjectSizeGreaterThan>9</ObjectSizeGreaterThan>", "<Days>4</Days>", True),
        ("<ObjectSizeGreaterThan>9000000000</ObjectSizeGreaterThan>", "<Days>4</Days>", False),
        ("<Tag><Key>a</Key><Value>b</Value></Tag>", "<Days>4</Days>", False),
    ],
)
def test_which_rules_delete_early(narrowing, when, early):
    [rule] = rules.parse(
        configuration(f"<Filter>{narrowing}</Filter><Expiration>{when}</Expiration>")
    )
    now = datetime(2030, 1, 1, tzinfo=timezone.utc)
    assert rule.deletes_early("claims-45d/", timedelta(days=45), now) is early


def test_our_rule_fits_in_with_the_others_or_is_not_added():
    rule = rules.our_rule("", timedelta(days=1))
    old_style = configuration(f"<ID>{rule['ID']}</ID><Prefix>x/</Prefix>")
    theirs, added = rules.parse(rules.with_rule(old_style, rule))
    assert added.old_style and added.id != theirs.id
    with pytest.raises(StoreMisconfigured, match="no room"):
        rules.with_rule(configuration(*[""] * 1000), rule)
    for unreadable in (b"<LifecycleConfiguration><Rule>", b"<html></html>", b"", b"<Error/>"):
        with pytest.raises(StoreUnavailable):
            rules.with_rule(unreadable, rule)


@pytest.fixture
def hasty_buckets():
    """A plain and a versioned bucket where a day lasts a second.

    Each has its own server: with days this short, Ceph attends to only a few of its buckets.
    """
    with (
        servers.running("rgw", RGW_DAY_SECONDS=1) as one,
        servers.running("rgw", RGW_DAY_SECONDS=1) as other,
    ):
        plain, versioned = servers.Bucket.create(one), servers.Bucket.create(other)
        keep_versions(versioned)
        yield plain, versioned


def test_ceph_really_deletes_the_blobs_under_default_settings(hasty_buckets):
    foreign, sent = ["boto3/claims-45days/a", "claims-45d/a", "minio/report"], []

    def stored_in(bucket):
        versions = bucket.boto().list_object_versions(Bucket=bucket.name)["Versions"]
        return [version["Key"] for version in versions]

    for bucket, key in zip(hasty_buckets, ["its record expires too", None], strict=True):
        set_rules(bucket, LOGS)
        fill(bucket.store(), foreign)
        for sdk in SDKS:
            with ClaimCheck(bucket.store(sdk, sdk)) as cc:
                ticket = cc.put(range(50_000), idempotency_key=key)
                assert sum(cc.open(ticket)) == sum(range(50_000))
                sent.append((bucket, sdk, ticket))
    for bucket, sdk, ticket in sent:
        servers.wait_until(lambda b=bucket: len(stored_in(b)) <= len(foreign), 150, pause=1)
        assert stored_in(bucket) == foreign
        assert rules_of(bucket)["theirs-0"] == LOGS | {"ID": "theirs-0", "Status": "Enabled"}
        said = f"payload {ticket.id}, batch 0: .* is not in .* lifecycle rule"
        with ClaimCheck(bucket.store(sdk, sdk)) as cc, pytest.raises(PayloadMissing, match=said):
            list(cc.open(str(ticket)))
