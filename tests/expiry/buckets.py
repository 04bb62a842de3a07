"""Rules to start from, and ways to see what became of them."""

from claimcheck import ClaimCheck
from tests.stores.kinds import rules_of
from tests.support.proxy import Reply

LOGS = {"Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 3}}
TAGS = [{"Key": "kind", "Value": "a&b"}, {"Key": "b", "Value": "c"}]
SCRATCH = {"Filter": {"And": {"Prefix": "scratch/", "Tags": TAGS}}, "Expiration": {"Days": 1}}
"""Ceph returns its prefix beside `And`, and drops the prefix when that is written back."""


def put(store, times=1, **settings):
    with ClaimCheck(store, inline=False, **settings) as cc:
        return [cc.put([1]) for _ in range(times)][-1]


def rule_requests(proxy, method):
    return [r for r in proxy.requests if r.method == method and "lifecycle" in r.query]


def ours(bucket):
    return [rule for name, rule in rules_of(bucket).items() if name.startswith("claimcheck")]


def configuration(*bodies):
    listed = "".join(f"<Rule><Status>Enabled</Status>{body}</Rule>" for body in bodies)
    return f"<LifecycleConfiguration>{listed}</LifecycleConfiguration>".encode()


def serve_rules(proxy, xml, *headers):
    """Keep the bucket's rules in the proxy, exactly as they were last written."""

    def decide(request):
        if "lifecycle" in request.query:
            written = rule_requests(proxy, "PUT")
            body = written[-1].body if written else xml
            return Reply(200, body if request.method == "GET" else b"", headers)

    proxy.decide = decide
