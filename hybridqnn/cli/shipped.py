"""The configs that are installed with the package, for use outside a clone."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path


def with_shipped_configs(options: Sequence[str]) -> list[str]:
    """Where `--config` names no file but a shipped config, as NAME or [configs/]NAME.yaml, put in its path."""
    resolved = list(options)
    for i, option in enumerate(options):
        if option.startswith("--config="):
            resolved[i] = f"--config={_located(option.removeprefix('--config='))}"
        elif i and options[i - 1] in ("--config", "-c"):
            resolved[i] = _located(option)
    return resolved


def _located(given: str) -> str:
    name = given.removeprefix("configs/").removesuffix(".yaml")
    if not name.isidentifier() or Path(given).exists():
        return given
    for distribution in metadata.distributions(name="hybridqnn"):
        for file in distribution.files or ():
            if file.match(f"configs/{name}.yaml"):
                print(f"Using the {file.name} that comes with hybridqnn.", file=sys.stderr)
                return str(Path(file.locate()).resolve())
    return given
