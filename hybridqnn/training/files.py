"""Writing results so that a kill or a full disk never leaves half a file."""

from __future__ import annotations

import os
from pathlib import Path


def write_atomically(path: str | Path, content: bytes) -> None:
    """Replace `path` in one step. The draft lies beside it, since a move between file systems is a copy."""
    path = Path(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error


def claim_version(parent: Path) -> int:
    """Make the next folder `version_N` under `parent`, and return N. Of two runs at once, each gets its own."""
    parent.mkdir(parents=True, exist_ok=True)
    numbers = [path.name.removeprefix("version_") for path in parent.glob("version_*")]
    number = 1 + max((int(text) for text in numbers if text.isdecimal()), default=-1)
    while True:
        try:
            (parent / f"version_{number}").mkdir()
            return number
        except FileExistsError:
            number += 1
