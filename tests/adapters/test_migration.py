"""Messages to and from AWS's extended clients, and what a reader makes of pointers."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from claimcheck import (
    ClaimCheck,
    InvalidItem,
    InvalidTicket,
    Limits,
    PayloadCorrupt,
    PayloadMissing,
    TooLarge,
)
from claimcheck.adapters import sns, sqs
from tests.adapters.brokers import Sqs
from tests.support.servers import Bucket, wait_until

CURRENT = "software.amazon.payloadoffloading.PayloadS3Pointer"
LEGACY = "com.amazon.sqs.javamessaging.MessageS3Pointer"
LINES = [{"sku": "箱", "n": n} for n in range(20_000)]
LARGE = json.dumps(LINES, ensure_ascii=False)


@pytest.fixture
def bucket(moto_url):
    return Bucket.create(moto_url)


@pytest.fixture
def cc(bucket):
    with ClaimCheck(bucket.store()) as claim_check:
        yield claim_check


def peer(bucket, service, target, legacy, **request):
    request |= {"service": service, "url": bucket.endpoint, "bucket": bucket.name}
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("aws_peer.py")],
        input=json.dumps(request | {"target": target, "legacy": legacy}).encode(),
        env=bucket.environment,
        timeout=120,
    )
    return json.loads(printed)


def pointer(bucket, key, name=CURRENT, **more):
    return json.dumps([name, {"s3BucketName": bucket, "s3Key": key, **more}])


def stored(bucket, data=b"[1, 2]", key=None):
    key = key or str(uuid.uuid4())
    bucket.boto().put_object(Bucket=bucket.name, Key=key, Body=data)
    return key


def envelope(message):
    return json.dumps({"Type": "Notification", "TopicArn": "arn", "Message": message}, indent=2)


@pytest.mark.parametrize("legacy", [False, True])
def test_we_read_what_aws_sends_and_delete_nothing(standard, cc, bucket, legacy):
    enveloped = Sqs(standard.url)
    _, topic = standard.topic((standard, True), (enveloped, False))
    peer(bucket, "sqs", standard.queue, legacy, send=[LARGE, "[1]"])
    peer(bucket, "sns", topic, legacy, send=[LARGE, "[2]"])
    assert len(keys := bucket.keys()) == 2
    for broker, expected in ((standard, [[1], [2], LINES, LINES]), (enveloped, [[2], LINES])):
        seen = []
        with broker.consuming(
            cc, lambda p, s=seen: s.append(list(p)), plain=json.loads, delete=True
        ):
            wait_until(lambda b=broker: b.backlog() == 0)
        assert sorted(seen, key=lambda items: (len(items), str(items[0]))) == expected
    assert bucket.keys() == keys


@pytest.mark.parametrize("legacy", [False, True])
def test_aws_reads_what_we_send(standard, cc, bucket, legacy):
    to_queue = sqs.pointer_producer(cc, standard.client, standard.queue, legacy=legacy)
    to_topic = sns.pointer_producer(cc, *standard.topic((standard, True)), legacy=legacy)
    offloaded = [LARGE, "箱" * 30_000, "nul \0", "", pointer("a", "b")]
    options = standard.tagged("kept")
    for text in ["small", *offloaded]:
        to_queue(text, **options)
        to_topic(text)
    assert options == standard.tagged("kept")
    bodies = peer(bucket, "sqs", standard.queue, legacy, receive=12)
    assert sorted(bodies) == sorted(["small", *offloaded] * 2)
    keys = bucket.keys()
    assert [key.split("/")[0] for key in keys] == ["claims-45d"] * 10


def test_a_pointer_producer_keeps_content_based_deduplication(fifo, cc):
    queue = fifo.create(f"{fifo.name}-hashed", ContentBasedDeduplication="true")
    send = sqs.pointer_producer(cc, fifo.client, queue)
    for text in (LARGE, LARGE, LARGE + " "):
        send(text, MessageGroupId="a")
    assert fifo.backlog(queue) == 2
    (message,) = fifo.client.receive_message(QueueUrl=queue, MessageAttributeNames=["All"])[
        "Messages"
    ]
    assert cc.restore(message["Body"]) == LARGE
    size = message["MessageAttributes"]["ExtendedPayloadSize"]["StringValue"]
    assert int(size) == len(LARGE.encode())


def test_a_pointer_producer_refuses_what_aws_could_not_read(standard, cc, bucket):
    send = sqs.pointer_producer(cc, standard.client, standard.queue)
    for body in (LINES, b"bytes", "\ud800"):
        with pytest.raises(InvalidItem):
            send(body)
    ten = {f"a{n}": {"DataType": "Number", "StringValue": "1"} for n in range(10)}
    with pytest.raises(TooLarge, match="11 attributes"):
        send(LARGE, MessageAttributes=ten)
    assert (bucket.keys(), standard.backlog()) == ([], 0)


@pytest.mark.parametrize(
    "spell",
    [
        pointer,
        lambda *at: pointer(*at, LEGACY),
        lambda *at: pointer(*at).replace(" ", ""),
        lambda *at: json.dumps(json.loads(pointer(*at, extra=[1])), indent=4, sort_keys=True),
        lambda *at: pointer(*at).encode(),
        lambda *at: envelope(pointer(*at)),
        lambda *at: envelope(envelope(pointer(*at))),
    ],
)
def test_every_spelling_of_a_pointer_is_followed(cc, bucket, spell):
    message = spell(bucket.name, stored(bucket, '["箱"]'.encode()))
    assert cc.restore(message) == '["箱"]'
    assert cc.stream(message).read() == '["箱"]'.encode()
    assert list(cc.open(message, plain=json.loads)) == ["箱"]
    with pytest.raises(InvalidTicket, match="plain="):
        cc.open(message)
    cc.delete(message)
    cc.verify(message)


def test_a_body_of_several_parts_arrives_whole(cc, bucket):
    text = "".join(f"{n}箱" for n in range(2_000_000))
    assert cc.restore(pointer(bucket.name, stored(bucket, text.encode()))) == text


def test_a_pointer_may_name_only_a_uuid_under_the_readers_root(bucket):
    cc, name = ClaimCheck(bucket.store(prefix="ours/")), str(uuid.uuid4())
    assert cc.restore(pointer(bucket.name, stored(bucket, key=f"ours/{name}"))) == "[1, 2]"
    others = [name, "ours/report.json", f"ours/sub/{name}", f"ours/../{name}", f"ours/{name}\n"]
    for message in [pointer("other", f"ours/{name}"), *(pointer(bucket.name, k) for k in others)]:
        with pytest.raises(InvalidTicket, match="pointer_keys"):
            cc.restore(message)


def test_pointer_keys_allows_more_but_never_leaves_the_root(bucket):
    cc = ClaimCheck(bucket.store(prefix="ours/"), pointer_keys=".*")
    assert cc.restore(pointer(bucket.name, stored(bucket, key="ours/in/a.json"))) == "[1, 2]"
    for key in ("theirs/a.json", "ours/../a.json"):
        with pytest.raises(InvalidTicket):
            cc.restore(pointer(bucket.name, key))


def test_a_body_that_is_gone_too_large_or_no_text_says_so(cc, bucket):
    with pytest.raises(PayloadMissing):
        cc.restore(pointer(bucket.name, str(uuid.uuid4())))
    message = pointer(bucket.name, stored(bucket, b"\xff" * 100))
    with pytest.raises(PayloadCorrupt, match="stream"):
        cc.restore(message)
    with pytest.raises(TooLarge, match="max_restore_bytes"):
        ClaimCheck(cc.store, limits=Limits(max_restore_bytes=99)).restore(message)
    with pytest.raises(TooLarge, match="max_payload_bytes"):
        ClaimCheck(cc.store, limits=Limits(max_payload_bytes=99)).stream(message).read()


@pytest.mark.parametrize(
    "broken",
    [
        pointer("b", "k")[:-5],
        json.dumps([CURRENT]),
        json.dumps([CURRENT, {"s3Key": "k"}]),
        json.dumps([CURRENT, {"s3BucketName": "b", "s3Key": 1}]),
        '{"claimcheck": 1}',
    ],
)
@pytest.mark.parametrize("wrap", [str, envelope])
def test_a_broken_claim_is_never_handed_over_as_data(cc, broken, wrap):
    with pytest.raises(InvalidTicket):
        cc.restore(wrap(broken))
    with pytest.raises(InvalidTicket):
        cc.open(wrap(broken), plain=lambda text: [text])


def test_an_envelope_is_opened_but_a_look_alike_is_data(cc):
    ticket = str(cc.put([1, 2]))
    assert list(cc.open(envelope(ticket), plain=lambda text: [text])) == [1, 2]
    assert cc.restore(envelope("plain text")) == "plain text"
    own = json.dumps({"Type": "Notification", "Message": "hello"})
    assert cc.restore(own) == own
    for body in (envelope("x"), pointer("b", "k"), ticket):
        assert cc.restore(cc.offload(body)) == body
