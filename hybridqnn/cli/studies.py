"""The subcommands study and sweep, and what they print."""

from __future__ import annotations

import argparse
import dataclasses
import re
import shlex
import sys
import time
from typing import Any

from jsonargparse import get_loader
from yaml import ScalarToken, YAMLError, scan

from ..studies import HQNet, Overparametrization, Study
from .parser import Parser

_PAPERS = {paper.name: paper for paper in (Overparametrization, HQNet)}
_SHOWN_FAILURES = 10
_MISREAD = re.compile(r"yes|no|on|off|[-+]?0[\dxb_]\w*|.*:.*", re.IGNORECASE)
"""What YAML 1.1 may take for a truth value, or for a number in base 2, 8, 16 or 60."""


def study(args: list[str]) -> None:
    parser = Parser(prog="hybridqnn study", description="Run a paper's experiments.")
    names = parser.add_subparsers(dest="name", required=True)
    for name, paper in _PAPERS.items():
        own = names.add_parser(name, help=paper.__doc__, description=paper.__doc__)
        own.add_argument("--quick", action="store_true", help="take seconds: small sizes, in this process")
        for field in dataclasses.fields(paper):
            many = isinstance(field.default, tuple)
            defaults: Any = field.default if many else (field.default,)
            own.add_argument(
                f"--{field.name}",
                type=type(defaults[0]),
                nargs="+" if many else None,
                metavar="VALUE",
                default=argparse.SUPPRESS,
                help=f"{field.metadata['help']} (default: {' '.join(map(str, defaults))})",
            )
        _add_runner_options(own)
    options = vars(parser.parse_args(args))
    paper, quick = _PAPERS[options.pop("name")], options.pop("quick")
    out, workers, scheduler = (options.pop(name) for name in ("out", "workers", "scheduler"))
    if quick and workers is None and scheduler is None:
        workers = 0
    _run((paper.quick if quick else paper)(**options), out, workers, scheduler)


def sweep(args: list[str]) -> None:
    parser = Parser(
        prog="hybridqnn sweep",
        description="Train once for each seed at each point of a grid. Other options are those of fit.",
        epilog="example: hybridqnn sweep --config configs/digits.yaml --grid model.noise=0,0.05 --seeds 0 1 2",
    )
    parser.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="a config key and its values; repeat it",
    )
    parser.add_argument("--seeds", type=int, nargs="+", help="default: the config's own")
    parser.add_argument("--metrics", nargs="+", default=(), help="what to plot (default: all val and test)")
    _add_runner_options(parser)
    options, rest = parser.parse_known_args(args)
    grid = _read_grid(options.grid)

    from ..studies.sweep import Sweep  # loads Lightning

    _run(Sweep(rest, grid, options.seeds, options.metrics), options.out, options.workers, options.scheduler)


def _add_runner_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="where results go (default: runs)")
    parser.add_argument(
        "--workers", type=int, help="local processes (default: one a core); 0 is this process"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")


def _read_grid(entries: list[str]) -> dict[str, list[Any]]:
    """Values are a YAML list, whose outer brackets are left out."""
    grid = {}
    for entry in entries:
        key, equals, text = entry.partition("=")
        if not key or not equals or key in grid:
            raise ValueError(f"--grid takes KEY=A,B, once for each key, got {entry!r}")
        try:
            grid[key] = get_loader("yaml")(f"[{text}]")
        except YAMLError:
            raise ValueError(f"the values of {key} must be YAML, separated by commas, got {text!r}") from None
        _refuse_misread(key, text)
    return grid


def _refuse_misread(key: str, text: str) -> None:
    """The key's type is not known yet, so either reading could train another point than was meant."""
    words = (token.value for token in scan(f"[{text}]") if isinstance(token, ScalarToken) and token.plain)
    for word in filter(_MISREAD.fullmatch, words):
        if isinstance(value := get_loader("yaml")(word), int | float):
            raise ValueError(
                f"in the values of {key}, YAML reads {word} as {str(value).lower()}; write a number in plain "
                f'decimals, a truth value as true or false, and text in quotes, as "{word}"'
            )


def _run(study: Study, out: str | None, workers: int | None, scheduler: str | None) -> None:
    start = time.perf_counter()
    try:
        report = study.run(out, workers, scheduler)
    except (KeyboardInterrupt, SystemExit) as stop:
        stop.add_note("What has finished is kept, and the same command goes on.")
        raise
    for job, error in list(report.failures.items())[:_SHOWN_FAILURES]:
        print(f"failed: {job}: {error}", file=sys.stderr)
    if report.summary:
        print(report.summary)
    counts = f"{report.computed} computed, {report.reused} reused, {len(report.failures)} failed"
    print(f"{counts} in {time.perf_counter() - start:.0f} s. Results: {report.folder}")
    print(f"tensorboard --logdir {shlex.quote(str(report.folder / 'tensorboard'))}")
    if report.failures:
        raise SystemExit(
            f"The tracebacks are in {report.folder.parent / 'failures'}. The same command tries again."
        )
