from datetime import datetime, timedelta, timezone

import pytest

from claimcheck import StoreMisconfigured, StoreUnavailable
from claimcheck._expiry import rules
from tests.expiry.buckets import configuration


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
        ("<And><Prefix>logs/</Prefix></And>", "<Days>4</Days>", False),
        ("<Prefix>logs/</Prefix><And><Prefix>claims-</Prefix></And>", "<Days>4</Days>", True),
        ("<Prefix>logs/</Prefix><Or><Prefix>c</Prefix></Or>", "<Days>4</Days>", True),
        ("<Not><Tag><Key>a</Key><Value>b</Value></Tag></Not>", "<Days>4</Days>", True),
        ("<Tag><Key>a</Key><Value>b</Value></Tag>", "<Days>4</Days>", False),
    ],
)
def test_which_rules_delete_early(narrowing, when, early):
    [rule] = rules.parse(
        configuration(f"<Filter>{narrowing}</Filter><Expiration>{when}</Expiration>")
    )
    now = datetime(2030, 1, 1, tzinfo=timezone.utc)
    assert (rule.harm("claims-45d/", timedelta(days=45), now) == "delete") is early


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


@pytest.mark.parametrize(
    ("when", "storage_class", "harm"),
    [
        ("<Days>44</Days>", "GLACIER", "archive"),
        ("", "GLACIER", "archive"),
        ("<Date>2030-02-01T00:00:00Z</Date>", "ColdArchive", "archive"),
        ("<Days>45</Days>", "GLACIER", None),
        ("<Days>1</Days>", "GLACIER_IR", None),
    ],
)
def test_which_transitions_make_blobs_unreadable(when, storage_class, harm):
    move = f"<Transition>{when}<StorageClass>{storage_class}</StorageClass></Transition>"
    [rule] = rules.parse(configuration(move))
    now = datetime(2030, 1, 1, tzinfo=timezone.utc)
    assert rule.harm("claims-45d/", timedelta(days=45), now) == harm


def test_a_rule_that_is_not_understood_covers_nothing():
    [rule] = rules.parse(configuration("<Filter><Not><Prefix>claims-</Prefix></Not></Filter>"))
    assert rule.reaches("claims-45d/") and not rule.covers("claims-45d/")
