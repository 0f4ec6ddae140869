"""Writing results so that a kill or a full disk never leaves half a file."""

from __future__ import annotations

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

# Where a spreadsheet may start a cell, also one set to split at ";", a formula follows that is no plain number.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+@-])(?![+-]?\d+([.,]\d+)?$)")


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


def write_table(path: Path, columns: dict[str, list[Any]]) -> None:
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows(map(_as_cell, row) for row in rows)
    content = text.getvalue()
    write_atomically(
        path, content.encode("ascii" if content.isascii() else "utf-8-sig")
    )  # Excel needs the mark


def _as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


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
