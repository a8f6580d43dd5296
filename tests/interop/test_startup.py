"""How the binary starts, or says why it cannot, as an ordinary user under ordinary limits."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from broker import Broker, serve_command
from clients import TIMEOUT, Message
from clients.kafka import KafkaConsumer, KafkaProducer
from clients.mqtt import MqttClient
from clients.process import Process

NOBODY = 65534
# Root is exempt from file permissions and from the limit on locked memory.
AS_USER = (
    ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    if os.geteuid() == 0
    else []
)


def limited(locked_kib: int = 8192, open_files: int | None = None) -> list[str]:
    """Sets hard limits too, which the broker cannot raise."""
    files = [f"--nofile={open_files}"] if open_files else []
    return ["prlimit", f"--memlock={locked_kib << 10}", *files, *AS_USER]


def rings_fail_with(error: int) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("without_io_uring.py")), str(error)]


@pytest.fixture(scope="module")
def public_binary(binary: Path) -> Iterator[Path]:
    """A copy that any user can reach."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(shutil.copy(binary, directory))


@pytest.fixture
def data_dir() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        if AS_USER:
            os.chown(directory, NOBODY, NOBODY)
        yield Path(directory)


def refusal(launcher: list[str], binary: Path, data_dir: Path) -> str:
    """The one line with which the broker refuses to start."""
    command = [*launcher, *serve_command(binary, data_dir, cores=1)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert (ended.returncode, ended.stdout) == (1, ""), ended.stderr
    [line] = ended.stderr.splitlines()
    assert line.startswith("tercet: ")
    return line


@pytest.mark.parametrize("below", ["", "new/data"])
def test_an_unwritable_directory_is_named(public_binary: Path, data_dir: Path, below: str) -> None:
    data_dir.chmod(0o555)
    line = refusal(limited(), public_binary, data_dir / below)
    assert f'cannot write to the data directory "{data_dir / below}": Permission denied' in line
    assert "--data-dir" in line


def test_too_little_locked_memory_is_named(public_binary: Path, data_dir: Path) -> None:
    # Not every kernel charges rings to the limit, so this gives the error of those that do.
    line = refusal([*rings_fail_with(errno.ENOMEM), *limited(8)], public_binary, data_dir)
    assert "8 KiB of locked memory" in line
    assert "ulimit -l 8192" in line


@pytest.mark.parametrize("error", [errno.EPERM, errno.ENOSYS])
def test_blocked_io_uring_is_named(public_binary: Path, data_dir: Path, error: int) -> None:
    line = refusal([*rings_fail_with(error), *limited()], public_binary, data_dir)
    assert "io_uring is blocked" in line
    assert "seccomp" in line

    doctor = [*rings_fail_with(error), str(public_binary), "doctor", f"--data-dir={data_dir}"]
    ended = subprocess.run(doctor, capture_output=True, text=True, timeout=TIMEOUT)
    assert ended.returncode == 1
    assert "FAILURE  io_uring" in ended.stdout
    assert "fix: allow io_uring_setup" in ended.stdout


@pytest.mark.parametrize("open_files", [None, 1024])
@pytest.mark.parametrize("cores", [2, 64])
def test_an_ordinary_user_carries_traffic_under_the_usual_limits(
    public_binary: Path,
    data_dir: Path,
    capfd: pytest.CaptureFixture[str],
    cores: int,
    open_files: int | None,
) -> None:
    with closing(Broker(public_binary, data_dir, cores, limited(8192, open_files))) as broker:
        broker.create_stream("wide", "wide/#", partitions=cores)
        # Each is large enough to go straight to a segment, and each core gets one.
        values = [b"%d" % index + bytes(300_000) for index in range(cores)]
        with closing(KafkaProducer(broker.kafka, "wide")) as producer:
            producer.produce({"value": v, "partition": index} for index, v in enumerate(values))
        with closing(MqttClient(broker.mqtt)) as one, closing(MqttClient(broker.mqtt)) as other:
            one.subscribe("wide/live")
            other.send(Message("wide/live", b"live"))
            assert one.receive().payload == b"live"
        broker.kill_and_restart()
        with closing(KafkaConsumer(broker.kafka, "wide", cores)) as consumer:
            assert {consumer.receive().payload for _ in range(cores + 1)} == {*values, b"live"}
        broker.stop()

    log = capfd.readouterr().err
    assert ("shards will share CPUs" in log) == (cores > len(os.sched_getaffinity(0))), log
    assert " ERROR " not in log, log


def test_idle_sockets_cannot_take_the_descriptors_that_storage_needs(
    public_binary: Path, data_dir: Path
) -> None:
    with closing(Broker(public_binary, data_dir, 2, limited(8192, 256))) as broker:
        broker.create_stream("wide", "wide/#", partitions=8)
        with closing(MqttClient(broker.mqtt)) as publisher, ExitStack() as idle:
            address = (broker.mqtt.host, broker.mqtt.port)
            sockets = [idle.enter_context(socket.create_connection(address)) for _ in range(300)]
            sockets[-1].settimeout(5)
            assert sockets[-1].recv(1) == b"", "a connection past the limit is closed at once"
            # Each is large enough to need a segment file of its partition.
            for index in range(16):
                publisher.send(Message(f"wide/{index}", bytes(300_000)))
        assert len(list(data_dir.glob("segments/*"))) >= 4
        broker.stop()


def test_a_start_waits_for_a_port_that_is_about_to_be_free(binary, tmp_path):
    """A killed broker's listeners outlive its process in this way."""
    with socket.create_server(("127.0.0.1", 0)) as lingering:
        command = serve_command(binary, tmp_path / "data", 1, lingering.getsockname()[1])
        threading.Timer(0.5, lingering.close).start()
        with closing(Process(command)) as broker:
            while broker.read_line() != "ready":
                pass
