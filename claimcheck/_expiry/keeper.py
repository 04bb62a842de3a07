"""Keep a lifecycle rule over our folder, and refuse to write under one that deletes too soon.

Bucket rules have no conditional write, so two producers can each drop the other's rule. The
reply to every upload says when the object will expire, which shows when ours has been lost.
"""

from __future__ import annotations

import logging
import math
import shlex
import time
from datetime import datetime, timedelta

from .._format import layout
from .._runtime.pool import Task
from ..errors import StoreMisconfigured, StoreUnavailable, quoted
from ..stores._base import Receipt, Rules, Store
from ..stores._memory import MemoryStore
from . import rules

logger = logging.getLogger("claimcheck")

_CLOCK_SLACK = timedelta(minutes=15)  # S3 refuses a client whose clock is further off
_ROUTINE_SECONDS = 3600.0
_LONGEST_BACKOFF = 300.0


class _DeletesEarly(StoreMisconfigured):
    """The one fault of the rules that an upload cannot live with."""


def ensure_rule(store: Store, ttl: timedelta) -> bool:
    """Add our rule unless one does its job already; True if it was added."""
    if not store.has_rules:
        return False
    folder = store.prefix + layout.ttl_folder(ttl)
    current = store.read_rules()
    others = rules.parse(current.xml if current else None)
    early = _early_rule(store, others, ttl)
    if not early and rules.is_covered(others, folder, ttl, versioned=True):
        return False
    # Acting on a reply that was damaged on the way would damage other people's rules.
    if store.read_rules() != current:
        raise StoreUnavailable(f"the rules of {store.url} are changing; try again later")
    if early:
        raise _too_soon(store, early.id)
    if rules.is_covered(others, folder, ttl, versioned=False) and not store.versioned():
        return False
    xml = rules.with_rule(current.xml if current else None, rules.our_rule(store.prefix, ttl))
    store.write_rules(Rules(xml, current.transition_minimum if current else None))
    return True


def _early_rule(store: Store, found: list[rules.Rule], ttl: timedelta) -> rules.Rule | None:
    folder = store.prefix + layout.ttl_folder(ttl)
    return next((rule for rule in found if rule.deletes_early(folder, ttl, layout.now())), None)


def _too_soon(store: Store, rule_id: str) -> StoreMisconfigured:
    return _DeletesEarly(
        f"the lifecycle rule {quoted(rule_id)} of {store.url} would delete blobs before"
        " their ticket expires; narrow that rule, use another prefix or bucket, or shorten `ttl`"
    )


def _lately(moment: float | None) -> bool:
    return moment is not None and time.monotonic() < moment + _LONGEST_BACKOFF


class RuleKeeper:
    """Decides when the rule for one TTL needs another look."""

    def __init__(self, store: Store, ttl: timedelta, manage: bool) -> None:
        self._store = store
        self._ttl = ttl
        self.looking: Task[None] | None = None
        self._manage = manage and not isinstance(store, MemoryStore)
        self._looked = -math.inf
        self._backoff = 0.0
        self._doubted = False
        self._warned = False
        self._good_dates: dict[str, float] = {}
        """When a reply last gave a date that is late enough, by rule."""
        self._cleared: dict[str, float] = {}
        """When a rule that a reply had blamed was last found harmless."""

    def due(self) -> bool:
        pause = self._backoff if self._doubted else _ROUTINE_SECONDS
        return self._manage and time.monotonic() >= self._looked + pause

    def look(self) -> None:
        """Blocks. Only a rule that deletes too soon stops the upload."""
        url, days = shlex.quote(self._store.url), layout.whole_days(self._ttl)
        if not self._store.has_rules:
            self._warn("the store has no lifecycle rules", f"`claimcheck sweep {url}` by cron")
        try:
            ensure_rule(self._store, self._ttl)
        except _DeletesEarly:
            raise
        except StoreMisconfigured as error:
            self._warn(str(error), f"`claimcheck lifecycle apply {url} --ttl {days}d`")
        self.rest()

    def rest(self) -> None:
        if self._doubted:  # a new rule takes minutes to show, and some stores never show it
            self._backoff = min(_LONGEST_BACKOFF, 2 * self._backoff + 0.1)
        self._looked, self._doubted = time.monotonic(), False

    def _warn(self, reason: str, command: str) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("Blobs may never expire (%s). Run %s.", reason, command)

    def check(self, receipt: Receipt, expires: datetime) -> None:
        """Judge the reply to a write that must last until `expires`."""
        if receipt.expires is None:
            covered = False
        elif receipt.expires >= expires - _CLOCK_SLACK:
            covered = receipt.expires <= expires + 2 * layout.DAY + _CLOCK_SLACK
            self._good_dates[receipt.rule] = time.monotonic()
        elif receipt.now and receipt.now + self._ttl < expires - _CLOCK_SLACK:
            raise StoreMisconfigured(
                f"this machine's clock is ahead of {self._store.url}, so blobs would be deleted"
                " before their ticket expires; set the clock"
            )
        else:
            self._require_harmless(receipt)
            covered = self._is_ours(receipt.rule)
        if covered:
            self._backoff = 0.0
        else:
            self._doubted = self._store.has_rules

    def _is_ours(self, rule_id: str) -> bool:
        return bool(rule_id.rstrip("+") == rules.our_rule(self._store.prefix, self._ttl)["ID"])

    def _require_harmless(self, receipt: Receipt) -> None:
        """An early date is only a suspicion.

        For a new version Ceph gives the date for old versions, and under load a stray one.
        """
        if receipt.versioned and _lately(self._cleared.get(receipt.rule)):
            return
        try:
            current = self._store.read_rules()
        except StoreMisconfigured:
            harmless = self._is_ours(receipt.rule) or _lately(self._good_dates.get(receipt.rule))
        else:
            found, now = rules.parse(current.xml if current else None), layout.now()
            if early := _early_rule(self._store, found, self._ttl):
                raise _too_soon(self._store, early.id)
            harmless = self._is_ours(receipt.rule) or any(
                rule.id == receipt.rule and not rule.is_sooner(self._ttl, now) for rule in found
            )
        if not harmless:
            raise _too_soon(self._store, receipt.rule)
        self._cleared[receipt.rule] = time.monotonic()
