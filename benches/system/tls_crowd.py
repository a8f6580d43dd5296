#!/usr/bin/env python3
"""A crowd of MQTT devices connects at once, each over TLS and as a user of its own.

Every ClientHello is made beforehand, so that they all come together. A device that the broker
closes tries again. Needs `openssl`, and a hard limit on open files above the size of the crowd.
"""

import argparse
import os
import selectors
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import wire
from bystander import bystander
from wire import ACCEPTED, PATIENCE, Address

from harness import (
    KEYS,
    LOAD_CPU,
    RELEASE,
    allow_open_files,
    cpu_ns,
    make_certificate,
    peak_mib,
    tercet,
)

PASSWORD = "pencil"


class Device:
    def __init__(self, context: ssl.SSLContext, name: str) -> None:
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._in, self._out, server_hostname="localhost")
        self.context, self.name = context, name
        self._unsent = wire.connect(name, PASSWORD)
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


def connect_all(crowd: list[Device], address: Address) -> int:
    """Returns how many attempts the broker closed, as it does those that wait in line too long."""
    waiting, closed = selectors.DefaultSelector(), 0

    def dial(number: int) -> None:
        crowd[number].socket.connect(address)
        crowd[number].flush()
        waiting.register(crowd[number].socket, selectors.EVENT_READ, number)

    for number in range(len(crowd)):
        dial(number)
    while waiting.get_map():
        ready = waiting.select(PATIENCE)
        assert ready, "the broker went silent"
        for key, _ in ready:
            device = crowd[key.data]
            try:
                if device.advance():
                    waiting.unregister(device.socket)
            except (ConnectionError, ssl.SSLError):
                waiting.unregister(device.socket)
                device.socket.close()
                crowd[key.data], closed = Device(device.context, device.name), closed + 1
                dial(key.data)
    return closed


def measure(binary: Path, directory: Path, key: str, count: int) -> str:
    names, config = [f"device-{number}" for number in range(count)], directory / "tercet.toml"
    # Sharing a hash saves the broker nothing: it checks each login in full.
    hashed = subprocess.check_output([binary, "user", "hash"], input=PASSWORD, text=True).strip()
    config.write_text(
        "".join(f'[[users]]\nname = "{it}"\npassword_hash = "{hashed}"\n' for it in names)
    )
    flags = ["--mqtt=tls://0", *make_certificate(directory, key), f"--config={config}"]
    # One process is slower at its end of the handshakes than a fleet would be.
    flags += [f"--connect-timeout={PATIENCE}s"]
    with tercet(directory / "data", binary, [*flags, "--allow-anonymous=loopback"]) as broker:
        # Checking the certificate would cost only the load.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        pid, crowd = broker.process.pid, [Device(context, name) for name in names]
        with bystander(broker) as times:
            cpu, began = cpu_ns(pid), time.monotonic()
            closed = connect_all(crowd, broker.address("mqtt-tls"))
            seconds, cpu = time.monotonic() - began, cpu_ns(pid) - cpu
        row = (
            f"| {key} | {seconds:.1f} s | {closed:,} | {cpu / 1000 / count:,.0f} µs "
            f"| {times.p99:.1f} ms | {max(times.messages):.0f} ms | {max(times.health):.0f} ms "
            f"| {peak_mib(pid):.0f} MiB |"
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
    allow_open_files()
    os.sched_setaffinity(0, {LOAD_CPU})
    print("| Key | All in | Retries | CPU for each | Other's p99 | Worst | `/healthz` | Peak |")
    print("|---" * 8 + "|")
    for key in arguments.key or KEYS:
        with tempfile.TemporaryDirectory() as directory:
            print(measure(arguments.binary, Path(directory), key, arguments.devices), flush=True)


if __name__ == "__main__":
    main()
