"""Stores that lack a part of S3, played by the proxy; and what their errors tell the user."""

import base64
import hashlib
import traceback

import pytest
from botocore.awsrequest import AWSResponse

from claimcheck import ClaimCheck, StoreMisconfigured, StoreUnavailable
from claimcheck.stores import S3Store, _boto_events
from tests.stores.kinds import fill, in_bucket, keep_versions, payload_keys, versions_in
from tests.support import servers
from tests.support.proxy import Reply, s3_error
from tests.support.tls import TlsProxy


def says(message, status=400):
    body = f"<Error><Code>InvalidArgument</Code><Message>{message}</Message></Error>"
    return Reply(status, body.encode())


def without_bulk_delete(proxy, reply):
    proxy.decide = lambda request: reply if request.method == "POST" else None


@pytest.mark.parametrize(
    "reply", [s3_error(400, "InvalidArgument"), s3_error(501, "NotImplemented")]
)
def test_without_bulk_delete_blobs_go_one_by_one(bucket, watched, proxy, sdk, reply):
    without_bulk_delete(proxy, reply)
    with ClaimCheck(watched.store(sdk, "p"), batch_size=1, inline=False) as cc:
        for _ in range(2):
            cc.delete(cc.put(range(5)))
    assert bucket.keys() == []
    assert [request.method for request in proxy.requests].count("POST") == 1


@pytest.mark.usefixtures("backdated")
def test_so_do_old_versions_and_one_refusal_stops_no_other(bucket, watched, proxy, sdk):
    keep_versions(bucket)
    fill(bucket.store(), names := payload_keys(4, -1))
    held, absent = names[1], s3_error(405, "MethodNotAllowed")
    proxy.decide = lambda r: absent if r.method == "POST" else "403" if held in r.path else None
    with ClaimCheck(watched.store(sdk)) as cc:
        assert cc.sweep().failures == {held: "AccessDenied"}
    assert versions_in(bucket) == [held]


def test_obstore_can_be_told_to_delete_one_by_one(bucket, watched, proxy):
    without_bulk_delete(proxy, s3_error(501, "NotImplemented"))
    with ClaimCheck(in_bucket(watched, "obstore", disable_bulk_delete=True), inline=False) as cc:
        cc.delete(cc.put([1]))
    assert bucket.keys() == []


def test_without_copy_a_renewal_downloads(watched, proxy, sdk):
    absent = s3_error(501, "NotImplemented")
    proxy.decide = lambda request: absent if "x-amz-copy-source" in request.headers else None
    with ClaimCheck(watched.store(sdk), inline=False) as cc:
        assert list(cc.open(cc.renew(cc.put([1]), "90d"))) == [1]


def test_no_request_has_a_newer_checksum_header(bucket, watched, proxy, sdk):
    with ClaimCheck(watched.store(sdk), inline=False) as cc:
        ticket = cc.renew(cc.put([1], idempotency_key="key"), "90d")
        assert list(cc.open(ticket)) == [1]
        cc.delete(ticket)
    assert {"PUT", "GET", "POST"} <= {request.method for request in proxy.requests}
    assert [name for r in proxy.requests for name in r.headers if "checksum" in name] == []


def test_an_upload_that_is_altered_on_the_way_is_not_stored(bucket, watched, proxy, sdk):
    faults = ["altered-upload"]
    proxy.decide = lambda r: faults.pop() if r.method == "PUT" and faults else None
    with ClaimCheck(watched.store(sdk), inline=False, lifecycle=False) as cc:
        assert list(cc.open(cc.put([1]))) == [1]
    assert [request.method for request in proxy.requests] == ["PUT", "PUT", "GET"]


def headers_over_https(**options):
    """Of a put that is answered inside the client, and never sent."""
    client, sent = servers.aws_client("s3", "https://127.0.0.1:9"), []

    class NoBody:
        def stream(self):
            return []

    def answer(request, **_):
        sent.append({name.lower(): value for name, value in request.headers.items()})
        return AWSResponse(request.url, 200, {}, NoBody())

    client.meta.events.register("before-send.s3", answer)
    S3Store("bucket", client=client, **options).put("a", b"body")
    return sent[0]


def test_over_https_an_upload_carries_its_md5_and_no_trailer():
    headers = headers_over_https()
    assert headers["content-md5"] == base64.b64encode(hashlib.md5(b"body").digest())
    assert [name for name in headers if "checksum" in name or "trailer" in name] == []
    assert "x-amz-sdk-checksum-algorithm" in headers_over_https(ChecksumAlgorithm="SHA256")


def test_over_real_tls_an_upload_is_stored_unless_it_is_altered(bucket, tmp_path, monkeypatch):
    with TlsProxy(bucket.endpoint, tmp_path) as proxy:
        monkeypatch.setenv("AWS_CA_BUNDLE", str(proxy.certificate))
        store = S3Store(bucket.name, client=bucket.via(proxy.url).boto(retries={"max_attempts": 0}))
        store.put("whole", b"body")
        assert store.get("whole", 10) == b"body"
        proxy.decide = lambda request: "altered-upload"
        with pytest.raises(StoreUnavailable):
            store.put("altered", b"body")
    assert bucket.keys() == ["whole"]


def test_an_upload_to_aws_keeps_the_checksum_that_boto3_chose():
    context = {"checksum": {"request_algorithm": {"algorithm": "crc32"}}}
    request = {"url": "https://b.s3.eu-west-1.amazonaws.com/a", "headers": {}, "context": context}
    _boto_events.protect_upload(request, b"body")
    assert request["headers"] == {} and "checksum" in context


@pytest.mark.parametrize("sdk", ["boto3", "minio", "obstore"])
def test_an_error_shows_the_stores_message_as_text_and_without_secrets(watched, proxy, sdk):
    secrets = ["AKIAIOSFODNNXEXAMPLE", "FwoGZXIvYXdzEBYa/Dk3+q8Lm0==", "0f" * 32, "zq7" * 9]
    secrets.append("sig=hush")
    message = (
        "Unsupported header 'x-amz-checksum-crc32' \n\u202e from {} {} {} {} at /a?{} " + "z " * 999
    )
    proxy.decide = lambda request: says(message.format(*secrets))
    with pytest.raises(
        StoreMisconfigured, match="Unsupported header 'x-amz-checksum-crc32'"
    ) as info:
        in_bucket(watched, sdk).put("a", b"1")
    text = str(info.value)
    assert text.isprintable() and len(text) < 700
    logged = "".join(traceback.format_exception(info.value))  # This has the SDK's error too.
    assert [secret for secret in secrets if secret in logged] == []


@pytest.mark.parametrize("sdk", ["boto3", "minio", "obstore"])
def test_a_denial_keeps_its_arns_but_not_the_token_that_the_reply_echoes(watched, proxy, sdk):
    role = "arn:aws:sts::123456789012:assumed-role/OrdersProducer/i-0abc123def4567890"
    token = "FwoGZXIvYXdzEBYa/Dk3+q8Lm0=="
    message = f"<Message>User: {role} is not authorized</Message><Token-0>{token}</Token-0>"
    body = f"<Error><Code>AccessDenied</Code>{message}</Error>"
    proxy.decide = lambda request: Reply(403, body.encode())
    with pytest.raises(StoreMisconfigured, match=role) as info:
        in_bucket(watched, sdk).put("a", b"1")
    assert token not in "".join(traceback.format_exception(info.value))
