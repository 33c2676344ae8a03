"""A row's measurements, and the tables that show them."""

import os
import platform
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from contestants import APIS, AS_MOONCAKE, CONTAINED, NIXL, NIXL_UCX, ON_TCP
from rows import Row

CONTESTANTS = [*APIS, CONTAINED, ON_TCP, NIXL, NIXL_UCX, AS_MOONCAKE, "UCX", "Mooncake", "bare"]


@dataclass
class Entry:
    """One contestant in one row. Rates are operations a second."""

    setting: str = ""
    trials: dict[str, float] = field(default_factory=dict)
    rates: list[float] = field(default_factory=list)


@dataclass
class Result:
    """The entries of the contestants that are installed."""

    row: Row
    entries: dict[str, Entry]

    def figures(self, name: str) -> list[float]:
        """Return a contestant's repeats in the row's unit."""
        return [self.row.figure(rate) for rate in self.entries[name].rates]

    def ratio(self, rival: str, name: str) -> float:
        """Return a contestant's speed over a rival's: the median over repeats made together."""
        pairs = zip(self.entries[name].rates, self.entries[rival].rates, strict=True)
        return median(ours / theirs for ours, theirs in pairs)

    def verdicts(self) -> dict[str, str]:
        """Say of each target whether it is met."""
        return {
            rival: "skipped"
            if rival not in self.entries
            else ("met" if self.ratio(rival, self.row.apis[0]) >= target else "**missed**")
            for rival, target in self.row.targets.items()
            if target is not None
        }


def machine() -> str:
    """Describe the processor, the kernel, and how busy they have been."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = f"{os.cpu_count()} cores of {next(models, platform.machine())}"
    return f"{processor}, Linux {platform.release()}, load average {os.getloadavg()[0]:.1f}"


def number(value: float) -> str:
    """Round to three digits, or to a whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(values: list[float]) -> str:
    """Show the median, the least and the most."""
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def markdown(head: list[str], lines: list[list[str]]) -> str:
    """Make a table that can be pasted into the docs."""
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [head, ["---"] * len(head), *lines])


def tables(results: list[Result]) -> str:
    """Show the figures, the targets, and the settings that won."""
    figures, targets, winners, apis = [], [], [], results[0].row.apis
    rivals = {name for result in results for name in result.row.targets}
    names = [name for name in CONTESTANTS if name in apis or name in rivals]
    tuned = [name for name in names if name != "Tidewire"]
    for result in results:
        row, entries = result.row, result.entries
        cells = dict.fromkeys(row.targets, "skipped")
        cells |= {name: spread(result.figures(name)) for name in entries}
        figures.append([row.name, row.unit, *(cells.get(name, "") for name in names)])
        for rival, verdict in result.verdicts().items():
            ratios = [number(result.ratio(rival, n)) if rival in entries else "" for n in apis]
            targets.append([row.name, rival, f"{row.targets[rival]:.2g}", *ratios, verdict])
        best = {name: f"`{entry.setting or 'defaults'}`" for name, entry in entries.items()}
        tried = {name for name, entry in entries.items() if entry.trials}
        winners.append([row.name, *(best[n] if n in tried else "" for n in tuned)])
    speeds = [f"{name}'s speed over its" for name in apis]
    return "\n".join(
        [
            markdown(["Work", "Unit", *names], figures),
            markdown(["Work", "Beside", "Target", *speeds, ""], targets),
            markdown(["Best setting", *tuned], winners),
        ]
    )
