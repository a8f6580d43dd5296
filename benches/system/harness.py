"""Starts a broker on one CPU and a load on another, and reads what the kernel charges them."""

import json
import os
import resource
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[2]
RELEASE = PROJECT / "target" / "release"
# On a machine with one CPU they are the same.
BROKER_CPU, LOAD_CPU = (sorted(os.sched_getaffinity(0)) * 2)[:2]
ROUNDS = 3
# The kernel ends such a command if this process ends first.
TETHERED = ("setpriv", "--pdeathsig=KILL")
KEYS = {"P-256": "ec -pkeyopt ec_paramgen_curve:P-256", "RSA-2048": "rsa:2048"}


def on(cpus: int | str, *command: object) -> list[str]:
    return [*TETHERED, "taskset", "--cpu-list", str(cpus), *map(str, command)]


def cpu_ns(pid: int) -> int:
    """Of all its threads, the kernel's io_uring workers included."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def disk_read_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/io").read_text().partition("read_bytes:")[2].split()[0]) / 2**20


def allow_open_files() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def make_certificate(directory: Path, key: str = "P-256") -> list[str]:
    """Writes `broker.pem`, for localhost, and returns the flags that make a broker use it."""
    make = f"openssl req -x509 -nodes -newkey {KEYS[key]} -subj /CN=localhost".split()
    make += ["-addext", "subjectAltName=DNS:localhost", "-out", f"{directory}/broker.pem"]
    subprocess.run([*make, "-keyout", f"{directory}/key.pem"], check=True, capture_output=True)
    return [f"--tls-certificate={directory}/broker.pem", f"--tls-key={directory}/key.pem"]


class Tercet:
    """A broker with its default settings, but for `flags`, and a shard for each of its CPUs."""

    def __init__(
        self,
        data_dir: Path,
        binary: Path = RELEASE / "tercet",
        flags: Sequence[str] = (),
        launcher: Sequence[str] = tuple(on(BROKER_CPU)),
    ) -> None:
        self.binary = binary
        self.log = data_dir.with_suffix(".log")
        command = [*launcher, str(binary), "serve", f"--data-dir={data_dir}", *flags]
        command += [f"--{name}=0" for name in ("mqtt", "kafka", "amqp", "http")]
        began = time.monotonic()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        assert self.process.stdout is not None
        self.addresses: dict[str, str] = {}
        while len(words := self.process.stdout.readline().split()) == 2:
            self.addresses[words[0]] = words[1]
        assert words == ["ready"], self.log.read_text()
        self.start_seconds = time.monotonic() - began

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()

    def url(self, protocol: str) -> str:
        return f"{protocol}://{self.addresses[protocol]}"

    def address(self, protocol: str) -> tuple[str, int]:
        host, port = self.addresses[protocol].split(":")
        return host, int(port)

    def manage(self, *arguments: str) -> None:
        command = [str(self.binary), *arguments, "--http", self.addresses["http"]]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def create_stream(self, name: str, *configs: str) -> None:
        self.manage("stream", "create", name, *(f"--config={config}" for config in configs))


def tercet(
    data_dir: Path,
    binary: Path = RELEASE / "tercet",
    flags: Sequence[str] = (),
    launcher: Sequence[str] = tuple(on(BROKER_CPU)),
) -> closing[Tercet]:
    """Ends with `kill -9`."""
    return closing(Tercet(data_dir, binary, flags, launcher))


def loadgen(*arguments: object) -> dict[str, Any]:
    """Fails on any loss, duplicate or disorder."""
    command = on(LOAD_CPU, RELEASE / "tercet-loadgen", "--json", "--quiet", *arguments)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    report: dict[str, Any] = json.loads(output)[0]
    return report
