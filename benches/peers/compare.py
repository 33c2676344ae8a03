"""Measures Tidewire beside its peers. `benches/run` installs them and starts this."""

import argparse
import json
import re
import sys
from dataclasses import asdict
from pathlib import Path

from contestants import RunError, Work, command, run, settings
from results import Entry, Result, machine, tables
from rows import BUSY_ROWS, MOONCAKE_ROWS, NIXL_ROWS, ROWS, Row

TABLES = {"peers": ROWS, "busy": BUSY_ROWS, "nixl": NIXL_ROWS, "mooncake": MOONCAKE_ROWS}
TRIAL_SECONDS = 0.05
# The best few settings are tried again, so that one lucky trial does not choose.
FINALISTS, FINALS = 3, 2


def best_setting(name: str, program: list[str], work: Work) -> Entry:
    """Try a contestant's settings. One that does not work is passed over."""
    choices = settings(name, work)
    if len(choices) == 1:
        return Entry(choices[0])
    trials: dict[str, float] = {}
    for _ in range(1 + FINALS):
        for setting in choices:
            try:
                rate = run(program, setting, work, TRIAL_SECONDS)["rate"]
                trials[setting] = max(rate, trials.get(setting, 0))
            except RunError as error:
                print(f"{name} with '{setting}' is passed over: {error}", file=sys.stderr)
        choices = sorted(trials, key=lambda setting: -trials[setting])[:FINALISTS]
    if not choices:
        raise RunError(f"no setting of {name} works")
    return Entry(choices[0], trials)


def measure(row: Row, options: argparse.Namespace) -> Result:
    """Let the contestants take turns, with new processes for each repeat."""
    print(f"== {row.name}", file=sys.stderr)
    commands = {name: command(name, options.programs) for name in (*row.apis, *row.targets)}
    programs = {name: program for name, program in commands.items() if program}
    works = {name: row.work.done_by(name) for name in programs}
    entries = {name: best_setting(name, program, works[name]) for name, program in programs.items()}
    # On busy cores, a repeat must span many time slices.
    seconds = options.seconds * (3 if row.work.is_busy else 1)
    for _ in range(options.repeats):
        for name, entry in entries.items():
            try:
                figures = run(programs[name], entry.setting, works[name], seconds)
            except RunError as error:
                raise RunError(f"{name}, {row.name}: {error}") from None
            entry.rates.append(figures["rate"])
    return Result(row, entries)


def record(result: Result) -> dict[str, object]:
    """Return all that is known of a row, for JSON."""
    entries = {
        name: asdict(entry) | {"figures": result.figures(name)}
        for name, entry in result.entries.items()
    }
    verdicts = {rival: verdict.strip("*") for rival, verdict in result.verdicts().items()}
    return asdict(result.row) | {"unit": result.row.unit, "entries": entries, "verdicts": verdicts}


def main() -> None:
    """Measure the chosen rows, and write what was found."""
    parser = argparse.ArgumentParser(prog="benches/run peers|busy|nixl|mooncake")
    parser.add_argument("--name", choices=TABLES, required=True, help=argparse.SUPPRESS)
    parser.add_argument("filter", nargs="*", help="words that a row's name must all have")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each repeat")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    options = parser.parse_args()
    if options.repeats < 1 or not 0 < options.seconds <= 3600:
        parser.error("there must be at least 1 repeat, of more than 0 and at most 3600 seconds")
    table = TABLES[options.name]
    words = [rf"\b{re.escape(word)}" for word in " ".join(options.filter).split()]
    rows = [row for row in table if all(re.search(word, row.name, re.I) for word in words)]
    if not rows:
        parser.error("no row matches. There are:\n" + "\n".join(row.name for row in table))

    results = [measure(row, options) for row in rows]
    print(machine(), tables(results), sep="\n\n")
    options.out.mkdir(parents=True, exist_ok=True)
    found = {"machine": machine(), "rows": [*map(record, results)]}
    (options.out / f"{options.name}.json").write_text(json.dumps(found, indent=1) + "\n")
    if rows == ROWS:
        from chart import draw  # Its library takes a second to load.

        draw(results, options.out / "peers.svg")
        draw(results, options.out / "peers.png")
    print(f"== the results are in {options.out}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
