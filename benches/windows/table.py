"""Makes a table of the lines that the jobs have printed."""

import json
import sys
from collections import defaultdict
from statistics import median


def spread(values: list[float]) -> str:
    """Show the median, the least and the most."""
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    """Print a row for each library, and whether Tidewire is as fast as all of them."""
    jobs = defaultdict(list)
    for library, driver, mpi_us, tidewire_us in map(json.loads, sys.stdin):
        jobs[library, driver].append((mpi_us, tidewire_us, tidewire_us / mpi_us))
    print("Lock, get 8 KiB and unlock, from Python: the median of the jobs, and their range\n")
    print("| Library | Its time, µs | Driver | Tidewire's, µs | Tidewire's over its |")
    print("| --- | --- | --- | --- | --- |")
    ratios = []
    for (library, driver), rows in jobs.items():
        theirs, ours, ratio = map(list, zip(*rows, strict=True))
        print(f"| {library} | {spread(theirs)} | {driver} | {spread(ours)} | {spread(ratio)} |")
        ratios.append(median(ratio))
    print(f"\nNo slower than the fastest: {'met' if max(ratios) <= 1 else 'MISSED'}")


if __name__ == "__main__":
    main()
