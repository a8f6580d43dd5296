"""Runs one shape: the brokers take turns, and whatever goes wrong is kept as a result."""

import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from peers.entrant import BrokerError, Entrant, Serving

from harness import LOAD_CPU, on
from racing.ours import TwoShards, shards_of_clients
from racing.results import Heat, Lane, Report, Result, describe_machine
from racing.shapes import WARMING, Shape
from racing.warming import Compilers

PATIENCE = "5s"
HEAT_SECONDS = 40
# A JVM is warm once its compilers take less than this share of its CPU time under the load.
COMPILING_WHEN_WARM = 0.1
MOST_WARMING_LOADS = 5
# Client ids are random, so each try has an even chance.
MOST_PLACEMENTS = 40
KEEPING_UP = 0.9


@dataclass(frozen=True)
class Track:
    """A shape, and where its loads come from and go to."""

    shape: Shape
    loadgen: Path
    directory: Path

    def race(self, entrants: Sequence[Entrant], rounds: int) -> Result:
        lanes = [Lane(it.key, it.name, it.version(), it.settings, it.syncs) for it in entrants]
        turns = list(zip(entrants, lanes, strict=True))
        for entrant in entrants:
            if entrant.needs_warming:
                self.warm(entrant)
        for number, rate in enumerate(self.shape.rates or [None] * rounds):
            first = number % len(turns)
            for entrant, lane in turns[first:] + turns[:first]:
                if rate is None or all(map(kept_up, lane.heats)):
                    lane.heats.append(self.heat(entrant, f"{entrant.key}-{number + 1}", rate))
        return Result(describe_machine(), str(datetime.now(UTC).date()), rounds, lanes)

    def warm(self, entrant: Entrant) -> None:
        if entrant.is_cold and self.shape.protocol == WARMING.protocol:
            replace(self, shape=WARMING).warm_once(entrant)
        entrant.is_cold = False
        for _ in range(MOST_WARMING_LOADS):
            if self.warm_once(entrant) < COMPILING_WHEN_WARM:
                return

    def warm_once(self, entrant: Entrant) -> float:
        """Returns the share of its CPU time that went into compiling."""
        topic = self.new_topic()
        with (
            tempfile.TemporaryDirectory(prefix="race-") as scratch,
            entrant.serve(Path(scratch), topic) as serving,
        ):
            compilers = Compilers(serving.pid)
            with compilers.on_both_cpus():
                _, failure = finish(start(self.command(serving, topic)))
            share = compilers.share()
        self.tell(entrant, failure or f"warming up, with {share:.0%} of its CPU time in compiling")
        return share

    def heat(self, entrant: Entrant, saved: str, rate: int | None) -> Heat:
        topic, command, report, compiling = self.new_topic(), [], None, 0.0
        began = time.monotonic()
        try:
            with (
                tempfile.TemporaryDirectory(prefix="race-") as scratch,
                entrant.serve(Path(scratch), topic) as serving,
            ):
                command = self.command(serving, topic)
                command += ["--label", entrant.name, "--save", str(self.directory / saved)]
                command += ["--rate", str(rate)] if rate else []
                compilers = Compilers(serving.pid)
                is_split = isinstance(entrant, TwoShards)
                load = start_across_shards(command, serving) if is_split else start(command)
                report, failure = finish(load)
                compiling = compilers.share()
        except (BrokerError, OSError) as error:
            failure = str(error)
        # What this broker left for the kernel to write must not slow the next.
        os.sync()
        outcome = failure or summary(report or {})
        outcome += f", {compiling:.0%} in compiling" if compiling else ""
        self.tell(entrant, f"{outcome} ({time.monotonic() - began:.1f} s)")
        return Heat(saved, shlex.join(command), report, failure, compiling)

    def new_topic(self) -> str:
        return f"t{secrets.token_hex(3)}".ljust(self.shape.topic_length, "x")

    def command(self, serving: Serving, topic: str) -> list[str]:
        shape = self.shape
        ends = ["--from", serving.urls[shape.protocol]]
        ends += ["--to", serving.urls[shape.read_over]] if shape.read_over else []
        watch = ["--broker-pid", str(serving.pid), "--patience", PATIENCE, "--json", "--quiet"]
        return [str(self.loadgen), *ends, *shape.flags.split(), "--topic", topic, *watch]

    def tell(self, entrant: Entrant, news: str) -> None:
        printable = "".join(it if it.isprintable() else " " for it in f"{entrant.name}: {news}")
        print(f"{self.shape.key:<20} {printable}", file=sys.stderr)


def start(command: list[str]) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    return subprocess.Popen(on(LOAD_CPU, *command), stdout=pipe, stderr=pipe, text=True)


def start_across_shards(command: list[str], serving: Serving) -> subprocess.Popen[str]:
    """Starts the load again until the broker has placed its two clients apart."""
    for _ in range(MOST_PLACEMENTS):
        load = start(command)
        while len(shards := shards_of_clients(serving)) < 2 and load.poll() is None:
            time.sleep(0.01)
        if len(set(shards)) == 2:
            return load
        load.kill()
        load.communicate()
        while shards_of_clients(serving):
            time.sleep(0.01)
    raise BrokerError("the publisher and the subscriber were never on different shards")


def finish(load: subprocess.Popen[str]) -> tuple[Report | None, str | None]:
    """The report, if there is one, and what went wrong, if anything did."""
    try:
        output, errors = load.communicate(timeout=HEAT_SECONDS)
    except subprocess.TimeoutExpired:
        load.kill()
        load.communicate()
        return None, f"it had not finished after {HEAT_SECONDS} s"
    if load.returncode not in (0, 1):
        reason = errors.strip().partition("\n")[0].removeprefix("error: ")
        return None, reason or f"the load ended with status {load.returncode}"
    report: Report = json.loads(output)[0]
    faults = ", ".join(f"{count:,} {fault}" for fault, count in report["faults"].items() if count)
    return report, None if report["passed"] else f"{faults}, of {report['sent']:,} sent"


def kept_up(heat: Heat) -> bool:
    if heat.failure or heat.report is None:
        return False
    return bool(heat.report["messages_per_second"] >= KEEPING_UP * heat.report["load"]["rate"])


def summary(report: Report) -> str:
    broker, latency = report["broker"], report["latency_us"]
    if broker.get("bytes_per_connection") is not None:
        return f"{broker['bytes_per_connection']:,.0f} B a connection"
    figures = f"{report['messages_per_second']:,.0f}/s, {broker['cpu_ns_per_message']:,.0f} ns each"
    return f"{figures}, p99 {latency['p99']:,.0f} µs" if latency else figures
