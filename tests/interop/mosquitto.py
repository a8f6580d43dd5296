"""A Mosquitto broker on a loopback port."""

import getpass
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from queue import Queue

from clients import TIMEOUT, free_addresses


def mosquitto_command(directory: Path, port: int, settings: str) -> list[str]:
    config = directory / "mosquitto.conf"
    config.write_text(f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\n{settings}\n")
    return [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", str(config)]


class Mosquitto:
    def __init__(self, directory: Path, settings: str = "") -> None:
        # To Mosquitto, port 0 means a Unix socket.
        [self.address] = free_addresses(1)
        settings = f"allow_anonymous true\n{settings}"
        command = mosquitto_command(directory, self.address.port, settings)
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self._log: Queue[str] = Queue()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            self.await_log(" running")
        except BaseException:
            self.close()
            raise

    def _read_log(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as log:
            for line in log:
                sys.stderr.write(line)
                self._log.put(line)

    def await_log(self, text: str, timeout: float = TIMEOUT) -> None:
        while text not in self._log.get(timeout=timeout):
            pass

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._reader.join()
