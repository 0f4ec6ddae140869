"""The `hybridqnn` command, which `train.py` also runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence


def main(args: Sequence[str] | None = None) -> None:
    """Run a subcommand. Bad input ends in one line and exit status 2."""
    from .training import train

    try:
        train(list(sys.argv[1:] if args is None else args))
    except (ValueError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from error
