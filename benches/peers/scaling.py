"""Measures Tidewire alone: ten times the usual load, and small puts beside a bulk transfer."""

import argparse
import json
import sys
from pathlib import Path
from statistics import median

from contestants import UNPINNED, RunError, Work, run
from results import markdown, number, spread
from rows import MIB

REPEATS = 5
TRANSPORTS = ("shm", "tcp")
USUAL = {"endpoints": 400, "regions": 6400, "imports": 100_000, "tasks": 100_000}
COSTS = {
    "make": "Making, ms",
    "use": "A put to each, ms",
    "end": "Ending, ms",
    "mib": "Resident, MiB",
}
PERCENTILES = ("p50", "p99", "p99.9")

Samples = list[dict[str, float]]


def costs(program: list[str], transport: str, kind: str, count: int) -> dict[str, float]:
    """Measure so many of one kind of thing. The gaps between words keep tasks from merging."""
    work = Work(transport, kind, 8, count, 16, count if kind == "endpoints" else 1)
    figures = run(program, "", work, 0.2)
    times = {name: 1e3 * figures[name] for name in ("make", "end") if name in figures}
    return times | {"use": 1e3 * count / figures["rate"], "mib": figures["resident_kib"] / 1024}


def growth(program: list[str], record: dict[str, Samples]) -> str:
    """Show each cost at the usual count, and by what factor it grows at ten times that."""
    lines = []
    for transport in TRANSPORTS:
        for kind, usual in USUAL.items():
            names = {count: f"{transport}: {count:,} {kind}" for count in (usual, 10 * usual)}
            for _ in range(REPEATS):
                for count, name in names.items():
                    record.setdefault(name, []).append(costs(program, transport, kind, count))
            few, many = (record[name] for name in names.values())
            cells = dict.fromkeys(COSTS, "")
            for cost in few[0]:
                before, after = (median(each[cost] for each in runs) for runs in (few, many))
                cells[cost] = f"{number(before)}, {number(after)} ({after / before:.1f}x)"
            lines.append([f"{transport}: {usual:,} and {10 * usual:,} {kind}", *cells.values()])
    return markdown(["Load", *COSTS.values()], lines)


def tails(program: list[str], record: dict[str, Samples]) -> str:
    """Show the latency of 8-byte puts beside batches of two 4 MiB tasks."""
    lines = []
    for transport in TRANSPORTS:
        work = Work(transport, "tail", 4 * MIB, 2, 4 * MIB)
        runs = record[f"{transport}: tail"] = [run(program, "", work, 1.25) for _ in range(REPEATS)]
        latencies = [spread([1e6 * each[name] for each in runs]) for name in PERCENTILES]
        speeds = [each["rate"] * work.size / 1e9 for each in runs]
        lines.append([transport, *latencies, spread(speeds)])
    return markdown(["Driver", *(f"{name}, µs" for name in PERCENTILES), "Bulk, GB/s"], lines)


def waits(program: list[str], record: dict[str, Samples]) -> str:
    """Show how long another thread's 8-byte puts take at worst, during a put of 512 MiB."""
    lines = []
    for transport, has_own_memory in (("shm", False), ("shm", True), ("tcp", True)):
        name = f"{transport}, {'own' if has_own_memory else 'allocated'} memory"
        work = Work(transport, "beside", 512 * MIB, 1, 0, 2, has_own_memory)
        runs = record[f"{name}: beside"] = [run(program, UNPINNED, work, 1) for _ in range(REPEATS)]
        shares = [spread([100 * each[peer] for each in runs]) for peer in ("other", "same")]
        lines.append([name, spread([1e3 / each["rate"] for each in runs]), *shares])
    return markdown(["Driver", "The long put, ms", "To another peer, %", "To the same, %"], lines)


def main() -> None:
    """Measure, and write what was found."""
    parser = argparse.ArgumentParser(prog="benches/run scaling")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    options = parser.parse_args()
    record: dict[str, Samples] = {}
    for table, api in ((growth, "worker"), (tails, "worker"), (waits, "engine")):
        print(table([str(options.programs / "tidewire"), api], record), flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "scaling.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
