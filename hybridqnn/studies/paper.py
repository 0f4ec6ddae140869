"""What the papers' studies share: checked options, random weights, and results as tidy tables."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..circuits.checks import as_choice, as_count
from .jobs import Job, Result
from .report import Report
from .study import Study
from .workers import Failure

Check = Callable[[Any, str], Any]
Tables = dict[str, pd.DataFrame]


def option(default: Any, check: Check, help: str) -> Any:
    """A field of a study, and a flag of its command. One whose default is a tuple takes one or more values."""
    return dataclasses.field(default=default, metadata={"check": check, "help": help})


def count(least: int, most: float = math.inf) -> Check:
    def check(value: Any, what: str) -> int:
        if as_count(value, what, least) > most:
            raise ValueError(f"{what} must be at most {most}, got {value}")
        return int(value)

    return check


def choice(choices: Sequence[str]) -> Check:
    return lambda value, what: as_choice(value, choices, what)


def fraction(value: Any, what: str) -> float:
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise ValueError(f"{what} must be above 0 and at most 1, got {value!r}")
    return float(value)


@dataclasses.dataclass(frozen=True)
class Paper(Study):
    """A study whose fields are made by `option`.

    Each job returns columns by table. The job's settings, but for lists, become further columns.
    """

    QUICK: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given, check = getattr(self, field.name), field.metadata["check"]
            if isinstance(field.default, tuple):
                many = isinstance(given, Iterable) and not isinstance(given, str)
                values = tuple(check(each, field.name) for each in (given if many else [given]))
                if not values or len(set(values)) < len(values):
                    raise ValueError(f"{field.name} takes one or more different values, got {list(values)}")
                vars(self)[field.name] = values
            else:
                vars(self)[field.name] = check(given, field.name)

    @classmethod
    def quick(cls, **options: Any) -> Self:
        """Every experiment, at a size that takes seconds."""
        return cls(**cls.QUICK | options)

    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def conclude(self, tables: Tables, report: Report) -> None:
        """Add summaries, figures and curves."""
        raise NotImplementedError

    def write(self, results: dict[Job, Result | Failure], report: Report) -> None:
        columns: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for job, result in {job.key: (job, result) for job, result in results.items()}.values():
            settings = {name: value for name, value in job.settings.items() if np.isscalar(value)}
            for table, own in () if isinstance(result, Failure) else result.items():
                length = len(next(iter(own.values())))
                for name, values in (
                    {name: [value] * length for name, value in settings.items()} | own
                ).items():
                    columns[table][name] += values
        tables = {table: pd.DataFrame(own) for table, own in columns.items()}
        for table, frame in tables.items():
            report.table(table, frame)
        if not report.failures:  # a figure with points silently missing would mislead
            self.conclude(tables, report)


def tidy(**columns: Any) -> dict[str, list[Any]]:
    """Arrays that broadcast against each other, as the columns of a table with one row an entry."""
    arrays = np.broadcast_arrays(*(np.asarray(each) for each in columns.values()))
    return {name: array.ravel().tolist() for name, array in zip(columns, arrays, strict=True)}


def random_weights(seeds: Sequence[int], n_weights: int) -> Tensor:
    """(seeds, n_weights), uniform on [0, 2π). A deeper circuit's weights begin with a shallower one's."""
    return torch.tensor(np.array([np.random.default_rng(s).uniform(0, 2 * np.pi, n_weights) for s in seeds]))
