"""What a bucket's lifecycle rules mean for our folder, and how ours is added. No I/O."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any
from xml.etree import ElementTree

from .._format import layout
from .._limits import MIB
from ..errors import StoreMisconfigured, StoreUnavailable

_EMPTY = (
    b'<LifecycleConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
    b"</LifecycleConfiguration>"
)
_MOST_RULES = 1000
_LARGEST_BLOB = 66 * MIB


@dataclass(frozen=True)
class Rule:
    id: str
    enabled: bool
    prefix: str
    days: int | None
    date: datetime | None
    frees_versions: bool
    tagged: bool
    larger_than: int | None
    smaller_than: int | None
    old_style: bool
    """Has its prefix outside a filter. S3 refuses a mix of both styles."""

    def covers(self, folder: str) -> bool:
        """Whether it applies to every object in `folder`, a full key prefix."""
        narrowed = self.tagged or bool(self.larger_than) or self.smaller_than is not None
        return self.enabled and not narrowed and folder.startswith(self.prefix)

    def reaches(self, folder: str) -> bool:
        """Whether it applies to some. Tag rules show in the reply to a write instead."""
        overlaps = folder.startswith(self.prefix) or self.prefix.startswith(folder)
        possible = not self.tagged and (self.larger_than or 0) < _LARGEST_BLOB
        return self.enabled and overlaps and possible

    def is_sooner(self, ttl: timedelta, now: datetime) -> bool:
        by_age = self.days is not None and self.days < ttl / layout.DAY
        by_date = self.date is not None and self.date < now + ttl
        return by_age or by_date

    def deletes_early(self, folder: str, ttl: timedelta, now: datetime) -> bool:
        return self.reaches(folder) and self.is_sooner(ttl, now)


def parse(xml: bytes | None) -> list[Rule]:
    try:
        root = ElementTree.fromstring(_EMPTY if xml is None else xml)
        # To take any other reply for "no rules" would be to overwrite them all.
        if not root.tag.endswith("LifecycleConfiguration"):
            raise ValueError("not a lifecycle configuration")
        return list(map(_rule, root.iterfind("{*}Rule")))
    except (ElementTree.ParseError, ValueError, LookupError):
        raise StoreUnavailable("the bucket's rules arrived unreadable; try again later") from None


def _rule(element: ElementTree.Element) -> Rule:
    def number(path: str) -> int | None:
        text = element.findtext(path)
        return int(text) if text else None

    date = element.findtext("{*}Expiration/{*}Date")
    return Rule(
        id=element.findtext("{*}ID", ""),
        enabled=element.findtext("{*}Status") == "Enabled",
        prefix="".join(prefix.text or "" for prefix in element.iterfind(".//{*}Prefix")),
        days=number("{*}Expiration/{*}Days"),
        date=datetime.fromisoformat(date[:10]).replace(tzinfo=timezone.utc) if date else None,
        frees_versions=bool(number("{*}NoncurrentVersionExpiration/{*}NoncurrentDays")),
        tagged=bool(element.findtext(".//{*}Tag/{*}Key")),
        larger_than=number(".//{*}ObjectSizeGreaterThan"),
        smaller_than=number(".//{*}ObjectSizeLessThan"),
        old_style=element.find("{*}Prefix") is not None and element.find("{*}Filter") is None,
    )


def is_covered(rules: list[Rule], folder: str, ttl: timedelta, versioned: bool) -> bool:
    covering = [rule for rule in rules if rule.covers(folder)]
    expires = any(rule.days == layout.whole_days(ttl) for rule in covering)
    return expires and (not versioned or any(rule.frees_versions for rule in covering))


def our_rule(prefix: str, ttl: timedelta) -> dict[str, Any]:
    """The rule for one TTL under a store's prefix, in the shape of S3's JSON API."""
    days = layout.whole_days(ttl)
    return {
        "ID": f"claimcheck-{days}d-{hashlib.sha256(prefix.encode()).hexdigest()[:12]}",
        "Filter": {"Prefix": prefix + layout.ttl_folder(ttl)},
        "Status": "Enabled",
        "Expiration": {"Days": days},
        "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
    }


def with_rule(xml: bytes | None, rule: dict[str, Any]) -> bytes:
    """`xml` with one more rule. Every byte that was there stays as it is."""
    others = parse(xml)
    head, end, tail = (xml if xml and others else _EMPTY).rpartition(b"</LifecycleConfiguration>")
    if not end or len(others) >= _MOST_RULES:
        raise StoreMisconfigured("the bucket's rules leave no room for one more; remove one")
    rule = dict(rule)
    while any(other.id == rule["ID"] for other in others):
        rule["ID"] += "+"
    if any(other.old_style for other in others):
        rule |= rule.pop("Filter")
    return head + ElementTree.tostring(_element("Rule", rule), "unicode").encode() + end + tail


def _element(name: str, content: Any) -> ElementTree.Element:
    element = ElementTree.Element(name)
    if isinstance(content, dict):
        element.extend([_element(*member) for member in content.items()])
    else:
        element.text = str(content)
    return element
