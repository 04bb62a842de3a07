import hashlib
import json
import os

import pytest
import zstandard

from claimcheck import (
    ClaimCheck,
    Encryption,
    InvalidTicket,
    KeyConflict,
    PayloadCorrupt,
    StoreMisconfigured,
)
from tests.support.stores import blob_key, keys_in

OLD, NEW = {"old": os.urandom(32)}, {"new": os.urandom(32)}
ITEMS = [f"needle-{n:03d}" for n in range(100)]


def client(store, keys=OLD, allow_plain=False, **settings):
    encryption = Encryption(keys, allow_plain=allow_plain)
    return ClaimCheck(store, encryption=encryption, **{"batch_size": 10} | settings)


@pytest.mark.parametrize("settings", [{"batch_size": 100}, {}, {"max_message_bytes": 900}], ids=str)
def test_nothing_readable_is_stored_or_sent(store, settings):
    cc = client(store, **settings)
    ticket = cc.put(ITEMS, idempotency_key="k")
    assert list(cc.open(str(ticket))) == ITEMS
    assert [item for page in cc.pages(ticket, 4) for item in cc.open(str(page))] == ITEMS
    assert list(cc.open(str(cc.renew(ticket, "90d")))) == ITEMS
    stored = [store.get(key, 1 << 20) for key in keys_in(store)] + [ticket.data or b""]
    assert not any(b"needle" in data or zstandard.FRAME_HEADER in data for data in stored)
    guessable = ClaimCheck("memory://").put(ITEMS, idempotency_key="k").id
    assert not any(guessable.encode() in data for data in [*stored, str(ticket).encode()])


def test_a_small_body_does_not_pass_in_the_clear(store):
    message = client(store).offload("needle")
    assert "needle" not in message
    assert client(store).restore(message) == "needle"


def test_keys_rotate(store):
    first = client(store).put(ITEMS, idempotency_key="k")
    rotated = client(store, NEW | OLD)
    assert list(rotated.open(first)) == ITEMS
    assert rotated.put(ITEMS, idempotency_key="k") == first
    with pytest.raises(KeyConflict):
        rotated.put([1], idempotency_key="k")
    assert list(client(store, NEW).open(rotated.put(ITEMS))) == ITEMS


def test_a_missing_or_wrong_key_is_a_fault_of_the_settings(store):
    ticket = client(store).put(ITEMS, header={"order": 42})
    keyless = ClaimCheck(store)
    assert keyless.open(ticket).header == {"order": 42}
    for reader in (keyless, client(store, NEW), client(store, {"old": bytes(32)})):
        with pytest.raises(StoreMisconfigured, match="'old'"):
            list(reader.open(ticket))


def test_a_reader_with_keys_refuses_plain_payloads_unless_told(store):
    for message in (str(ClaimCheck(store).put([1])), "[1]"):
        with pytest.raises(InvalidTicket, match="allow_plain"):
            client(store).open(message, plain=json.loads)
        assert list(client(store, allow_plain=True).open(message, plain=json.loads)) == [1]
    with pytest.raises(InvalidTicket, match="allow_plain"):
        client(store).restore("text")


@pytest.mark.parametrize("source", ["another place", "another payload"])
def test_a_blob_is_bound_to_its_payload_and_place(store, source):
    cc = client(store)
    ticket = cc.put(ITEMS)
    foreign = blob_key(ticket, 1) if source == "another place" else blob_key(cc.put(ITEMS), 0)
    data, members = store.get(foreign, 1 << 20), json.loads(str(ticket))
    store.put(blob_key(ticket, 0), data)
    members["blobs"][0][2], members["blobs"][0][4] = len(data), hashlib.sha256(data).hexdigest()
    with pytest.raises(PayloadCorrupt, match="not encrypted for this payload"):
        list(cc.open(json.dumps(members)))


def test_a_ticket_cannot_be_shortened_or_given_another_id(store):
    cc = client(store)
    members = json.loads(str(cc.put(ITEMS)))
    first = members["blobs"][0]
    shortened = {"blobs": [first], "span": 1, "batch_count": 1, "count": 10, "raw_bytes": first[3]}
    for change in (shortened, {"id": "0" * 32}):
        with pytest.raises(InvalidTicket, match="altered"):
            cc.open(json.dumps(members | change))


@pytest.mark.parametrize("keys", [{}, {"a": b"short"}, {"a": "x" * 32}, {"a b": bytes(32)}])
def test_bad_keys_are_refused(keys):
    with pytest.raises(ValueError, match="key"):
        Encryption(keys)


HEADER = {
    "account": 42,
    "rate": 1.0,
    "share": 0.1,
    "huge": 1e23,
    "é": {"b": [True, None], "a": "ü"},
}


@pytest.mark.parametrize(
    "change",
    [
        {"header": HEADER | {"account": 43}},
        {"header": HEADER | {"account": "42"}},
        {"header": HEADER | {"rate": True}},
        {"header": HEADER | {"share": 0.2}},
        {"header": {}},
        {"requires": ["encryption"]},
        {"requires": ["encryption"], "header": HEADER | {"account": 43}},
    ],
)
def test_a_changed_header_is_refused_in_tickets_pages_and_renewals(store, change):
    cc = client(store)
    ticket = cc.put(ITEMS, header=HEADER)
    for each in ticket, cc.pages(ticket)[1], cc.renew(ticket, "50d"):
        with pytest.raises(InvalidTicket, match="altered"):
            cc.open(json.dumps(json.loads(str(each)) | change))


def test_a_router_may_reorder_and_respell_the_header(store):
    cc = client(store)
    members = json.loads(str(cc.put(ITEMS, header=HEADER)))
    members["header"] |= {"account": 42.0, "rate": 1, "huge": 10**23}
    assert list(cc.open(json.dumps(members, indent=2, sort_keys=True, ensure_ascii=False))) == ITEMS


SIGNED = r"""{"claimcheck":1,"id":"5eac1502ef2bbe2311e6e6644ba35390","kind":"items","header":{"z":1.0,"\u00e9\n\u0001\u007f\"/\ud83d\ude00":[0.1,null,true,{"b":-3}]},"count":2,"raw_bytes":7,"stored_bytes":44,"created":"2027-01-04T05:11:15Z","expires":"2027-02-18T05:11:16Z","codec":"msgpack+zstd","batch_count":1,"first_batch":0,"span":1,"blobs":[["000000",2,44,7,"a5280e7c323018ed26492c39baa898d809ec945fef84343d6c64e39a5b8b6a8c"]],"data":"LADzMsOl3hyaRgx18F+q7eXUYwxRRXcVTuuZcLoYkLG07ULij1fmnyzJg+Q=","requires":["encryption","signed-header"],"encryption":{"key_id":"a","key_check":"319a4bd6","salt":"f5f50dde9a2912b3b877f57bb68b5cc2","mac":"b656445856ce4b0918df50406e2b6d3c2a5a1ac53dff7034de54b26b48ebbd0d"}}"""  # noqa: E501


def test_the_way_in_which_a_header_is_signed_never_changes(store):
    assert list(client(store, {"a": bytes(32)}).open(SIGNED)) == [1, 2]
