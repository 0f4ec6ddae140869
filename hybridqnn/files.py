"""Writing results so that a kill or a full disk never leaves half a file."""

from __future__ import annotations

import csv
import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Where a spreadsheet may start a cell, also one set to split at ";", a formula follows that is no plain number.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+@-])(?![+-]?\d+([.,]\d+)?$)")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing_to(place: str | Path) -> Iterator[None]:
    """Say where a write failed, which the system's own error does not."""
    try:
        yield
    except Exception as error:
        if not isinstance(cause := full_disk(error) or error, OSError) or cause.errno is None:
            raise
        raise OSError(cause.errno, f"cannot write {place}: {os.strerror(cause.errno)}") from error


@contextmanager
def draft_of(path: str | Path) -> Iterator[Path]:
    """A file that then replaces `path` in one step. It lies beside it: a move between file systems is a copy."""
    path = Path(path)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_atomically(path: str | Path, content: bytes) -> None:
    with draft_of(path) as draft:
        draft.write_bytes(content)


def full_disk(error: BaseException | None) -> OSError | None:
    """The full disk behind an error, if there is one. Libraries wrap it in errors that blame something else."""
    while error is not None and not (isinstance(error, OSError) and error.errno in _NO_ROOM):
        error = error.__cause__ or error.__context__
    return error


def write_table(path: Path, columns: dict[str, list[Any]]) -> None:
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(text).writerows(map(_as_cell, row) for row in rows)
    content = text.getvalue()
    encoding = "ascii" if content.isascii() else "utf-8-sig"  # Excel needs the mark
    write_atomically(path, content.encode(encoding))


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
