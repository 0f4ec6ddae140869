"""CSV and TSV files as people save them: finding the header, and reading cells as numbers or labels.

Errors name a row as a spreadsheet does, counting from 1 at the top of the file.
"""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, Literal, NoReturn

import numpy as np

DecimalMark = Literal[".", ","]
Record = tuple[int, tuple[str, ...]]
"""A row's number and cells. With lists, the garbage collector would take most of the time."""

DELIMITERS = ",;\t|"
HEADER_WITHIN = 100
"""The header must be among this many rows at the top."""

VOTES = 1000
"""This many numbers settle the decimal mark. A later one that disagrees is refused."""

_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other} '’])\d{{3}}(\2\d{{3}})*)(\{mark}\d*)?(?<=[\d\{mark}])([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
"""A number with this decimal mark, whose thousands may be set apart."""

_TYPESET = {ord("−"): "-"} | {0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)}
_MISSING = re.compile(r"|nan|(?-i:NA|na)|n/a|n\.a\.|<na>|null|\\N|#n/a|#\w+[!?]|#div/0!|[?.]+", re.IGNORECASE)
_DASHES = re.compile(r"[-–—]+")
MISSING_LABEL = "stands for a missing label; fill it in or delete the row, or if it is a class, rename it"


class Table:
    """The cells under the row that holds `names`. Empty rows, and a title above the header, are passed over.

    Names match in any letter case. `columns` holds each named column's cells, and `rows` their row numbers.
    """

    def __init__(
        self,
        path: str | Path,
        names: Sequence[str],
        encoding: str = "utf-8",
        decimal: DecimalMark | None = None,
    ) -> None:
        self.path, self.decimal, self._numeric = Path(path), decimal, list[str]()
        text = _read_text(self.path, encoding)
        self.delimiter, start = self._find_header(text, names)
        header, *records = self._records(text, start)
        self.rows = [number for number, _ in records]
        if not records:
            raise ValueError(f"{path} has no rows under its header")
        titles = [_tidy(cell) for cell in header[1]]
        self._check_widths(records, titles)
        # pandas and R write their row names in a first column that has no name.
        columns = zip_longest(titles, *(cells for _, cells in records), fillvalue="")
        self.columns = {column[0]: list(map(str.strip, column[1:])) for column in columns if column[0]}
        if repeated := [title for title, count in Counter(filter(None, titles)).items() if count > 1]:
            raise ValueError(f"{path} has two columns named {repeated[0]!r}; rename one")

    def find(self, name: str) -> str:
        """The column's name as the file spells it."""
        if name in self.columns:
            return name
        found = [title for title in self.columns if _key(title) == _key(name)]
        if len(found) != 1:
            problem = "several columns" if found else "no column"
            raise ValueError(
                f"{self.path} has {problem} named {name!r}; its columns are {_listed(self.columns)}"
            )
        return found[0]

    def numbers(self, names: Sequence[str], hint: str = "") -> np.ndarray:
        """These columns, with shape (rows, len(names))."""
        names = [self.find(name) for name in names]
        self._numeric += names
        mark = self.decimal or self._infer_mark()
        return np.stack([self._numbers(name, mark, hint) for name in names], axis=1)

    def labels(self, name: str) -> list[Any]:
        """A column of class names: whole numbers if all are, and otherwise the text."""
        name = self.find(name)
        cells = [unicodedata.normalize("NFC", cell) for cell in self.columns[name]]
        kinds = set(cells)
        broken = {cell for cell in kinds if "\n" in cell or "\r" in cell}
        for bad, problem in ((missing_labels(kinds), MISSING_LABEL), (broken, "is no class name")):
            if bad:
                self.refuse(name, next(i for i, cell in enumerate(cells) if cell in bad), problem)
        if all(re.fullmatch(r"[+-]?(0|[1-9]\d{0,14})([.,](0{0,2}|0{4,}))?", cell) for cell in kinds):
            whole = {cell: int(re.split("[.,]", cell)[0]) for cell in kinds}
            return [whole[cell] for cell in cells]
        return cells

    def refuse(self, name: str, index: int, problem: str) -> NoReturn:
        cell = self.columns[name][index]
        fault = f"{cell[:60]!r} {problem}" if cell else "the cell is empty; fill it in, or delete the row"
        raise ValueError(f"{self.path}, row {self.rows[index]}, column {name!r}: {fault}")

    def _find_header(self, text: str, names: Sequence[str]) -> tuple[str, int]:
        """The delimiter and the row that show most of `names`; of those, the widest that fits the next row."""
        wanted, candidates = set(map(_key, names)), []
        for delimiter in DELIMITERS:
            top: list[Record] = []
            with suppress(csv.Error):
                top.extend(_filled(islice(_reader(io.StringIO(text, ""), delimiter), HEADER_WITHIN)))
            for (number, cells), (_, below) in zip(top, [*top[1:], *top[-1:]], strict=True):
                filled = [cell for cell in map(_key, cells) if cell]
                # The column of row names counts, or a row whose class is spelt like the target would be wider.
                width = len(filled) + (not cells[0].strip())
                fit = len(wanted.intersection(filled)), min(width, len(below))
                candidates.append((fit, -number, delimiter, cells))
        if not candidates:
            raise ValueError(f"{self.path} is empty")
        (found, _), number, delimiter, cells = max(candidates, key=lambda each: each[:2])
        if not found:
            raise ValueError(
                f"{self.path} has no column named {names[0]!r}; the row that looks like its header holds "
                f"{_listed(cells)}. Cells must be set apart by commas, semicolons, tabs or |"
            )
        return delimiter, -number

    def _records(self, text: str, start: int) -> list[Record]:
        """The header and the rows under it that are not empty, with their numbers."""
        lines, records = io.StringIO(text, ""), list[Record]()
        above = list(_filled(islice(_reader(lines, self.delimiter), start - 1)))
        try:
            records.extend(_filled(_reader(lines, self.delimiter, strict=True), start))
        except csv.Error as error:
            row = records[-1][0] + 1 if records else start
            raise ValueError(
                f"{self.path}, from row {row} on: a quotation mark is not closed ({error})"
            ) from None
        width = sum(map(bool, records[0][1]))
        for number, cells in above:
            if sum(is_number(cell.strip()) for cell in cells) >= max(2, width - 1):
                raise ValueError(
                    f"{self.path}, row {number} holds data, but the header is below it in row {start}"
                )
        return records

    def _check_widths(self, records: list[Record], titles: list[str]) -> None:
        first = next(i for i, title in enumerate(titles) if title)
        unnamed = [i for i, title in enumerate(titles) if not title and i > first]
        for number, cells in records:
            for i in (*unnamed, *range(len(titles), len(cells))):
                if i < len(cells) and cells[i].strip():
                    raise ValueError(
                        f"{self.path}, row {number}, column {i + 1}: {cells[i][:60]!r} has no name in the header; "
                        f"name the column, or put quotes round any cell that holds {self.delimiter!r}"
                    )

    def _infer_mark(self) -> DecimalMark:
        """One mark holds for all columns read as numbers. 1,234 alone does not show which."""
        if self.delimiter != ";" and not any("," in "".join(self.columns[name]) for name in self._numeric):
            return "."
        votes, unclear = Counter[Any](), None
        for name in self._numeric:
            for index, cell in enumerate(self.columns[name]):
                if "," not in cell and "." not in cell:
                    continue
                marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(_plain(cell))]
                if len(marks) == 1 or (marks and "." in cell and self.delimiter != ";"):
                    votes[marks[0]] += 1
                elif marks:
                    unclear = unclear or (name, index)
                if votes.total() >= VOTES:
                    break
        if not votes and unclear:
            self.refuse(*unclear, 'may have a decimal mark or a thousands mark; set decimal to "." or ","')
        return votes.most_common(1)[0][0] if votes else "."

    def _numbers(self, name: str, mark: DecimalMark, hint: str) -> np.ndarray:
        cells = self.columns[name]
        # Most columns need no closer look. Python would also read 1_000, nan and inf.
        if not re.search(rf"[^0-9eE+\-{mark}]", "".join(cells)):
            with suppress(ValueError):
                values = np.array(" ".join(cells).replace(",", ".").split(" "), np.float64)
                if np.isfinite(values).all():
                    return values
        values = np.full(len(cells), np.nan)
        for index, cell in enumerate(map(_plain, cells)):
            if _NUMBER[mark].fullmatch(cell) and is_number(cell):
                values[index] = float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(",", "."))
            elif is_number(cell):
                self.refuse(
                    name, index, f"does not fit the decimal mark {mark!r}; correct it, or set decimal"
                )
            if not np.isfinite(values[index]):
                is_text = not any(map(is_number, cells))
                self.refuse(name, index, f"is not a finite number{hint if is_text else ''}")
        return values


def missing_labels(labels: set[str]) -> set[str]:
    """The marks for a gap. "-" is a class beside "+", and "None" is one beside other words."""
    gaps = {
        each for each in labels if _MISSING.fullmatch(each) or (_DASHES.fullmatch(each) and "+" not in labels)
    }
    words = {each for each in labels - gaps if not is_number(each)}
    return (
        gaps | words if words != labels - gaps and {each.casefold() for each in words} == {"none"} else gaps
    )


def is_number(cell: str) -> bool:
    cell = _plain(cell)
    return bool(re.match(r"[+-]?[.,]?\d", cell)) and any(each.fullmatch(cell) for each in _NUMBER.values())


def _read_text(path: Path, encoding: str) -> str:
    content = path.read_bytes()
    if encoding == "utf-8" and content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"  # how Excel saves tab-separated "Unicode Text"
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}); save it as CSV UTF-8, or set encoding, such as cp1252"
        ) from None


def _reader(lines: io.StringIO, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _filled(rows: Iterator[list[str]], first: int = 1) -> Iterator[Record]:
    return ((number, tuple(cells)) for number, cells in enumerate(rows, first) if any(map(str.strip, cells)))


def _plain(cell: str) -> str:
    """With typeset minus signs and spaces, and full-width characters, made ordinary."""
    return cell if cell.isascii() else re.sub(r"\s", " ", cell).translate(_TYPESET)


def _tidy(title: str) -> str:
    return " ".join(unicodedata.normalize("NFC", title).split())


def _key(title: str) -> str:
    return _tidy(title).casefold()


def _listed(names: Any) -> str:
    names = list(names)
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", …" if len(names) > 20 else "")
