"""Runs a broker under Callgrind, and reads the counts from its dumps."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ALLOCATORS = {"malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "memalign"}
# Callgrind counts `rep movsb` once for each byte, which would drown all else in a large copy.
TUNABLES = ":".join(f"glibc.cpu.x86_rep_{it}_threshold={2**30}" for it in ("movsb", "stosb"))
# A shard calls this for each new connection.
AT_ACCEPT = "getpeername"


@dataclass(frozen=True)
class Counts:
    instructions: float
    allocations: float
    kernel_entries: float


def launcher(directory: Path) -> list[str]:
    """Each new connection to the broker then dumps the counts since the last."""
    source, preloaded = Path(__file__).with_name("restless.c"), directory / "restless.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", preloaded, source, "-ldl"], check=True)
    return [
        *("env", f"LD_PRELOAD={preloaded}", f"GLIBC_TUNABLES={TUNABLES}"),
        *("valgrind", "--quiet", "--tool=callgrind", "--vgdb=no", "--collect-systime=yes"),
        # The threads share one lock, and without this a thread can keep it from the others.
        "--fair-sched=yes",
        *("--compress-strings=no", "--compress-pos=no", "--dump-line=no"),
        f"--dump-before={AT_ACCEPT}",
        f"--callgrind-out-file={directory}/dump",
    ]


def dumps(directory: Path) -> list[Path]:
    return sorted(directory.glob("dump.*"), key=lambda path: int(path.suffix[1:]))


def counts(dump: Path) -> Counts:
    """See "Callgrind Format Specification" in Valgrind's manual."""
    instructions = allocations = kernel_entries = 0
    caller = callee = ""
    events: list[str] = []
    lines = iter(dump.read_text(errors="replace").splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        if line.startswith("events:"):
            events = line.split()[1:]
        elif key == "fn":
            caller = plain_name(value)
        elif key == "cfn":
            callee = plain_name(value)
        elif key == "calls":
            if callee in ALLOCATORS and caller not in ALLOCATORS:
                allocations += int(value.split()[0])
            # What the calls cost, which is also under the callee's own name.
            next(lines)
        elif line[:1].isdigit():
            costs = dict(zip(events, map(int, line.split()[1:]), strict=False))
            instructions += costs.get("Ir", 0)
            # Valgrind hides the vDSO, through which the clock is read without entering the kernel.
            if "clock_gettime" not in caller:
                kernel_entries += costs.get("sysCount", 0)
    return Counts(instructions, allocations, kernel_entries)


def plain_name(function: str) -> str:
    """Without its symbol version or its depth of recursion."""
    return re.split("[@']", function)[0]
