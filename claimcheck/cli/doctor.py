"""`doctor`: try what producers and consumers will need, before they do."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import click

from .._expiry.keeper import RuleKeeper
from .._format import layout
from ..errors import ClaimCheckError, PayloadMissing, StoreMisconfigured, quoted
from ..stores import Store
from . import options
from .lifecycle import apply_command, coverage_of, no_rules
from .output import counted, duration, explain, print_json, print_table

OK, WARN, FAIL = "ok", "warn", "fail"
_PROBE_LIFE = timedelta(hours=1)
_NOTABLE_SKEW = timedelta(minutes=1)
_FATAL_SKEW = timedelta(minutes=15)  # S3 refuses a client whose clock is further off


class Finding(NamedTuple):
    check: str
    status: str
    detail: str


@click.command()
@options.store
@options.ttl
@click.option("--sqs-queue", metavar="QUEUE", help="A queue's name or URL, to compare with --ttl.")
@options.as_json
def doctor(url: str, ttl: timedelta, sqs_queue: str | None, as_json: bool) -> None:
    """Check a store: access, expiry rules and the clock.

    Writes one small object and deletes it; changes no rule. Exits with 1 if a check fails.
    """
    store = options.connect(url, make_folder=True).store
    findings = [*_access(store, ttl), *_rules(store, ttl), _attempt("clock", lambda: _clock(store))]
    if sqs_queue is not None:
        findings.append(_attempt("queue", lambda: _queue(sqs_queue, ttl)))
    failed = [finding for finding in findings if finding.status == FAIL]
    if as_json:
        print_json({"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    else:
        print_table(((f.status, f.check, f.detail) for f in findings), "<<<")
    if failed:
        raise click.ClickException(
            f"{counted(len(failed), 'check')} failed; start with {failed[0].check}:"
            f" {failed[0].detail}"
        )


def _attempt(check: str, run: Callable[[], tuple[str, str]], on_error: str = FAIL) -> Finding:
    try:
        return Finding(check, *run())
    except ClaimCheckError as error:
        return Finding(check, on_error, explain(error))


def _access(store: Store, ttl: timedelta) -> Iterator[Finding]:
    # Under a name that `sweep` knows, in case the delete is refused.
    key = f"{layout.new_folder(ttl, layout.now() + _PROBE_LIFE)}/{layout.PROBE}"
    content = layout.random_id().encode()

    def write() -> tuple[str, str]:
        RuleKeeper(store, ttl, False).check(store.put(key, content), layout.now() + ttl)
        return OK, f"stored an object in {store.url}"

    def read() -> tuple[str, str]:
        if store.get(key, len(content) + 1) != content:
            return FAIL, "other bytes came back; check any proxy in front of the store"
        return OK, "the same bytes came back"

    def conditional_put() -> tuple[str, str]:
        if store.create(key, b"second"):
            raise store.no_conditional_put()
        return OK, "a second write was refused, as idempotency keys need"

    def delete() -> tuple[str, str]:
        if failed := store.delete([key]):
            reason = quoted(next(iter(failed.values())))
            return FAIL, f"refused ({reason}); allow deletes, or failed puts leave blobs behind"
        try:
            store.size(key)
        except PayloadMissing:
            return OK, "the object is gone, and reads as missing"
        return FAIL, "the object is still there; check any cache in front of the store"

    written = _attempt("write", write)
    yield written
    if written.status == OK:
        yield _attempt("read", read)
        yield _attempt("conditional put", conditional_put, on_error=WARN)
        yield _attempt("delete", delete)
    else:
        _attempt("delete", delete)  # the write may have landed under a rule that is too short


def _rules(store: Store, ttl: timedelta) -> Iterator[Finding]:
    if not store.has_rules:
        yield Finding("expiry rule", WARN, no_rules(store))
        return
    try:
        found = coverage_of(store, ttl)
    except ClaimCheckError as error:
        yield Finding("expiry rule", WARN, f"not checked: {explain(error)}")
        return
    remedy = f"run {apply_command(store, ttl)}"
    if found.expires:
        yield Finding("expiry rule", OK, f"a rule expires {found.folder}")
    else:
        yield Finding("expiry rule", WARN, f"no rule expires {found.folder} at its TTL; {remedy}")
    if found.early:
        names = ", ".join(quoted(rule.id) for rule in found.early)
        detail = f"{names} would delete blobs early; narrow it, or use another prefix or bucket"
        yield Finding("other rules", FAIL, detail)
    else:
        yield Finding("other rules", OK, "none deletes blobs before their ticket expires")
    if not found.versioned:
        yield Finding("versioning", OK, "off, or hidden from these credentials")
    elif found.covered:
        yield Finding("versioning", OK, "on, and a rule frees old versions")
    else:
        yield Finding("versioning", WARN, f"on, so deleted blobs keep their bytes; {remedy}")


def _clock(store: Store) -> tuple[str, str]:
    if type(store).now is Store.now:
        return OK, "the store has no clock of its own to compare with"
    before, theirs, after = layout.now(), store.now(), layout.now()
    skew = max(before - theirs, theirs - after, timedelta(0))
    if skew <= _NOTABLE_SKEW:
        return OK, f"within {duration(_NOTABLE_SKEW)} of the store's"
    side = "ahead of" if before > theirs else "behind"
    detail = f"this machine is {duration(skew)} {side} the store; set its clock"
    return FAIL if skew > _FATAL_SKEW else WARN, detail


def _queue(queue: str, ttl: timedelta) -> tuple[str, str]:
    own, dead, fifo = _retentions(queue)
    # A message keeps its age in a standard dead-letter queue, but starts afresh in a FIFO one.
    wait = own + dead if fifo else max(own, dead)
    facts = f"a message can wait {duration(wait)} in the queue"
    facts += " and its dead-letter queue" if dead else ", which has no dead-letter queue"
    if ttl <= wait:
        return FAIL, f"{facts}, but payloads last {duration(ttl)}; raise the TTL above that"
    if dead and ttl <= wait + own:
        return WARN, f"{facts}, and {duration(own)} more after a redrive; raise the TTL above both"
    return OK, f"{facts}; payloads last {duration(ttl)}"


def _retentions(queue: str) -> tuple[timedelta, timedelta, bool]:
    """Of a queue and of its dead-letter queue (zero if it has none), and whether it is FIFO."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    def attributes(name: str, **owner: str) -> Any:
        url = name if "://" in name else sqs.get_queue_url(QueueName=name, **owner)["QueueUrl"]
        return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]

    def retention(found: Any) -> timedelta:
        return timedelta(seconds=int(found["MessageRetentionPeriod"]))

    region = re.match(r"https://sqs\.([a-z0-9-]+)\.amazonaws\.com", queue)
    try:
        sqs = boto3.Session().client("sqs", region_name=region and region[1])
        own, dead = attributes(queue), timedelta(0)
        if target := json.loads(own.get("RedrivePolicy") or "{}").get("deadLetterTargetArn"):
            account, name = target.split(":")[-2:]
            dead = retention(attributes(name, QueueOwnerAWSAccountId=account))
    except (BotoCoreError, ClientError, ValueError) as error:
        raise StoreMisconfigured(
            f"SQS gave no answer about {quoted(queue)} ({type(error).__name__}); check the name,"
            " the region, the endpoint, and access to sqs:GetQueueUrl and sqs:GetQueueAttributes"
        ) from error
    return retention(own), dead, own.get("FifoQueue") == "true"
