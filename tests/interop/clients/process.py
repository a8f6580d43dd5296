"""A program that runs beside a test, which reads its output line by line."""

import subprocess
import threading
from collections.abc import Sequence
from queue import Queue

# Seconds. A JVM has to start, and a group may have to wait for a member that was killed.
PATIENCE = 90.0


class Process:
    def __init__(self, command: Sequence[object]) -> None:
        self._lines: Queue[str | None] = Queue()
        self._process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            self._lines.put(line.removesuffix("\n"))
        self._lines.put(None)

    def read_line(self) -> str:
        line = self._lines.get(timeout=PATIENCE)
        assert line is not None, f"it ended with status {self._process.wait()}"
        return line

    def write_line(self, line: object) -> None:
        print(line, file=self._process.stdin, flush=True)

    def finish(self) -> None:
        """Ends its input, after which it must end cleanly."""
        assert self._process.stdin is not None
        self._process.stdin.close()
        assert self._process.wait(PATIENCE) == 0

    def terminate(self) -> None:
        self._process.terminate()
        self._process.wait(PATIENCE)

    def kill(self) -> None:
        assert self._process.poll() is None, "it had already ended"
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
