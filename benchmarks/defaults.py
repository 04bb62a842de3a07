"""What other settings would cost: time for 300,000 items, relative to the defaults."""

from contextlib import ExitStack

from benchmarks.lists import interleaved
from benchmarks.rig import Pair, rig, table

SETTINGS = [
    {},
    *({"batch_size": size} for size in (2_000, 5_000, 20_000)),
    *({"concurrency": count} for count in (4, 20)),
    *({"level": level} for level in (-3, 3)),
]


def run(servers):
    names = [", ".join(f"{k} {v:,}" for k, v in settings.items()) for settings in SETTINGS]
    rows = []
    for shape in ("nested", "flat", "rich", "cities"):
        with ExitStack() as stack:
            pairs = {
                name: stack.enter_context(Pair(servers, "claimcheck", shape, **settings))
                for name, settings in zip(names, SETTINGS, strict=True)
            }
            for pair in pairs.values():
                pair.load(300_000)
            for link in servers.buckets:
                for pair in pairs.values():
                    pair.use_link(link)
                usual, *others = (result.seconds for result in interleaved(pairs, 3).values())
                rows.append((shape, link, *(f"{other / usual - 1:+.0%}" for other in others)))
    table(("Items", "Link", *names[1:]), *rows)


if __name__ == "__main__":
    with rig() as servers:
        run(servers)
