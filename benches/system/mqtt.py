#!/usr/bin/env python3
"""Broker CPU for each MQTT delivery, beside NATS, and what an idle broker uses.

Needs `cargo build --release -p tercet -p tercet-loadgen`, and `nats-server` on the PATH.
"""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from harness import BROKER_CPU, ROUNDS, cpu_ns, loadgen, on, tercet

SHAPES = {
    "16 pairs": "--shape pairs --publishers 16 --subscribers 16",
    "fan-out to 100": "--shape fan-out --publishers 1 --subscribers 100",
}
IDLE_SECONDS = 10


@contextmanager
def nats(directory: Path) -> Iterator[tuple[int, str]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = directory / "nats.conf"
    config.write_text(
        f'server_name: peer\nlisten: "127.0.0.1:-1"\njetstream {{ store_dir: "{directory}" }}\n'
        f'mqtt {{ listen: "127.0.0.1:{port}" }}\n'
    )
    command = on(BROKER_CPU, "nats-server", "--config", config)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            assert any("Server is ready" in line for line in server.stderr)
            yield server.pid, f"mqtt://127.0.0.1:{port}"
        finally:
            server.kill()


def ns_each(pid: int, url: str, shape: str) -> float:
    before = cpu_ns(pid)
    load = f"{shape} --qos 0 --size 64 --window 4096 --duration 2s"
    report = loadgen("--from", url, *load.split())
    return (cpu_ns(pid) - before) / int(report["delivered"])


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        tercet(Path(scratch, "tercet")) as ours,
        nats(Path(scratch)) as peer,
    ):
        pid = ours.process.pid
        for name, shape in SHAPES.items():
            brokers = [(pid, ours.url("mqtt")), peer]
            rounds = [[ns_each(*broker, shape) for broker in brokers] for _ in range(ROUNDS)]
            own, other = (median(column) for column in zip(*rounds, strict=True))
            print(f"{name}: Tercet {own:.0f} ns, NATS {other:.0f} ns, ratio {own / other:.3f}")

        ours.create_stream("idle")
        time.sleep(3)
        before = cpu_ns(pid)
        time.sleep(IDLE_SECONDS)
        print(f"idle, with a stream: {(cpu_ns(pid) - before) / IDLE_SECONDS / 1e9:.4%} of a core")


if __name__ == "__main__":
    main()
