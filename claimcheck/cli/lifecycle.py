"""`lifecycle show | apply | print`: the bucket rule that expires payloads."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from datetime import timedelta

import click

from .._client import ClaimCheck
from .._expiry import rules
from .._expiry.rules import Rule
from .._format import layout
from ..stores import Store
from . import options
from .output import counted, print_json, print_table


@dataclass
class Coverage:
    """What a bucket's rules do to the folder of one TTL."""

    folder: str
    rules: list[Rule]
    early: list[Rule]
    versioned: bool
    expires: bool
    covered: bool
    """`expires`, and old versions go too if the bucket keeps any."""


def coverage_of(store: Store, ttl: timedelta) -> Coverage:
    current, versioned = store.read_rules(), store.versioned()
    found = rules.parse(current.xml if current else None)
    folder = store.prefix + layout.ttl_folder(ttl)
    return Coverage(
        folder=folder,
        rules=found,
        early=[rule for rule in found if rule.deletes_early(folder, ttl, layout.now())],
        versioned=versioned,
        expires=rules.is_covered(found, folder, ttl, versioned=False),
        covered=rules.is_covered(found, folder, ttl, versioned),
    )


def apply_command(store: Store, ttl: timedelta) -> str:
    return f"`claimcheck lifecycle apply {shlex.quote(store.url)} --ttl {layout.whole_days(ttl)}d`"


def no_rules(store: Store) -> str:
    command = f"claimcheck sweep {shlex.quote(store.url)}"
    return f"this store has no lifecycle rules; run `{command}` by cron"


def _connect(url: str, ttl: timedelta) -> ClaimCheck:
    cc = options.connect(url, ttl=ttl)
    if not cc.store.has_rules:
        raise click.ClickException(no_rules(cc.store))
    return cc


@click.group()
def lifecycle() -> None:
    """Show, apply or print the bucket's expiry rule."""


@lifecycle.command()
@options.store
@options.ttl
@options.as_json
def show(url: str, ttl: timedelta, as_json: bool) -> None:
    """List the bucket's rules, and what each does to payloads."""
    store = _connect(url, ttl).store
    found = coverage_of(store, ttl)
    if as_json:
        listed = [
            {"id": rule.id, "prefix": rule.prefix, "days": rule.days}
            | {"date": rule.date and str(rule.date.date()), "effect": _effect(rule, found)}
            for rule in found.rules
        ]
        facts = {"folder": found.folder, "covered": found.covered, "versioned": found.versioned}
        print_json(facts | {"deletes_early": bool(found.early), "rules": listed})
        return
    if found.rules:
        rows = [(r.id, r.prefix or "(all)", _expiry(r), _effect(r, found)) for r in found.rules]
        print_table([("rule", "prefix", "deletes", "effect on payloads"), *rows], "<<<<")
    if found.early:
        verdict = "is emptied too early; narrow that rule, or use another prefix or bucket"
    elif found.covered:
        verdict = "is covered"
    else:
        verdict = f"is not covered; run {apply_command(store, ttl)}"
    click.echo(f"{found.folder} {verdict}.")


def _expiry(rule: Rule) -> str:
    if rule.days is not None:
        return f"after {counted(rule.days, 'day')}"
    return f"from {rule.date.date()}" if rule.date else "-"


def _effect(rule: Rule, found: Coverage) -> str:
    if rule in found.early:
        return "deletes early"
    if not rule.enabled:
        return "disabled"
    if rule.covers(found.folder) and (rule.days or rule.date):
        return "expires"
    if rule.covers(found.folder) and rule.frees_versions:
        return "frees old versions"
    return "depends on tags" if rule.tagged and found.folder.startswith(rule.prefix) else "none"


@lifecycle.command()
@options.store
@options.ttl
@options.as_json
def apply(url: str, ttl: timedelta, as_json: bool) -> None:
    """Add the rule unless one covers the TTL. Other rules stay as they are."""
    cc = _connect(url, ttl)
    added, folder = cc.ensure_lifecycle(), cc.store.prefix + layout.ttl_folder(ttl)
    if as_json:
        print_json({"folder": folder, "added": added})
    else:
        click.echo(f"Added a rule for {folder}." if added else f"{folder} is covered already.")


@lifecycle.command("print")
@options.store
@options.ttl
@options.prints_json_anyway
def print_rule(url: str, ttl: timedelta) -> None:
    """Print the rule as JSON, for a bucket that is managed elsewhere.

    Add it to the bucket's other rules: S3 replaces them all at once. Makes no request.
    """
    print_json(rules.our_rule(_connect(url, ttl).store.prefix, ttl), indent=2)
