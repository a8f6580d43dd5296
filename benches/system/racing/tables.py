"""Results as Markdown. Nothing is left out for being a loss or a failure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from racing import shapes
from racing.figures import CPU, EACH_CONNECTION, P50, P99, RATE, RESIDENT, Figure
from racing.results import Lane, Result
from racing.shapes import Shape

Results = Mapping[str, Result]
Row = tuple[Shape, Figure]

LOAD_WAS_LIMIT = "†"
TIMES = "\N{MULTIPLICATION SIGN}"

HEADLINES: list[tuple[str, Shape, Figure]] = [
    *((f"MQTT, {it.title[0].lower()}{it.title[1:]}", it, CPU) for it in shapes.FLAT_OUT[:6]),
    (f"MQTT, {shapes.SPARSE.title}", shapes.SPARSE, P99),
    (f"MQTT, {shapes.IDLE.title}", shapes.IDLE, EACH_CONNECTION),
    ("MQTT in, synced, Kafka out", shapes.COLLECTED, RATE),
    ("Kafka produce, 1 KiB, synced", shapes.PRODUCE, RATE),
    ("Kafka produce, 1 KiB, synced", shapes.PRODUCE, CPU),
    ("Kafka produce, one at a time, synced", shapes.PRODUCE_ONE, P99),
    ("Kafka fetch, recent records", shapes.FETCH_RECENT, CPU),
    ("Kafka fetch, from disk (Kafka: from the page cache)", shapes.FETCH, CPU),
    ("AMQP through a synced queue, 1 KiB", shapes.QUEUE, CPU),
]


def plain(text: str) -> str:
    """Text from outside, such as a peer's name or its error, as one line with no markup."""
    printable = "".join(it if it.isprintable() else " " for it in text)
    return re.sub(r"[\\`*_\[\]<>|&~!]", r"\\\g<0>", " ".join(printable.split()))


def markdown(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def value(lane: Lane, figure: Figure) -> str:
    middle, passed = figure.median(lane), lane.passed()
    if middle is None:
        return "failed"
    shown = figure.show(middle)
    if figure is RATE and 2 * sum(report["load_was_limit"] for report in passed) > len(passed):
        shown += LOAD_WAS_LIMIT
    failures = len(lane.heats) - len(passed)
    return f"{shown}, failed {failures} of {len(lane.heats)}" if failures else shown


def lead(ours: Lane, theirs: Lane, figure: Figure) -> str:
    own, other = figure.median(ours), figure.median(theirs)
    times = None if own is None or other is None else figure.lead(own, other)
    if times is None:
        return ""
    shown = f"{times:,.{0 if times >= 20 else 1 if times >= 2 else 2}f}{TIMES}"
    return f"**{shown}**" if times < 1 else shown


def cell(result: Result, key: str, figure: Figure) -> str:
    ours = result.lanes[0]
    lane = next((lane for lane in result.lanes if lane.key == key), None)
    if lane is None:
        return ""
    times = "" if lane is ours else lead(ours, lane, figure)
    return f"{value(lane, figure)} ({times})" if times else value(lane, figure)


def table(results: Results, rows: Sequence[Row]) -> str:
    """A column for each broker. If all rows have one figure, it is named in the head."""
    rows = [(shape, figure) for shape, figure in rows if shape.key in results]
    if not rows:
        return "Not raced."
    names = {lane.key: lane.name for shape, _ in rows for lane in results[shape.key].lanes}
    is_uniform = len({figure for _, figure in rows}) == 1
    title = rows[0][1].title
    corner = title[0].upper() + title[1:] if is_uniform else "Load"
    body = [
        [
            shape.title if is_uniform else f"{shape.title}: {figure.title}",
            *(cell(results[shape.key], key, figure) for key in names),
        ]
        for shape, figure in rows
    ]
    return markdown([corner, *map(plain, names.values())], body)


def each(chosen: Iterable[Shape], *figures: Figure) -> list[Row]:
    return [(shape, figure) for shape in chosen for figure in figures]


def across_shards(results: Results) -> str:
    rows = []
    for shape in shapes.ACROSS_SHARDS:
        if shape.key in results:
            one, two = results[shape.key].lanes
            own, split = CPU.median(one), CPU.median(two)
            ratio = f"{split / own:.2f}" if own and split else ""
            rows.append([shape.title, value(one, CPU), value(two, CPU), ratio])
    return markdown([CPU.title, "One shard", "Two shards", "Ratio"], rows) if rows else "Not raced."


def brokers(results: Results) -> str:
    raced = (
        lane for shape in shapes.SHAPES if shape.key in results for lane in results[shape.key].lanes
    )
    rows = dict.fromkeys((plain(it.name), plain(it.version), it.settings) for it in raced)
    return markdown(["Broker", "Version", "Settings and durability"], rows)


def failures(results: Results) -> str:
    rows = []
    for shape in shapes.SHAPES:
        for lane in results[shape.key].lanes if shape.key in results else []:
            if reasons := [heat.failure for heat in lane.heats if heat.failure]:
                loads = f"{len(reasons)} of {len(lane.heats)}"
                rows.append([shape.title, plain(lane.name), loads, plain(reasons[0][:200])])
    if not rows:
        return "Every broker delivered every message once and in order, in every load."
    return markdown(["Shape", "Broker", "Loads that failed", "The first failure"], rows)


def compiling(results: Results) -> str | None:
    heats = (heat for it in results.values() for lane in it.lanes for heat in lane.heats)
    if not (shares := [heat.compiling for heat in heats if heat.compiling]):
        return None
    return (
        "The JVM is warmed up first, with small requests and then with each shape. Its compilers "
        f"still took {median(shares):.0%} of its CPU time in the median load, and "
        f"{max(shares):.0%} at most. That share is left out of its CPU figures."
    )


def best_peer(result: Result, figure: Figure) -> Lane | None:
    """Among those with Tercet's durability."""
    medians = [(figure.median(lane), lane) for lane in result.lanes[1:] if lane.syncs]
    finished = [(middle, lane) for middle, lane in medians if middle is not None]
    best = max if figure.more_is_better else min
    return best(finished, key=lambda it: it[0])[1] if finished else None


def headline(results: Results) -> str:
    rows = []
    for title, shape, figure in HEADLINES:
        if result := results.get(shape.key):
            ours, peer = result.lanes[0], best_peer(result, figure)
            rival = f"{value(peer, figure)} ({plain(peer.name)})" if peer else ""
            times = lead(ours, peer, figure) if peer else ""
            rows.append([title, figure.title, value(ours, figure), rival, times])
    shown = markdown(["Work", "Figure", "Tercet", "Best peer", "Tercet's lead"], rows)
    if LOAD_WAS_LIMIT in shown:
        shown += f"\n\n{LOAD_WAS_LIMIT} The load generator was the limit."
    return shown


def conditions(results: Results) -> str:
    def listed(items: Iterable[object]) -> str:
        return plain(" or ".join(sorted(set(map(str, items)))))

    dates = listed(it.date for it in results.values())
    machines = listed(it.machine for it in results.values())
    rounds = listed(it.rounds for it in results.values())
    return (
        f"Raced on {dates}, with {machines}.\n"
        "The broker is pinned to one CPU and the load to another. The brokers take turns, and a "
        f"figure is the median of the rounds that passed, out of {rounds}.\n"
        "After a peer's figure is how many times better Tercet's is, in **bold** where Tercet "
        f"loses. {LOAD_WAS_LIMIT} marks a rate that the load generator limited.\n"
        "A cell is empty where a load does not apply to a broker."
    )


def report(results: Results, plots: Mapping[Shape, str]) -> str:
    """`plots` has the Markdown of the images that were drawn."""
    producing = [shapes.PRODUCE, shapes.PRODUCE_SMALL]
    parts = [
        conditions(results),
        brokers(results),
        "### MQTT, flat out",
        "Messages have 64 bytes and go over MQTT 3.1.1, unless the row says otherwise. Each "
        "delivery counts as a message.",
        table(results, each(shapes.FLAT_OUT, CPU)),
        table(results, each(shapes.FLAT_OUT, RATE)),
        "### MQTT, sparse and idle",
        table(
            results,
            each([shapes.SPARSE], CPU, P50, P99) + each([shapes.IDLE], EACH_CONNECTION, RESIDENT),
        ),
        plots.get(shapes.SPARSE),
        plots.get(shapes.RATES),
        "### MQTT in, synced, Kafka out",
        "100 publishers send 100 bytes at QoS 1 to a stream, which one Kafka consumer reads. "
        "No peer does this.",
        table(
            results, each([shapes.COLLECTED], RATE, CPU) + each([shapes.COLLECTED_PACED], P50, P99)
        ),
        "### Kafka",
        "One client, records of 1 KiB and `acks=all`. Batches go to four partitions, five at a "
        "time. Kafka fetches from the page cache, and Tercet from the disk all but its latest "
        "32 MiB.",
        table(
            results,
            each(producing, RATE, CPU)
            + each([shapes.PRODUCE_ONE], RATE, CPU, P99)
            + each([shapes.FETCH_RECENT, shapes.FETCH], RATE, CPU),
        ),
        compiling(results),
        plots.get(shapes.PRODUCE_ONE),
        "### AMQP",
        "One publisher with 1,000 messages in flight, and one consumer that accepts each.",
        table(results, each([shapes.QUEUE], RATE, CPU)),
        "### Two shards",
        across_shards(results),
        "### Failures",
        failures(results),
    ]
    return "\n\n".join(filter(None, parts))
