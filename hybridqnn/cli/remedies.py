"""The subcommands diagnose and robustness, and what they print."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, get_args

from matplotlib.figure import Figure

from ..files import write_atomically, write_table
from ..plots.diagnosis import diagnosis_figures, noise_sweep_figure
from ..plots.images import png
from ..training.inspection import Inspection
from ..training.monitors.board import Board
from ..training.noise import named_noise
from ..training.options import ChannelName, Placement
from ..training.run import quietly
from .parser import Parser
from .training import print_result

STRENGTHS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
SCALES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0)

_OTHERS = "Other options are those of fit, such as --model.noise=0.05."


@quietly()
def diagnose(args: list[str]) -> None:
    parser = _parser("diagnose", "Measure whether each quantum layer will train, without training it.")
    parser.add_argument(
        "--shots", type=int, help="what a circuit can be given (default: the layer's, or 1000)"
    )
    parser.add_argument(
        "--seconds", type=float, default=30.0, help="about the most for a layer (default: 30)"
    )
    parser.add_argument("--n_samples", type=int, help="random weights in each variance (default: up to 200)")
    options, run = _parse(parser, args)
    found = run.diagnoses(shots=options.shots, seconds=options.seconds, n_samples=options.n_samples)
    with closing(run):
        for name, diagnosis in found.items():
            weights = "the checkpoint's" if options.ckpt_path else "its first"
            print(report := f"{name}, at {weights} weights\n\n{diagnosis}\n")
            group = "diagnose" if len(found) == 1 else f"diagnose/{name}"
            for logger in run.trainer.loggers:
                logger.log_metrics({f"{group}/{key}": value for key, value in diagnosis.numbers().items()}, 0)
            if folder := run.folder:
                write_atomically(folder / group / "report.txt", report.encode())
                _publish(run, folder, group, report, diagnosis_figures(diagnosis))
    print_result(run.trainer, f"Measured in {sum(each.seconds for each in found.values()):.1f} s")


@quietly()
def robustness(args: list[str]) -> None:
    parser = _parser("robustness", "Score a trained checkpoint against the strength of the noise.")
    levels = parser.add_mutually_exclusive_group()
    levels.add_argument(
        "--strengths",
        type=float,
        nargs="+",
        metavar="P",
        help="of one channel, in place of the model's noise",
    )
    levels.add_argument(
        "--scales", type=float, nargs="+", metavar="FACTOR", help="factors on the model's own noise"
    )
    parser.add_argument("--channel", choices=get_args(ChannelName), help="default: the model's")
    parser.add_argument("--placement", choices=get_args(Placement), help="default: the model's")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="default: test")
    options, run = _parse(parser, args)
    if not options.ckpt_path:
        raise ValueError("robustness scores trained weights, so it needs --ckpt_path")
    settings, is_other = run.model.hparams, options.channel or options.placement
    if options.scales and is_other:
        raise ValueError(
            "--scales multiplies the model's own noise; --channel and --placement go with --strengths"
        )
    has_one_channel = "channel" in settings and not settings.get("backend")
    if options.strengths or is_other or (not options.scales and has_one_channel):
        noise = named_noise(run.model, 1.0, options.channel, options.placement)
        is_own = has_one_channel and not is_other and not settings.get("trainable_noise")
        own = settings.get("noise") if is_own else None
        column, values = "strength", options.strengths or sorted({*STRENGTHS, own or 0.0})
        label = f"{type(noise.channel).__name__} strength, {type(noise).__name__}"  # type: ignore[attr-defined]
        if bad := [value for value in values if not 0 <= value <= 1]:
            raise ValueError(f"each of --strengths must be between 0 and 1, got {bad[0]}")
    else:
        noise, own, label = None, 1.0, "factor on the noise"
        column, values = "scale", options.scales or SCALES
    metrics = run.against_noise(values, noise, options.split)
    table = {column: list(metrics)} | {
        tag: [each[tag] for each in metrics.values()] for tag in metrics[values[0]]
    }
    print(report := f"{label}\n\n{_aligned(table)}\n")
    with closing(run):
        if folder := run.folder:
            write_table(folder / "robustness" / "metrics.csv", table)
            _publish(run, folder, "robustness", report, {"metrics": noise_sweep_figure(metrics, label, own)})
    print_result(run.trainer, f"Scored at {len(metrics)} levels of noise")


def _parser(name: str, description: str) -> Parser:
    parser = Parser(prog=f"hybridqnn {name}", description=description, epilog=_OTHERS)
    parser.add_argument("--config", "-c", action="append", default=[], metavar="FILE", help="as for fit")
    parser.add_argument(
        "--ckpt_path", metavar="FILE", help="a checkpoint, which brings the config of its run"
    )
    return parser


def _parse(parser: Parser, args: list[str]) -> tuple[Any, Inspection]:
    options, rest = parser.parse_known_args(args)
    if not (options.config or options.ckpt_path or rest):
        parser.error("give --config or --ckpt_path")
    checkpoint = [f"--ckpt_path={options.ckpt_path}"] if options.ckpt_path else []
    return options, Inspection([*(f"--config={each}" for each in options.config), *rest, *checkpoint])


def _aligned(table: Mapping[str, list[float]]) -> str:
    columns = [
        [name, *(f"{value:.4f}" if i else f"{value:g}" for value in values)]
        for i, (name, values) in enumerate(table.items())
    ]
    padded = ([cell.rjust(max(map(len, column))) for cell in column] for column in columns)
    return "\n".join(map("  ".join, zip(*padded, strict=True)))


def _publish(run: Inspection, folder: Path, group: str, report: str, figures: Mapping[str, Figure]) -> None:
    board = Board(run.trainer, step=0)
    board.text(f"{group}/report", report)
    for name, figure in figures.items():
        write_atomically(folder / group / f"{name}.png", content := png(figure))
        board.png(f"{group}/{name}", content)
