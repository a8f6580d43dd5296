#!/usr/bin/env python3
"""Installs the peers, races Tercet against them, and writes the tables and plots of the docs.

It needs two CPUs, over 10,000 open files, and 5 GB on a real disk under TMPDIR. Peers go under
target/peers, through micromamba, apt-get, Maven and cargo. It exits with 1 if Tercet fails a load.
"""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from pathlib import Path

from peers.entrant import BrokerError, Entrant
from peers.joined import Running, Started
from peers.packaged import packaged
from racing import tables
from racing.heats import Track
from racing.ours import OneShard, TwoShards
from racing.pages import PageError, Pages
from racing.results import Result
from racing.shapes import SHAPES, Shape

from harness import BROKER_CPU, LOAD_CPU, PROJECT, RELEASE, ROUNDS, allow_open_files


def path(text: str) -> Path:
    return Path(text).resolve()


def parser() -> argparse.ArgumentParser:
    epilog = (
        f"Shapes: {', '.join(it.key for it in SHAPES)}. "
        f"Peers: {', '.join(it.key for it in packaged())}. "
        "PROTOCOLS are some of mqtt,mqtt5,kafka,amqp. A NAME may end with a space and a version."
    )
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("--binaries", type=path, metavar="DIR", help="use these, and build nothing")
    add("--rounds", type=int, default=ROUNDS, metavar="N", help="default: %(default)s")
    add(
        "--only",
        nargs="+",
        default=["*"],
        metavar="SHAPE",
        help="race these, which may have wildcards, and keep the others' saved results",
    )
    add("--without", nargs="+", default=[], metavar="PEER", help="those whose names begin so")
    add(
        "--join",
        nargs=4,
        action="append",
        default=[],
        metavar=("NAME", "PROTOCOLS", "HOST:PORT", "PID"),
        help="a peer that runs already, pinned to the first CPU",
    )
    add(
        "--start",
        nargs=3,
        action="append",
        default=[],
        metavar=("NAME", "PROTOCOLS", "COMMAND"),
        help="a peer to start for each load, in an empty directory, to listen on {port}",
    )
    results = PROJECT / "target/race"
    add("--results", type=path, default=results, metavar="DIR", help="default: target/race")
    add("--pages", type=path, default=PROJECT, metavar="DIR", help="where README.md and docs/ are")
    part = parser.add_mutually_exclusive_group().add_argument
    part("--no-write", action="store_true", help="print the tables, and change no page")
    part("--no-race", action="store_true", help="write the pages from the saved results")
    return parser


def chosen_shapes(patterns: list[str]) -> list[Shape]:
    for pattern in patterns:
        if not any(fnmatch(shape.key, pattern) for shape in SHAPES):
            parser().error(f"no shape is called {pattern!r}: --help lists them")
    return [it for it in SHAPES if any(fnmatch(it.key, pattern) for pattern in patterns)]


def chosen_peers(arguments: argparse.Namespace) -> list[Entrant]:
    peers: list[Entrant] = [Running(*it) for it in arguments.join]
    peers += [*(Started(*it) for it in arguments.start), *packaged()]
    for prefix in arguments.without:
        if not any(peer.key.startswith(prefix) for peer in peers):
            parser().error(f"no peer is called {prefix!r}: --help lists them")
    keys = [OneShard.key, TwoShards.key, *(peer.key for peer in peers)]
    if len(set(keys)) < len(keys):
        parser().error("each peer needs a name of its own")
    return [peer for peer in peers if not peer.key.startswith(tuple(arguments.without))]


def rivals(shape: Shape, peers: list[Entrant], binary: Path) -> list[Entrant]:
    if shape.crosses_shards:
        return [TwoShards(binary)]
    able = [peer for peer in peers if shape.protocol in peer.protocols and not shape.read_over]
    return [peer for peer in able if peer.syncs or not shape.only_reads]


def race(arguments: argparse.Namespace, binaries: Path) -> dict[str, Result]:
    binary, peers, results = binaries / "tercet", chosen_peers(arguments), {}
    fields = {it: rivals(it, peers, binary) for it in chosen_shapes(arguments.only)}
    arguments.results.mkdir(parents=True, exist_ok=True)
    with ExitStack() as running:
        for peer in peers:
            if any(peer in field for field in fields.values()):
                running.enter_context(closing(peer)).install()
        for shape, field in fields.items():
            # A shape's earlier results stay until its new ones are whole.
            with tempfile.TemporaryDirectory(dir=arguments.results) as scratch:
                track = Track(shape, binaries / "tercet-loadgen", Path(scratch, shape.key))
                track.directory.mkdir()
                results[shape.key] = track.race([OneShard(binary), *field], arguments.rounds)
                results[shape.key].save(track.directory)
                shutil.rmtree(arguments.results / shape.key, ignore_errors=True)
                track.directory.rename(arguments.results / shape.key)
    return results


def binaries_of(given: Path | None) -> Path:
    if given is None:
        build = ["cargo", "build", "--release", "-p", "tercet", "-p", "tercet-loadgen"]
        subprocess.run([*build, f"--target-dir={RELEASE.parent}"], cwd=PROJECT, check=True)
        return RELEASE
    if not all((given / name).is_file() for name in ("tercet", "tercet-loadgen")):
        parser().error(f"{given} must hold tercet and tercet-loadgen")
    return given


def main() -> None:
    arguments = parser().parse_args()
    if arguments.rounds < 1:
        parser().error("--rounds must be at least 1")
    if BROKER_CPU == LOAD_CPU and not arguments.no_race:
        parser().error("the race needs two CPUs")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    allow_open_files()
    pages = Pages(arguments.pages)
    if not arguments.no_write:
        pages.check()
    binaries = binaries_of(arguments.binaries)
    results = {} if arguments.no_race else race(arguments, binaries)
    if arguments.no_write:
        print(tables.report(results, {}))
    else:
        pages.write(arguments.results, binaries / "tercet-loadgen")
    lanes = (lane for result in results.values() for lane in result.lanes)
    ours = (lane for lane in lanes if lane.key in (OneShard.key, TwoShards.key))
    if any(heat.failure for lane in ours for heat in lane.heats):
        sys.exit("error: Tercet failed a load, as the table of failures shows")


if __name__ == "__main__":
    try:
        main()
    except (BrokerError, PageError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
