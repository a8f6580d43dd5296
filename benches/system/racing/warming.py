"""A JVM's compilers: how much of its CPU time they take, and how to get their work done sooner."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import BROKER_CPU, LOAD_CPU, cpu_ns


class Compilers:
    """Watches from the time that it is made. A process that is no JVM has none."""

    def __init__(self, pid: int) -> None:
        self.pid, self.threads = pid, []
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                if " CompilerThre" in (thread / "comm").read_text():
                    self.threads.append(thread)
        self.before = self.compiling_ns(), cpu_ns(pid)

    def compiling_ns(self) -> int:
        total = 0
        for thread in self.threads:
            with suppress(FileNotFoundError, ProcessLookupError):
                total += int((thread / "schedstat").read_text().split()[0])
        return total

    def share(self) -> float:
        if not self.threads:
            return 0
        compiling, working = self.before
        return max(self.compiling_ns() - compiling, 0) / max(cpu_ns(self.pid) - working, 1)

    @contextmanager
    def on_both_cpus(self) -> Iterator[None]:
        """So that they need not wait for the work that they compile."""
        self.pin(BROKER_CPU, LOAD_CPU)
        try:
            yield
        finally:
            self.pin(BROKER_CPU)

    def pin(self, *cpus: int) -> None:
        for thread in self.threads:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)
