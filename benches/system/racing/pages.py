"""Puts the tables between the markers of the README and of docs/benchmarks.md, and draws plots."""

import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from racing import shapes, tables
from racing.figures import P99
from racing.results import Result, load_results
from racing.shapes import Shape

README, BENCHMARKS, PLOTS = "README.md", "docs/benchmarks.md", "docs/plots"
BY_PERCENTILE, BY_THROUGHPUT = "latency-by-percentile", "latency-by-throughput"
PLOTTED = {
    shapes.SPARSE: BY_PERCENTILE,
    shapes.RATES: BY_THROUGHPUT,
    shapes.PRODUCE_ONE: BY_PERCENTILE,
}


class PageError(Exception):
    pass


def around_markers(page: Path, name: str = "race") -> tuple[str, str]:
    """Each part keeps its marker."""
    begin, end = f"<!-- {name}:begin -->", f"<!-- {name}:end -->"
    before, _, rest = page.read_text().partition(begin)
    if end not in rest:
        raise PageError(f"{page} needs a line {begin}, and then a line {end}")
    return before + begin, rest[rest.index(end) :]


def fill(page: Path, content: str, name: str = "race") -> None:
    before, after = around_markers(page, name)
    page.write_text(f"{before}\n\n{content}\n\n{after}")


def plotted_heats(shape: Shape, result: Result) -> Iterator[str]:
    """Every rate that passed, or else each broker's round with the median p99."""
    for lane in result.lanes:
        passed = [(it.report, it.saved) for it in lane.heats if it.report and not it.failure]
        if passed and not shape.rates:
            passed = [sorted(passed, key=lambda it: P99.of(it[0]))[len(passed) // 2]]
        yield from (saved for _, saved in passed)


def image(shape: Shape, directory: str) -> str:
    kind = PLOTTED[shape].replace("-", " ").capitalize()
    return f"![{kind}: {shape.title}]({directory}/{shape.key}.svg)"


@dataclass(frozen=True)
class Pages:
    root: Path

    def check(self) -> None:
        for page in (README, BENCHMARKS):
            around_markers(self.root / page)

    def write(self, saved: Path, loadgen: Path) -> None:
        results = load_results(saved)
        if not results:
            raise PageError(f"{saved} has no results")
        drawn = [
            shape
            for shape in PLOTTED
            if shape.key in results and self.draw(shape, results[shape.key], saved, loadgen)
        ]
        images = {shape: f"{shape.title}:\n\n{image(shape, 'plots')}" for shape in drawn}
        fill(self.root / BENCHMARKS, tables.report(results, images))
        plot = [image(shapes.SPARSE, PLOTS)] if shapes.SPARSE in drawn else []
        fill(self.root / README, "\n\n".join([tables.headline(results), *plot]))

    def draw(self, shape: Shape, result: Result, saved: Path, loadgen: Path) -> bool:
        """Returns whether there was anything to draw. The HTML page stays with the results."""
        directory = saved / shape.key
        if not (runs := list(plotted_heats(shape, result))):
            return False
        compare = [str(loadgen), "compare", *runs, "--plots", "plots"]
        subprocess.run(compare, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        (self.root / PLOTS).mkdir(exist_ok=True)
        drawn = directory / "plots" / f"{PLOTTED[shape]}.svg"
        shutil.copyfile(drawn, self.root / PLOTS / f"{shape.key}.svg")
        return True
