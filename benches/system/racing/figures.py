"""The figures that are taken from the load generator's reports, and how each is written."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from racing.results import Lane, Report


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def scaled(step: int, *units: str) -> Callable[[float], str]:
    def show(value: float) -> str:
        power = sum(value >= step**power for power in range(1, len(units)))
        return f"{three_digits(value / step**power)} {units[power]}"

    return show


show_time = scaled(1000, "ns", "µs", "ms", "s")


@dataclass(frozen=True)
class Figure:
    title: str
    # The keys that lead to it in a report.
    path: tuple[str, ...]
    show: Callable[[float], str]
    more_is_better: bool = False

    def of(self, report: Report) -> float:
        for key in self.path[:-1]:
            report = report[key]
        return float(report[self.path[-1]])

    def median(self, lane: Lane) -> float | None:
        """Of the heats that passed."""
        return median(map(self.of, lane.passed())) if lane.passed() else None

    def lead(self, ours: float, theirs: float) -> float | None:
        """How many times better ours is."""
        if min(ours, theirs) <= 0:
            return None
        return ours / theirs if self.more_is_better else theirs / ours


CPU = Figure("CPU a message", ("broker", "cpu_ns_per_message"), show_time)
SHARE = Figure("share of a CPU", ("broker", "cpu_share"), lambda it: f"{it:.0%}")
RATE = Figure("messages a second", ("messages_per_second",), three_digits, more_is_better=True)
P50 = Figure("median latency", ("latency_us", "p50"), lambda it: show_time(it * 1000))
P99 = Figure("p99 latency", ("latency_us", "p99"), lambda it: show_time(it * 1000))
EACH_CONNECTION = Figure(
    "memory a connection", ("broker", "bytes_per_connection"), lambda it: f"{three_digits(it)} B"
)
RESIDENT = Figure(
    "memory in all", ("broker", "resident_bytes"), scaled(1024, "B", "KiB", "MiB", "GiB")
)
