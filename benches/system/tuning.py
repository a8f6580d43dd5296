#!/usr/bin/env python3
"""Measures what each setting changes and what the mesh costs, and writes the tables of tuning.md.

It needs two CPUs, `cargo build --release -p tercet -p tercet-loadgen`, and 3 GB under TMPDIR.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import wire
from peers.entrant import KAFKA, MQTT
from racing import shapes
from racing.figures import CPU, P50, P99, RATE, SHARE, Figure, show_time, three_digits
from racing.heats import Track
from racing.ours import OneShard, TwoShards
from racing.pages import fill
from racing.results import Lane
from racing.shapes import LONG, SHORT, Shape
from racing.tables import LOAD_WAS_LIMIT, markdown, value

from harness import (
    BROKER_CPU,
    LOAD_CPU,
    PROJECT,
    RELEASE,
    allow_open_files,
    cpu_ns,
    on,
    resident_mib,
    tercet,
)

PAGE, BINARY = PROJECT / "tuning.md", RELEASE / "tercet"
MODELLED = (1, 8, 16, 32, 64)
ECHOES = 20_000


class Tuned(OneShard):
    def __init__(
        self, name: str, *flags: str, launcher: Sequence[str] = tuple(on(BROKER_CPU))
    ) -> None:
        super().__init__(BINARY)
        self.key, self.name, self.flags, self.launcher = "tuned", name, flags, launcher


def flagged(flag: str) -> Tuned:
    return Tuned(f"`{flag}`", flag)


def paced(pairs: int, rate: int, spins: bool = True) -> Shape:
    """A load that shares a CPU with the broker must not spin."""
    flags = f"--publishers {pairs} --qos 0 --size 64 --rate {rate} {LONG}" + " --spin" * spins
    return Shape(f"paced-{rate}", f"{pairs} pairs, {rate:,} a second", MQTT, flags)


def collected(title: str, flags: str) -> Shape:
    flags = f"--publishers 1 --size 100 {flags} {SHORT}"
    return Shape("collected", f"One publisher into a stream, {title}", MQTT, flags, read_over=KAFKA)


def in_flight(count: int) -> Shape:
    return collected(f"{count} in flight", f"--subscribers 0 --in-flight {count}")


@dataclass(frozen=True)
class Trial:
    change: Tuned
    shape: Shape
    figures: Sequence[Figure]


PAIRS, FAN_IN = shapes.SMALL_MESSAGES[0], shapes.SMALL_MESSAGES[-1]
LITTLE_LOCKED_MEMORY = [*on(BROKER_CPU), "prlimit", f"--memlock={256 << 10}"]
TRIALS = [
    Trial(Tuned("On the load's CPU", launcher=on(LOAD_CPU)), PAIRS, [RATE]),
    Trial(Tuned("`--cores=4` on one CPU", "--cores=4"), paced(16, 10_000), [CPU, P50]),
    Trial(flagged("--spin-time=200us"), paced(16, 10_000), [P50, P99, SHARE]),
    Trial(flagged("--gather-time=0"), FAN_IN, [CPU]),
    Trial(flagged("--gather-time=0"), paced(200, 80_000), [CPU, P50]),
    Trial(flagged("--sync=interval"), in_flight(1), [RATE]),
    Trial(flagged("--sync=interval"), in_flight(512), [RATE]),
    Trial(flagged("--sync=interval"), collected("to a Kafka reader", "--rate 1000"), [P50]),
    Trial(flagged("--memory=64MiB"), PAIRS, [CPU]),
    Trial(flagged("--memory=64MiB"), shapes.PRODUCE, [RATE]),
    Trial(Tuned("256 KiB of locked memory", launcher=LITTLE_LOCKED_MEMORY), shapes.FETCH, [CPU]),
]


def beside_defaults(changed: OneShard, shape: Shape, rounds: int) -> list[Lane]:
    with tempfile.TemporaryDirectory() as scratch:
        track = Track(shape, RELEASE / "tercet-loadgen", Path(scratch))
        return track.race([OneShard(BINARY), changed], rounds).lanes


def effects(rounds: int) -> Iterator[list[str]]:
    for trial in TRIALS:
        lanes = beside_defaults(trial.change, trial.shape, rounds)
        for figure in trial.figures:
            values = (value(lane, figure) for lane in lanes)
            yield [trial.change.name, trial.shape.title, figure.title, *values]


def local_and_crossing(shape: Shape, rounds: int) -> tuple[float, float]:
    """The CPU time of a message within a shard, and what a crossing adds to it."""
    lanes = beside_defaults(TwoShards(BINARY), shape, rounds)
    one, two = (CPU.median(lane) for lane in lanes)
    if one is None or two is None:
        sys.exit(f"error: Tercet failed every load of {shape.title}")
    return one, two - one


@dataclass(frozen=True)
class Echo:
    turn_ns: float
    resident_mib: float


def echo(cores: int) -> Echo:
    """A client sends itself messages, which wakes one shard however many there are."""
    flags = [f"--cores={cores}", "--sys-interval=0"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        tercet(Path(scratch, "data"), flags=flags) as broker,
        closing(wire.subscriber(broker.address("mqtt"), "echo", "echo")) as client,
    ):
        packet, pid = wire.publish("echo", bytes(64)), broker.process.pid
        # The shards' last commits of the start come a second later.
        time.sleep(1.5)
        before = cpu_ns(pid)
        for _ in range(ECHOES):
            client.sendall(packet)
            wire.read(client, len(packet))
        return Echo((cpu_ns(pid) - before) / ECHOES, resident_mib(pid))


def mesh(rounds: int) -> str:
    busy, busy_crossing = local_and_crossing(shapes.ACROSS_SHARDS[0], rounds)
    lone, lone_crossing = local_and_crossing(paced(1, 5_000, spins=False), rounds)
    os.sched_setaffinity(0, {LOAD_CPU})
    echoes = [{cores: echo(cores) for cores in MODELLED} for _ in range(rounds)]
    most = MODELLED[-1]
    each_ring = max(median(it[most].turn_ns - it[1].turn_ns for it in echoes), 0) / (most - 1)
    costs = [
        ["A message of a busy pair, within a shard", show_time(busy)],
        ["What a crossing adds to it", show_time(busy_crossing)],
        ["A lone message, within a shard", show_time(lone)],
        ["What a crossing adds to it, with the waking", show_time(lone_crossing)],
        ["What each further shard adds to a turn", show_time(each_ring)],
    ]
    model = []
    for cores in MODELLED:
        crossing, resident = 1 - 1 / cores, median(it[cores].resident_mib for it in echoes)
        busy_cost = busy + crossing * busy_crossing
        lone_cost = lone + crossing * lone_crossing + (1 + crossing) * (cores - 1) * each_ring
        speed_up = f"{cores * busy / busy_cost:.1f}"
        model.append([str(cores), speed_up, show_time(lone_cost), f"{three_digits(resident)} MiB"])
    heads = ["Cores", "Busy pairs, times one core (model)", "CPU a lone message (model)"]
    tables = [
        markdown(["Measured", "CPU"], costs),
        markdown([*heads, "Resident at rest (measured)"], model),
    ]
    return "\n\n".join(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: %(default)s")
    rounds = parser.parse_args().rounds
    allow_open_files()
    heads = ["Change", "Load", "Figure", "Without", "With"]
    table = markdown(heads, effects(rounds))
    fill(
        PAGE,
        f"{table}\n\n{LOAD_WAS_LIMIT} marks a rate that the load generator limited.",
        "effects",
    )
    fill(PAGE, mesh(rounds), "mesh")


if __name__ == "__main__":
    main()
