"""Runs the commands of the README and the manual, read from those files, and the embedded example.

Each page gets a network of its own, so that it can use the usual ports and reach nothing else.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

from clients import TIMEOUT, Address, Message
from clients.mqtt import MqttClient
from clients.process import Process
from clients.rust import ROOT, rust_example

# SIOCSIFFLAGS with IFF_UP, and then the shell.
RAISE_LOOPBACK = """
import fcntl, os, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.dup2(1, 2)
os.execvp("bash", ["bash"])
"""


def commands(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [line for block in blocks for line in block.replace("\\\n", "").splitlines() if line]


class Terminal:
    """Types a page's lines. A comment says what to wait for, or what is printed."""

    def __init__(self, binary, directory):
        self._binary = shlex.quote(str(binary))
        alone = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child"]
        self._shell = Process([*alone, sys.executable, "-c", RAISE_LOOPBACK])
        self._shown = []
        self.checked = 0
        self._run(f"cd {shlex.quote(str(directory))}; unset ${{!TERCET_*}}")

    def _await(self, is_wanted):
        while not any(map(is_wanted, self._shown)):
            self._shown.append(self._shell.read_line())
            print(self._shown[-1])

    def _run(self, line):
        self._shell.write_line(f'{{ {line}\n}} </dev/null; echo "status $?"')
        self._await(lambda shown: shown.startswith("status "))
        assert "status 0" in self._shown, line
        self._shown.remove("status 0")

    def _cargo(self, line):
        """What Cargo would build is built already."""
        match shlex.split(line, comments=True):
            case ["cargo", "run", "--release"]:
                self._run(f"mkdir -p target/release; ln -s {self._binary} target/release/tercet")
                return 'target/release/tercet & # wait until it says "ready"'
            case ["cargo", "run", "--example", name, "--", *_]:
                return f"{shlex.quote(rust_example(name))} {line.partition(' -- ')[2]}"
            case ["cargo", "test", *_] as words:
                assert f"step {' '.join(words)}\n" in (ROOT / ".ci/run").read_text()
                return "true"
        raise AssertionError(f"this test does not know what Cargo does for: {line}")

    def type(self, line):
        if printed := re.fullmatch(r"# .*prints: +(.*)", line):
            self._await(lambda shown: shown == printed[1])
            self.checked += 1
        elif not line.startswith("#"):
            line = self._cargo(line) if line.startswith("cargo ") else line
            self._shown.clear()
            self._run(line)
            if awaited := re.search(r'# wait until it says "(.*)"', line):
                self._await(lambda shown: shown.startswith(awaited[1]))

    def close(self):
        self._shell.close()


def test_the_readme_does_what_it_says(binary, tmp_path):
    with closing(Terminal(binary, tmp_path)) as terminal:
        for line in commands("README.md"):
            terminal.type(line)
        assert terminal.checked == (ROOT / "README.md").read_text().count(" prints: ") > 0


def test_the_commands_of_the_tls_page_make_certificates_that_work(binary, tmp_path):
    (tmp_path / "tercet").symlink_to(binary)
    with closing(Terminal(binary, tmp_path)) as terminal:
        lines = commands("docs/tls.md")
        assert any(line.startswith("tercet pub") for line in lines)
        for line in ["PATH=$PWD:$PATH", *lines]:
            terminal.type(line)


def test_the_embedded_example_serves_its_own_port_and_remembers_over_a_restart(tmp_path):
    fetch = build_opener(ProxyHandler({})).open
    for is_first in (True, False):
        command = [rust_example("embedded"), tmp_path, "0", "127.0.0.1:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
            try:
                mqtt, http = (service.stdout.readline().split()[1] for _ in range(2))
                with closing(MqttClient(Address.parse(mqtt))) as device:
                    if is_first:
                        device.send(Message("readings/hall", b"21.5"))
                    device.subscribe("commands/hall")
                    fetch(f"http://{http}/commands/hall", b"reboot", TIMEOUT).close()
                    assert device.receive().payload == b"reboot"
                deadline = time.monotonic() + TIMEOUT
                while not (latest := json.load(fetch(f"http://{http}/readings", None, TIMEOUT))):
                    assert time.monotonic() < deadline
                assert latest == {"readings/hall": "21.5"}
                os.kill(service.pid, signal.SIGINT)
                assert service.wait(TIMEOUT) == 0
            finally:
                service.kill()
