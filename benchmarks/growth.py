"""Time and memory against payload size. Draws docs/chart.svg."""

from contextlib import ExitStack
from pathlib import Path

from benchmarks.lists import interleaved
from benchmarks.rig import Pair, rig, table

SIZES = (20_000, 100_000, 300_000, 1_000_000)
COLOURS = {"claimcheck": "#0072b2", "tuned blob": "#e69f00", "AWS client": "#666666"}
MEMORY_CASES = [
    *((shape, 500_000) for shape in ("nested", "flat", "cities", "rich", "models")),
    *(("nested", 5_000_000), ("documents", 200), ("documents", 1000)),
]
CHART = Path(__file__).parents[1] / "docs" / "chart.svg"


def _memory(servers, name, shape, size):
    with Pair(servers, name, shape) as pair:
        return pair.memory(size)


def flat_memory(servers):
    rows = []
    for shape, size in MEMORY_CASES:
        producer, consumer = _memory(servers, "claimcheck", shape, size)
        in_batches = _memory(servers, "batches()", shape, size)[1]
        rows.append((f"{size:,} {shape}", *(f"{m:.0f}" for m in (producer, consumer, in_batches))))
    table(("Items", "Producer, MiB", "Consumer, MiB", "With `batches()`, MiB"), *rows)


def curves(servers):
    seconds, memory = ({name: [] for name in COLOURS} for _ in range(2))
    for size in SIZES:
        with ExitStack() as stack:
            pairs = {name: stack.enter_context(Pair(servers, name, "nested")) for name in COLOURS}
            for pair in pairs.values():
                pair.load(size)
            for name, result in interleaved(pairs, 3).items():
                seconds[name].append(result.seconds)
        for name in COLOURS:
            memory[name].append(_memory(servers, name, "nested", size)[1])
    rows = (
        (f"{size:,}", *(f"{seconds[n][i]:.2f} s, {memory[n][i]:,.0f} MiB" for n in COLOURS))
        for i, size in enumerate(SIZES)
    )
    table(("Nested items", *COLOURS), *rows)
    return seconds, memory


def draw(seconds, memory):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = (
        ("Send plus consume, seconds", seconds, ".1f"),
        ("Consumer's memory, MiB", memory, ",.0f"),
    )
    for axes, (title, series, digits) in zip(figure.subplots(1, 2), panels, strict=True):
        for name, values in series.items():
            axes.plot(SIZES, values, "o-", color=COLOURS[name], label=name)
            end = SIZES[-1], values[-1]
            axes.annotate(f"{values[-1]:{digits}}", end, (6, -3), textcoords="offset points")
        axes.set(title=title, xlabel="items in the payload", xlim=(0, SIZES[-1] * 1.13), ylim=0)
        axes.set_xticks([0, SIZES[-1] // 2, SIZES[-1]])
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, reverse=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(CHART, metadata={"Date": None})


def run(servers):
    flat_memory(servers)
    draw(*curves(servers))


if __name__ == "__main__":
    with rig() as servers:
        run(servers)
