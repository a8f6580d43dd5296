#!/usr/bin/env python3
"""A crowd of MQTT devices connects over TLS at once, while one that is connected goes on pinging.

Every ClientHello is made beforehand, so that they all come together. Needs `openssl`, and a hard
limit on open files above the size of the crowd.
"""

import argparse
import multiprocessing
import os
import resource
import selectors
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import quantiles

from harness import LOAD_CPU, RELEASE, cpu_ns, peak_mib, resident_mib, tercet

KEYS = {"P-256": "ec -pkeyopt ec_paramgen_curve:P-256", "RSA-2048": "rsa:2048"}
ACCEPTED = b"\x20\x02\x00\x00"
PATIENCE = 60
PING_EVERY = 0.002

Address = tuple[str, int]


def connect_packet(name: str) -> bytes:
    body = b"\x00\x04MQTT\x04\x02\x00\x00\x00%c%s" % (len(name), name.encode())
    return b"\x10%c%s" % (len(body), body)


class Device:
    def __init__(self, context: ssl.SSLContext, name: str) -> None:
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._in, self._out, server_hostname="localhost")
        self._unsent = connect_packet(name)
        self.socket = socket.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(ssl.SSLWantReadError):
            self._tls.do_handshake()

    def flush(self) -> None:
        self.socket.sendall(self._out.read())

    def advance(self) -> bool:
        """Takes what has come, and says whether it is connected."""
        received = self.socket.recv(1 << 16)
        if not received:
            raise ConnectionResetError
        self._in.write(received)
        with suppress(ssl.SSLWantReadError):
            self._tls.do_handshake()
            if self._unsent:
                self._tls.write(self._unsent)
                self._unsent = b""
            assert self._tls.read(len(ACCEPTED)) == ACCEPTED
            return True
        self.flush()
        return False


def ping(address: Address, parent: Connection) -> None:
    """Pings between two words from `parent`, and gives it the milliseconds of each."""
    times = []
    with socket.create_connection(address, PATIENCE) as live:
        live.sendall(connect_packet("live"))
        assert live.recv(4) == ACCEPTED
        parent.send(parent.recv())
        while not parent.poll(PING_EVERY):
            began = time.monotonic()
            live.sendall(b"\xc0\x00")
            assert live.recv(2) == b"\xd0\x00"
            times.append((time.monotonic() - began) * 1000)
    parent.send(times)


def connect_all(crowd: list[Device], address: Address) -> int:
    """Returns how many the broker closed, as it does those that wait in line too long."""
    waiting, closed = selectors.DefaultSelector(), 0
    for device in crowd:
        device.socket.connect(address)
        device.flush()
        waiting.register(device.socket, selectors.EVENT_READ, device)
    while waiting.get_map():
        ready = waiting.select(PATIENCE)
        assert ready, "the broker went silent"
        for key, _ in ready:
            try:
                is_over = key.data.advance()
            except (ConnectionError, ssl.SSLError):
                is_over, closed = True, closed + 1
            if is_over:
                waiting.unregister(key.fileobj)
    return closed


def measure(binary: Path, directory: Path, key: str, count: int) -> str:
    certificate = directory / "broker.pem"
    make = f"openssl req -x509 -nodes -newkey {KEYS[key]} -subj /CN=localhost".split()
    make += ["-addext", "subjectAltName=DNS:localhost", "-out", str(certificate)]
    subprocess.run([*make, "-keyout", str(directory / "key.pem")], check=True, capture_output=True)
    flags = ["--mqtt=tls://0", f"--tls-certificate={certificate}", f"--tls-key={directory}/key.pem"]
    # One process is slower at its end of the handshakes than a fleet would be.
    flags += [f"--connect-timeout={PATIENCE}s"]
    with tercet(directory / "data", binary, flags) as broker:
        pid, (ours, theirs) = broker.process.pid, multiprocessing.Pipe()
        pinger = multiprocessing.Process(
            target=ping, args=(broker.address("mqtt"), theirs), daemon=True
        )
        pinger.start()
        context = ssl.create_default_context(cafile=certificate)
        crowd = [Device(context, f"device-{number}") for number in range(count)]
        ours.send(None)
        ours.recv()
        memory, cpu, began = resident_mib(pid), cpu_ns(pid), time.monotonic()
        closed = connect_all(crowd, broker.address("mqtt-tls"))
        seconds, cpu = time.monotonic() - began, cpu_ns(pid) - cpu
        ours.send(None)
        times = ours.recv()
        each = (resident_mib(pid) - memory) * 1024 / (count - closed)
        row = (
            f"| {key} | {count - closed:,} of {count:,} | {seconds:.1f} s "
            f"| {cpu / 1000 / count:.0f} µs | {quantiles(times, n=100)[-1]:.1f} ms "
            f"| {max(times):.1f} ms | {each:.1f} KiB | {peak_mib(pid):.0f} MiB |"
        )
    for device in crowd:
        device.socket.close()
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=RELEASE / "tercet")
    parser.add_argument("--devices", type=int, default=10_000)
    parser.add_argument("--key", choices=KEYS, action="append")
    arguments = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.sched_setaffinity(0, {LOAD_CPU})
    print("| Key | Connected | In | CPU for each | Ping p99 | Worst | Memory for each | Peak |")
    print("|---" * 8 + "|")
    for key in arguments.key or KEYS:
        with tempfile.TemporaryDirectory() as directory:
            print(measure(arguments.binary, Path(directory), key, arguments.devices), flush=True)


if __name__ == "__main__":
    main()
