"""Time hybridqnn and its peers on the same circuits, check that they agree, and print Markdown tables.

Each simulator runs in a process of its own. Times are medians of warm calls, and a ratio is the fastest rival's
time over ours. The run fails on an error or a disagreement, not on a missed target. It needs Linux.
"""

import argparse
import json
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report, suites
from benchmarks.rows import DEFAULT_PEERS, KEPT_PROGRAMS, OURS, PEERS, Job, Row, Tier
from benchmarks.timing import QUICK, ROUNDS, Measurement
from benchmarks.worker import Worker

FAILED = "failed"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    tiers = parser.add_mutually_exclusive_group()
    for tier, text in [(Tier.QUICK, "a few small rows"), (Tier.EXHAUSTIVE, "every variant at every size")]:
        tiers.add_argument(f"--{tier.name.lower()}", dest="tier", action="store_const", const=tier, help=text)
    parser.set_defaults(tier=Tier.STANDARD)
    parser.add_argument(
        "--only", default="", type=re.compile, metavar="PATTERN", help="regex for 'suite: row'"
    )
    parser.add_argument("--peers", nargs="+", default=DEFAULT_PEERS, choices=[*PEERS, "none"])
    parser.add_argument("--dtype", nargs="+", default=list(report.TOLERANCE), choices=list(report.TOLERANCE))
    parser.add_argument("--time-limit", default=300, type=float, metavar="SECONDS", help="for one job")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write every measurement here")
    parser.add_argument(
        "--keep-programs", metavar="FOLDER", help="keep what TensorCircuit compiles here, for later runs"
    )
    parser.add_argument("--list", action="store_true", help="name the selected rows and stop")
    options = parser.parse_args()
    options.suites = list(select(options))
    if not options.suites:
        parser.error(f"no row matches {options.only.pattern!r}; --list --exhaustive names them all")
    return options


def select(options: argparse.Namespace) -> Iterator[tuple[str, str, list[Row]]]:
    """The name, description and chosen rows of each suite."""
    for _, name, _ in pkgutil.iter_modules(suites.__path__):
        suite = import_module(f"{suites.__name__}.{name}")
        rows = [
            row
            for row in suite.rows()
            if row.tier <= options.tier
            and row.dtype in options.dtype
            and options.only.search(f"{name}: {row.name}")
        ]
        if rows:
            yield name, suite.__doc__.strip(), rows


def run(rows: list[Row], peers: list[str], time_limit: float) -> list[report.Outcome]:
    """Run one simulator after another, so that only one process holds memory and threads at a time."""
    jobs = [
        {OURS: row.ours} | {k: job for k, job in row.rivals.items() if k in peers or k not in PEERS}
        for row in rows
    ]
    measured = [{} for _ in rows]
    for simulator in [OURS, *peers] * ROUNDS:
        with closing(Worker(time_limit)) as worker:
            for row, row_jobs, measurements in zip(rows, jobs, measured, strict=True):
                for name, job in row_jobs.items():
                    if simulator != (name if name in PEERS else OURS):
                        continue
                    if (first := measurements.get(name)) is None:
                        measurements[name] = attempt(worker, row, name, job)
                    elif first.seconds and first.seconds < QUICK:
                        again = attempt(worker, row, name, job)
                        first.seconds = min(first.seconds, again.seconds or first.seconds)
    return [report.Outcome(row, rivals.pop(OURS), rivals) for row, rivals in zip(rows, measured, strict=True)]


def attempt(worker: Worker, row: Row, name: str, job: Job) -> Measurement:
    if row.target.peak_bytes:
        worker.close()  # A process's peak memory cannot be reset.
    try:
        result = worker.run(job)
    except Exception:
        traceback.print_exc()
        worker.close()
        result = Measurement(note=FAILED)
    shown = report.duration(result.seconds) if result.seconds else result.note
    print(f"{row.name}, {row.dtype}: {name} {shown}", file=sys.stderr)
    return result


def faults(outcome: report.Outcome) -> Iterator[str]:
    yield from outcome.mismatches
    if outcome.ours.seconds is None:
        yield f"{outcome.row.name}: {OURS} {outcome.ours.note}"
    yield from (
        f"{outcome.row.name}: {name} {FAILED}" for name, m in outcome.rivals.items() if m.note == FAILED
    )


def main() -> None:
    options = parse_arguments()
    if options.list:
        for name, _, rows in options.suites:
            print(*(f"{name}: {row.name} ({row.dtype})" for row in rows), sep="\n")
        return
    temporary = TemporaryDirectory()
    os.environ[KEPT_PROGRAMS] = options.keep_programs or temporary.name
    record = {
        "command": " ".join(["python -m benchmarks", *sys.argv[1:]]),
        "machine": report.machine(),
        "suites": {},
    }
    print(*(f"- {name}: {value}" for name, value in record["machine"].items()), sep="\n")
    found = []
    for name, description, rows in options.suites:
        outcomes = run(rows, options.peers, options.time_limit)
        print(f"\n## {name}\n\n{description}\n\n{report.table(outcomes)}", flush=True)
        found += [fault for outcome in outcomes for fault in faults(outcome)]
        record["suites"][name] = [outcome.record() for outcome in outcomes]
        if options.json:
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps(record, indent=1) + "\n")
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
