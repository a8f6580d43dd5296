"""A peer's process: pinned to the broker's CPU, with its output in a file."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness import BROKER_CPU, on
from peers.entrant import BrokerError

START_SECONDS = 180


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(
    command: Sequence[object], log: Path, ports: Sequence[int], variables: Mapping[str, str] = {}
) -> Iterator[int]:
    """Gives its pid once it listens on `ports`, and ends with `kill -9`."""
    with log.open("w") as output:
        process = subprocess.Popen(
            on(BROKER_CPU, *command),
            cwd=log.parent,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not all(map(is_listening, ports)):
            if process.poll() is not None or time.monotonic() > deadline:
                last_words = log.read_text(errors="replace")[-1000:]
                raise BrokerError(f"{Path(str(command[0])).name} did not start: {last_words}")
            time.sleep(0.02)
        yield process.pid
    finally:
        process.kill()
        process.wait()


@contextmanager
def resumed(pid: int) -> Iterator[None]:
    """For a broker that stays warm between loads: it must take no CPU from the others' turns."""
    os.kill(pid, signal.SIGCONT)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGSTOP)
