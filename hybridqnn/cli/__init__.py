"""The `hybridqnn` command, which `train.py` also runs. Nothing that this file imports may load torch."""

from __future__ import annotations

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from ..files import full_disk
from .shipped import with_shipped_configs

_COMMANDS = {
    "fit": ("training", "Train from a config, or resume a checkpoint, then test"),
    "validate": ("training", "Score a checkpoint on the validation data"),
    "test": ("training", "Score a checkpoint on the test data"),
    "predict": ("training", "Write a checkpoint's predictions as CSV"),
    "diagnose": ("remedies", "Measure whether a model will train, without training it"),
    "robustness": ("remedies", "Score a checkpoint against the strength of the noise"),
    "sweep": ("studies", "Train over a grid of config keys and seeds, on local processes or on Dask"),
    "study": ("studies", "Run a paper's experiments: overparametrization or hqnet"),
}
"""Each one's module, which is imported only when it is used, and its line in the help."""


def main(args: Sequence[str] | None = None) -> None:
    """Run a subcommand. Bad input ends in one line and exit status 2."""
    # Read when torch loads. Its threads otherwise spin while they wait, and two trainings then stall each other.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a sign that the terminal lacks must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    name, *options = (sys.argv[1:] if args is None else args) or ["--help"]
    if name in ("-h", "--help"):
        lines = (f"  {command:<12}{text}" for command, (_, text) in _COMMANDS.items())
        print("usage: hybridqnn COMMAND [options]", "", *lines, "", "Each command has a --help.", sep="\n")
        return
    try:
        if name not in _COMMANDS:
            raise ValueError(f"the command must be one of {', '.join(map(repr, _COMMANDS))}, got {name!r}")
        home, _ = _COMMANDS[name]
        module, options = import_module(f".{home}", __name__), with_shipped_configs(options)
        if home == "training":  # LightningCLI reads the command's name itself
            module.train([name, *options])
        else:
            getattr(module, name)(options)
    except (KeyboardInterrupt, SystemExit) as stop:
        # Lightning turns Ctrl-C and SIGTERM into silent exits.
        is_ctrl_c = any(isinstance(each, KeyboardInterrupt) for each in (stop, stop.__context__))
        status = 128 + signal.SIGINT if is_ctrl_c else getattr(stop, "code", None)
        if status not in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            raise
        print("Interrupted.", *getattr(stop, "__notes__", ()), file=sys.stderr)
        raise SystemExit(status) from None
    except Exception as error:
        cause = full_disk(error) or error
        if not isinstance(cause, ValueError | OSError | MemoryError | ImportError):
            raise
        print("error:", str(cause).removeprefix(f"[Errno {getattr(cause, 'errno', '')}] "), file=sys.stderr)
        raise SystemExit(2) from error
