"""What a bucket's lifecycle rules mean for our folder, and how ours is added. No I/O."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple
from xml.etree import ElementTree

from .._format import layout
from .._limits import MIB
from ..errors import StoreMisconfigured, StoreUnavailable
from ..stores._base import ARCHIVE_CLASSES

_EMPTY = (
    b'<LifecycleConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
    b"</LifecycleConfiguration>"
)
_MOST_RULES = 1000
_LARGEST_BLOB = 66 * MIB
_PREFIXES = ("Prefix", "Filter/Prefix", "Filter/And/Prefix")
_CONDITION = r"Prefix|Tag/(Key|Value)|ObjectSize(Greater|Less)Than"
_KNOWN_FILTER = re.compile(rf"Filter/(And/)?({_CONDITION})")
_KNOWN_OTHERWISE = re.compile(
    r"ID|Status|Prefix|Expiration/(Date|Days|ExpiredObjectDeleteMarker)"
    r"|Transition/(Date|Days|StorageClass)|AbortIncompleteMultipartUpload/DaysAfterInitiation"
    r"|NoncurrentVersion(Expiration|Transition)/(NoncurrentDays|NewerNoncurrentVersions|StorageClass)"
)


class When(NamedTuple):
    """When a rule acts on an object."""

    days: int | None
    date: datetime | None

    def is_within(self, ttl: timedelta, now: datetime) -> bool:
        by_age = self.days is not None and self.days < ttl / layout.DAY
        return by_age or (self.date is not None and self.date < now + ttl)


@dataclass(frozen=True)
class Rule:
    id: str
    enabled: bool
    prefix: str
    expires: When
    archives: tuple[When, ...]
    """Transitions after which an object cannot be read."""
    frees_versions: bool
    tagged: bool
    larger_than: int | None
    smaller_than: int | None
    understood: bool
    """Whether we can tell which objects it selects."""
    standard: bool
    """Whether S3's API would accept it in the form in which it was read."""
    old_style: bool
    """Has its prefix outside a filter. S3 refuses a mix of both styles."""
    content: frozenset[tuple[str, str]]
    """All that it says, as paths and texts, whichever its style."""

    def covers(self, folder: str) -> bool:
        """Whether it surely applies to every object in `folder`, a full key prefix."""
        narrowed = self.tagged or bool(self.larger_than) or self.smaller_than is not None
        return self.enabled and self.understood and not narrowed and folder.startswith(self.prefix)

    def reaches(self, folder: str) -> bool:
        """Whether it may apply to some. Tag rules show in the reply to a write instead."""
        overlaps = folder.startswith(self.prefix) or self.prefix.startswith(folder)
        possible = not self.tagged and (self.larger_than or 0) < _LARGEST_BLOB
        return self.enabled and ((overlaps and possible) or not self.understood)

    def harm(self, folder: str, ttl: timedelta, now: datetime) -> str | None:
        """What it may do to a blob in `folder` whose ticket is still good."""
        if not self.reaches(folder):
            return None
        if self.expires.is_within(ttl, now):
            return "delete"
        return "archive" if any(when.is_within(ttl, now) for when in self.archives) else None

    def is_ours(self) -> bool:
        """Whether it is just as some producer wrote it. Once edited, a rule is its editor's."""
        found = re.fullmatch(rf"(.*/)?{layout.TTL_FOLDER.pattern}", self.prefix)
        if not found:
            return False
        written = _rule(_element("Rule", our_rule(found[1] or "", int(found[2]) * layout.DAY)))
        return self.id.rstrip("+") == written.id and self.content == written.content


def parse(xml: bytes | None) -> list[Rule]:
    try:
        root = ElementTree.fromstring(_EMPTY if xml is None else xml)
        # To take any other reply for "no rules" would be to overwrite them all.
        if not root.tag.endswith("LifecycleConfiguration"):
            raise ValueError("not a lifecycle configuration")
        return list(map(_rule, root.iterfind("{*}Rule")))
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError):
        raise StoreUnavailable("the bucket's rules arrived unreadable; try again later") from None


def _rule(element: ElementTree.Element) -> Rule:
    leaves = list(_leaves(element))
    texts = dict(leaves)
    prefixes = {text for path, text in leaves if path in _PREFIXES}
    conditions = [path for path in texts if path.startswith("Filter/")]
    understood = len(prefixes) <= 1 and all(map(_KNOWN_FILTER.fullmatch, conditions))
    outside, has_filter = (element.find(name) is not None for name in ("{*}Prefix", "{*}Filter"))
    return Rule(
        id=texts.get("ID", ""),
        enabled=texts.get("Status") == "Enabled",
        prefix=min(prefixes, default=""),
        expires=_when(element.find("{*}Expiration")),
        archives=tuple(
            _when(move) if len(move) > 1 else When(0, None)
            for move in element.iterfind("{*}Transition")
            if move.findtext("{*}StorageClass", "").upper() in ARCHIVE_CLASSES
        ),
        frees_versions=bool(_number(element, "{*}NoncurrentVersionExpiration/{*}NoncurrentDays")),
        tagged=any(path.endswith("Tag/Key") for path in texts),
        larger_than=_number(element, ".//{*}ObjectSizeGreaterThan"),
        smaller_than=_number(element, ".//{*}ObjectSizeLessThan"),
        understood=understood,
        standard=understood
        and not (outside and has_filter)
        and len(element.findall("{*}Filter/*")) <= 1
        and all(path in conditions or _KNOWN_OTHERWISE.fullmatch(path) for path in texts),
        old_style=outside and not has_filter,
        content=frozenset(
            (path.removeprefix("Filter/"), text)
            for path, text in leaves
            if path != "ID" and (path, text) != ("Expiration/ExpiredObjectDeleteMarker", "false")
        ),
    )


def _leaves(element: ElementTree.Element, above: str = "") -> Iterator[tuple[str, str]]:
    for child in element:
        path = above + child.tag.rpartition("}")[2]
        if len(child):
            yield from _leaves(child, path + "/")
        elif child.text and (child.text.strip() or path not in ("Filter", "Filter/And")):
            yield path, child.text


def _number(element: ElementTree.Element, path: str) -> int | None:
    text = element.findtext(path)
    return int(text) if text else None


def _when(action: ElementTree.Element | None) -> When:
    if action is None:
        return When(None, None)
    date = action.findtext("{*}Date")
    day = datetime.fromisoformat(date[:10]).replace(tzinfo=timezone.utc) if date else None
    return When(_number(action, "{*}Days"), day)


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


def without_rule(xml: bytes, rule: Rule) -> bytes | None:
    """`xml` less one rule; None if it was the last."""
    name = f"<ID>{rule.id}</ID>".encode()
    rest = re.sub(
        rb"(?s)<Rule>.*?</Rule>", lambda found: b"" if name in found[0] else found[0], xml
    )
    return rest if parse(rest) else None


def _element(name: str, content: Any) -> ElementTree.Element:
    element = ElementTree.Element(name)
    if isinstance(content, dict):
        element.extend([_element(*member) for member in content.items()])
    else:
        element.text = str(content)
    return element
