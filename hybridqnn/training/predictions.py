"""Predictions as a CSV file."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Any

from .files import write_atomically


def write_table(path: Path, columns: dict[str, list[Any]]) -> None:
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows(map(_as_cell, row) for row in rows)
    write_atomically(path, text.getvalue().encode())


def _as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value
