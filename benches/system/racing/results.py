"""What a shape's race came to, as it is saved: SHAPE/results.json, beside each load's own files."""

import json
import os
import platform
import re
import subprocess
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Report = dict[str, Any]


@dataclass(frozen=True)
class Heat:
    """One load on one broker."""

    # What `--save` was given, within the shape's directory.
    saved: str
    command: str
    report: Report | None
    failure: str | None
    # The share of a JVM's CPU time that its compilers took.
    compiling: float


@dataclass(frozen=True)
class Lane:
    """One entrant's heats."""

    key: str
    name: str
    version: str
    settings: str
    syncs: bool
    heats: list[Heat] = field(default_factory=list)

    def passed(self) -> list[Report]:
        passed = ((heat.report, heat.compiling) for heat in self.heats if not heat.failure)
        return [without_compiling(report, share) for report, share in passed if report]


def without_compiling(report: Report, share: float) -> Report:
    """A JVM that had run for hours would have finished compiling, so that is not charged to it."""
    if not share:
        return report
    each = report["broker"]["cpu_ns_per_message"] * (1 - share)
    return report | {"broker": report["broker"] | {"cpu_ns_per_message": each}}


@dataclass(frozen=True)
class Result:
    machine: str
    date: str
    rounds: int
    # Tercet's is the first.
    lanes: list[Lane]

    def save(self, directory: Path) -> None:
        (directory / "results.json").write_text(json.dumps(asdict(self), indent=1))


def load_results(directory: Path) -> dict[str, Result]:
    """By the key of the shape."""
    results = {}
    for path in directory.glob("*/results.json"):
        saved = json.loads(path.read_text())
        lanes = [
            Lane(**lane | {"heats": [Heat(**heat) for heat in lane["heats"]]})
            for lane in saved["lanes"]
        ]
        results[path.parent.name] = Result(**saved | {"lanes": lanes})
    return results


def describe_machine() -> str:
    cpus = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpus, re.MULTILINE)
    kind = "virtual CPUs" if " hypervisor" in cpus else "CPUs"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    mounted = ["findmnt", "--noheadings", "--output=FSTYPE", "--target", tempfile.gettempdir()]
    file_system = subprocess.check_output(mounted, text=True).split()[-1]
    return (
        f"{os.cpu_count()} {kind} ({model[1] if model else platform.machine()}), "
        f"{memory:.0f} GiB, Linux {kernel} and {file_system}"
    )
