#!/usr/bin/env python3
"""Counts instructions, allocations and kernel entries for each message, and holds them to budgets.

Each path runs on a new broker under Valgrind's Callgrind. It exits with 1 if a count is above its
budget in costs.toml by more than the tolerance there.
"""

import argparse
import platform
import shutil
import sys
import tempfile
import tomllib
from dataclasses import asdict, astuple
from itertools import islice
from pathlib import Path
from typing import Any

import callgrind
from callgrind import Counts
from lockstep import WORKLOADS, Clients, Workload

from harness import RELEASE, TETHERED, tercet

BUDGETS = Path(__file__).with_suffix(".toml")
# What follows this line of the file is written anew.
MEASURED = "# Measured by `costs.py --write`, for each message.\n"
# Both of these act on the clock, which runs on while Valgrind slows the broker down.
FLAGS = ["--cores=1", "--gather-time=0", "--sys-interval=0"]
# Enough for several writes of a segment, and to make little of the timers that fire meanwhile.
WARMING_STEPS, STEPS = 30, 400


def measure(workload: Workload, binary: Path) -> Counts:
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "tercet.toml").write_text(workload.declared)
        flags = [*FLAGS, f"--config={directory}/tercet.toml"]
        launcher = [*TETHERED, *callgrind.launcher(directory)]
        with (
            tercet(directory / "data", binary, flags, launcher) as broker,
            Clients(broker) as clients,
        ):
            steps = workload.steps(clients)
            # A new connection ends each count, and the first takes the start and the warming up.
            for count in (WARMING_STEPS, STEPS):
                messages = sum(islice(steps, count))
                clients.await_sleep()
                clients.mqtt(f"after-{count}")
        dumps = callgrind.dumps(directory)
        # A start does all three, so a zero there means that the counting is blind.
        if len(dumps) < 2 or not all(astuple(callgrind.counts(dumps[0]))):
            sys.exit(
                "error: Callgrind does not see the broker accept, allocate or enter the kernel"
            )
        return Counts(*(total / messages for total in astuple(callgrind.counts(dumps[-1]))))


def judge(path: str, counts: Counts, budgets: dict[str, Any]) -> bool:
    """Prints each count beside its budget, and returns whether all are within theirs."""
    is_within = True
    for name, count in asdict(counts).items():
        budget, tolerance = budgets.get(path, {}).get(name), budgets["tolerance"][name]
        if budget is None:
            verdict, is_within = "NO BUDGET", False
        elif name == "instructions" and budgets["architecture"] != platform.machine():
            verdict = f"not judged: the budget is for {budgets['architecture']}"
        elif count > budget + max(budget * tolerance["share"], tolerance["at_least"]):
            verdict, is_within = f"OVER its budget of {budget:g}", False
        else:
            verdict = f"budget {budget:g}"
        print(f"{path:<20}{name:<16}{count:>12.4f}  {verdict}", flush=True)
    return is_within


def write(measured: dict[str, Counts]) -> None:
    lines = [f'architecture = "{platform.machine()}"']
    for path, counts in measured.items():
        lines += [
            "",
            f"[{path}]",
            *(f"{name} = {float(f'{it:.4g}'):g}" for name, it in asdict(counts).items()),
        ]
    kept = BUDGETS.read_text().partition(MEASURED)[0]
    BUDGETS.write_text(kept + MEASURED + "\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    help = "where the tercet binary is (default: target/release)"
    parser.add_argument("--binaries", type=Path, default=RELEASE, metavar="DIR", help=help)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, metavar="PATH")
    which.add_argument("--write", action="store_true", help="make the counts the new budgets")
    arguments = parser.parse_args()
    binary = arguments.binaries / "tercet"
    if not binary.is_file():
        parser.error(f"there is no {binary}: run `cargo build --release`")
    if shutil.which("valgrind") is None:
        parser.error("valgrind is not on the PATH")

    budgets, measured, over = tomllib.loads(BUDGETS.read_text()), {}, []
    for path in arguments.only:
        measured[path] = measure(WORKLOADS[path], binary)
        if not judge(path, measured[path], budgets):
            over.append(path)
    if arguments.write:
        write(measured)
        print(f"Wrote {BUDGETS}")
    elif over:
        sys.exit(f"Over budget: {', '.join(over)}. If that is meant, run costs.py --write.")


if __name__ == "__main__":
    main()
