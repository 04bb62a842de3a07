"""Pages, renewal and deletion."""

import pytest

from claimcheck import ClaimCheck, InvalidTicket, PayloadMissing, StoreMisconfigured
from tests.support.stores import blob_key, keys_in

ITEMS = list(range(205))


@pytest.fixture(params=[65_536, 800], ids=["blob list", "index"])
def cc(request, store):
    return ClaimCheck(store, batch_size=10, max_message_bytes=request.param)


@pytest.mark.parametrize("batches", [1, 2, 8, 21, 100])
def test_pages_stand_alone_and_copy_nothing(cc, store, batches):
    ticket = cc.put(ITEMS, header={"order": 42})
    stored, pages = keys_in(store), cc.pages(ticket, batches)
    assert [item for page in pages for item in cc.open(str(page))] == ITEMS
    assert [(p.id, p.header, p.page, p.page_count) for p in pages] == [
        (ticket.id, {"order": 42}, number, -(-21 // batches)) for number in range(len(pages))
    ]
    assert [place for page in pages for place in cc.open(page).places()] == cc.open(ticket).places()
    assert max(len(str(page)) for page in pages) <= cc.max_message_bytes
    assert keys_in(store) == stored


def test_start_counts_within_the_page(cc):
    page = cc.pages(cc.put(ITEMS), 2)[1]
    assert list(cc.open(page).batches(start=15)) == [ITEMS[35:40]]
    with pytest.raises(InvalidTicket, match="whole list"):
        cc.pages(page)


def test_an_empty_payload_has_one_page(cc):
    (page,) = cc.pages(cc.put([]))
    assert (list(cc.open(page)), page.page_count) == ([], 1)


def test_deleting_one_page_leaves_the_others(cc):
    first, *others = cc.pages(cc.put(ITEMS), 8)
    cc.delete(first)
    assert [item for page in others for item in cc.open(page)] == ITEMS[80:]
    with pytest.raises(PayloadMissing):
        cc.verify(first)


def test_delete_takes_everything_and_can_be_repeated(cc, store):
    message = str(cc.put(ITEMS))
    cc.delete(message)
    cc.delete(message)
    assert keys_in(store) == []


def test_a_failed_delete_is_an_error(cc, store):
    ticket = cc.put(ITEMS)
    store.delete = lambda keys: {keys[0]: "AccessDenied"}
    with pytest.raises(StoreMisconfigured, match="AccessDenied"):
        cc.delete(ticket)


def test_renewal_copies_in_the_store_and_leaves_the_old_ticket_valid(cc, store):
    old = cc.put(ITEMS)
    new = cc.renew(str(old), "90d")
    assert store.called("get") == []
    assert (new.id, new.created, new.cut) == (old.id, old.created, old.cut)
    assert (new.expires - old.expires).days == 45
    assert cc.open(new).places() == cc.open(old).places()
    assert list(cc.open(old)) == ITEMS
    page = cc.renew(cc.pages(old, 8)[1], "90d")
    cc.delete(old)
    assert (list(cc.open(str(new))), list(cc.open(str(page)))) == (ITEMS, ITEMS[80:160])


def test_renewal_never_shortens_a_life(cc):
    ticket = cc.put(ITEMS)
    assert cc.renew(ticket, "1d") == ticket


def test_renewal_moves_a_list_that_no_longer_fits_into_an_index(store):
    old = ClaimCheck(store, batch_size=10).put(ITEMS)
    cc = ClaimCheck(store, max_message_bytes=800)
    new = cc.renew(old, "90d")
    assert new.index
    assert list(cc.open(str(new))) == ITEMS


def test_renewing_a_damaged_payload_leaves_no_copy(cc, store):
    ticket = cc.put(ITEMS)
    store.delete([blob_key(ticket, 15)])
    with pytest.raises(PayloadMissing, match="batch 15"):
        cc.renew(ticket, "90d")
    assert store.folders() == ["claims-45d/"]
