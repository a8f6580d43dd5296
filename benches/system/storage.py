#!/usr/bin/env python3
"""The disk's benchmarks: `storage.py [throughput] [restart] [replay] [compaction]`, or all four.

Needs `cargo build --release -p tercet -p tercet-loadgen`, `fio` and `kcat`, and 6 GB
free under TMPDIR.
"""

import json
import multiprocessing
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median

from harness import BROKER_CPU, LOAD_CPU, ROUNDS, Tercet, loadgen, on, resident_mib, tercet

THROUGHPUT_GB = 3
REPLAY_MB_PER_SECOND = 120
LIVE_SECONDS = 2
LIVE_LOADS = {"MQTT to MQTT": "mqtt", "MQTT to Kafka, synced": "kafka"}

# The p99 alone, beside the work and beside the control, and the work's MB/s.
Round = tuple[float, float, float, float]


@contextmanager
def scratch() -> Iterator[Path]:
    """Waits for the deletion too, so that it does not run into the next measurement."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, "data")
    os.sync()


def produce(broker: Tercet, gigabytes: float, partitions: int = 4) -> float:
    """Writes 1 KiB records in 1 MiB batches to the stream `old.0`, and returns MB/s of payload."""
    load = f"--publishers 1 --subscribers 0 --size 1KiB --batch 1MiB --partitions {partitions}"
    count = int(gigabytes * 1e9 / 1024)
    report = loadgen("--from", broker.url("kafka"), "--topic=old", "--count", count, *load.split())
    return float(report["payload_bytes_per_second"]) / 1e6


def fio() -> float:
    with scratch() as path:
        job = f"--name=peer --rw=write --bs=1M --direct=1 --fdatasync=1 --size={THROUGHPUT_GB}G"
        command = on(BROKER_CPU, "fio", f"--filename={path}", "--output-format=json", *job.split())
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return float(json.loads(output)["jobs"][0]["write"]["bw_bytes"]) / 1e6


def throughput() -> None:
    def ours(partitions: int) -> float:
        with scratch() as path, tercet(path) as broker:
            return produce(broker, THROUGHPUT_GB, partitions)

    rounds = [(fio(), ours(4), ours(1000)) for _ in range(ROUNDS)]
    print("MB/s of fio, 4 and 1,000 partitions:", [tuple(map(round, row)) for row in rounds])
    peer, few, many = (median(column) for column in zip(*rounds, strict=True))
    print(f"4 partitions: {few / peer:.0%} of fio; 1,000 partitions: {many / few:.0%} of 4")


def restart() -> None:
    for gigabytes in (0.5, 5):
        with scratch() as path:
            with tercet(path) as broker:
                produce(broker, gigabytes)
                # Small messages leave the journal something to replay.
                loadgen("--from", broker.url("mqtt"), "--to", broker.url("kafka"), "--duration=2s")
                running = resident_mib(broker.process.pid)
            forget_cached(path)
            with tercet(path) as broker:
                started = resident_mib(broker.process.pid)
                print(
                    f"{gigabytes} GB: starts in {broker.start_seconds:.2f} s; resident "
                    f"{running:.1f} MiB before the kill, {started:.1f} MiB after the start"
                )


def forget_cached(directory: Path) -> None:
    for path in directory.glob("*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def wait_for_quiet() -> None:
    """A hypervisor may go on writing after a sync, and take its guest's CPUs to do so."""

    def stolen() -> str:
        return Path("/proc/stat").read_text().split()[8]

    for _ in range(30):
        before = stolen()
        time.sleep(1)
        if stolen() == before:
            return


def live_p99(broker: Tercet, to: str) -> float:
    load = f"--shape fan-in --publishers 10 --rate 5000 --duration {LIVE_SECONDS}s"
    report = loadgen("--from", broker.url("mqtt"), "--to", broker.url(to), *load.split())
    return float(report["latency_us"]["p99"])


def beside_fio(broker: Tercet, to: str, segments: Path) -> float:
    """The control: what reading the disk costs live traffic when the broker has no part in it."""
    largest = max(segments.iterdir(), key=lambda path: path.stat().st_size)
    job = f"--name=control --readonly --direct=1 --bs=256k --rate={REPLAY_MB_PER_SECOND}000000"
    job += f" --time_based --runtime={LIVE_SECONDS + 1}"
    command = on(BROKER_CPU, "chrt", "--idle", 0, "fio", f"--filename={largest}", *job.split())
    with subprocess.Popen(command, stdout=subprocess.DEVNULL):
        time.sleep(0.5)
        return live_p99(broker, to)


def report_p99(what: str, rounds: list[Round]) -> None:
    alone, beside, control, rate = (median(column) for column in zip(*rounds, strict=True))
    print(
        f"{what} at {rate:.0f} MB/s: p99 {alone:.0f} us alone, {beside:.0f} beside it "
        f"({beside / alone:.2f}x), {control:.0f} beside fio"
    )
    print("  rounds:", [tuple(map(round, row)) for row in rounds])


def read_old(address: str, seconds: float) -> float:
    """Fetches `old.0` from its start at a steady rate, and returns the MB/s that it reached.

    It decodes nothing and yields to everything, since it shares the load generator's CPU.
    """
    os.sched_setaffinity(0, {LOAD_CPU})
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    host, port = address.split(":")
    name, buffer, offset, total, began = b"old.0", bytearray(4 << 20), 0, 0, time.monotonic()
    with socket.create_connection((host, int(port))) as connection:
        while (elapsed := time.monotonic() - began) < seconds:
            time.sleep(max(0, total / REPLAY_MB_PER_SECOND / 1e6 - elapsed))
            # Fetch version 4 of one partition, which is answered with one batch.
            request = struct.pack(">hhihiiiibih", 1, 4, 0, -1, -1, 500, 1, 1, 0, 1, len(name))
            request += name + struct.pack(">iiqi", 1, 0, offset, 1)
            connection.sendall(struct.pack(">i", len(request)) + request)
            (length,) = struct.unpack(">i", connection.recv(4, socket.MSG_WAITALL))
            connection.recv_into(buffer, length, socket.MSG_WAITALL)
            base, last_delta = struct.unpack_from(">q15xi", buffer, 48 + len(name))
            assert base == offset, "the answer is not the next batch"
            offset, total = base + last_delta + 1, total + length
    return total / elapsed / 1e6


def replay() -> None:
    with scratch() as path, tercet(path) as broker, multiprocessing.Pool(1) as pool:
        produce(broker, 1, partitions=1)
        for what, to in LIVE_LOADS.items():
            rounds = []
            for _ in range(ROUNDS):
                wait_for_quiet()
                alone = live_p99(broker, to)
                reader = pool.apply_async(read_old, (broker.addresses["kafka"], LIVE_SECONDS + 0.5))
                beside, rate = live_p99(broker, to), reader.get()
                rounds.append((alone, beside, beside_fio(broker, to, path / "segments"), rate))
            report_p99(f"{what}, beside a replay", rounds)


def wait_for_log(broker: Tercet, text: str) -> datetime:
    for _ in range(12_000):
        for line in broker.log.read_text().splitlines():
            if text in line:
                return datetime.fromisoformat(line.split()[0])
        time.sleep(0.01)
    raise TimeoutError(f"the broker never logged {text!r}")


def beside_compaction(to: str) -> Round:
    """Fills one segment of 1 GiB in which half the records are stale, so that a pass begins."""
    segment, keys = 1 << 30, 520_000
    with scratch() as path, tercet(path) as broker:
        broker.create_stream("table", "cleanup.policy=compact", f"segment.bytes={segment}")
        command = on(LOAD_CPU, "kcat", "-P", "-b", broker.addresses["kafka"], "-t", "table", "-K:")
        with subprocess.Popen(command, stdin=subprocess.PIPE) as producer:
            assert producer.stdin is not None
            value = b"x" * 1024
            producer.stdin.writelines(b"%d:%s\n" % (n % keys, value) for n in range(2 * keys))
        began = wait_for_log(broker, "compaction begins")
        beside = live_p99(broker, to)
        assert "compaction ends" not in broker.log.read_text(), "it ended within the measurement"
        seconds = (wait_for_log(broker, "compaction ends") - began).total_seconds()
        wait_for_quiet()
        alone = live_p99(broker, to)
        return alone, beside, beside_fio(broker, to, path / "segments"), segment / seconds / 1e6


def compaction() -> None:
    for what, to in LIVE_LOADS.items():
        report_p99(f"{what}, beside compaction", [beside_compaction(to) for _ in range(ROUNDS)])


BENCHMARKS: dict[str, Callable[[], None]] = {
    benchmark.__name__: benchmark for benchmark in (throughput, restart, replay, compaction)
}

if __name__ == "__main__":
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[benchmark_name]()
