"""One point of a study or a sweep, and the folder that keeps finished ones."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import __version__
from ..files import write_atomically

FORMAT_VERSION = 1
"""Of stored points, of `options.json` and of every table."""

Result = dict[str, Any]
"""Plain data: what JSON can hold."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def describe(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def releases(*packages: str) -> dict[str, str]:
    """Of those that are installed. A build's tag, as in 2.6.0+cpu, may differ between a cluster's machines."""
    found = {}
    for name in packages:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name).partition("+")[0]
    return found


def _version() -> str:
    """With a digest of the code that computes, since installs from different commits share a version number.

    The libraries count too: their random streams, optimizers and data sets change between releases.
    """
    root = Path(__file__).parents[1]
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("[!.]*.py")}
    code = {
        name: path.read_text("utf-8")
        for name, path in files.items()
        if not name.startswith(("cli/", "plots/"))
    }
    libraries = releases("torch", "lightning", "numpy", "scipy", "scikit-learn")
    return f"{__version__}+{digest(code)} ({describe(libraries)})"


VERSION = _version()


@dataclass(frozen=True, eq=False)
class Job:
    """The call `function(**settings, **context)`, whose result depends on the settings alone."""

    function: Callable[..., Result]
    settings: dict[str, Any]
    context: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    version: str = VERSION

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "hybridqnn": self.version,
            "function": self.function.__name__,
            "settings": self.settings,
        }

    @cached_property
    def key(self) -> str:
        return digest(self.identity)

    def __str__(self) -> str:
        return self.label or f"{self.function.__name__}({describe(self.settings)})"


class Store:
    """Results by key, one file each, so that writers never share a file and a kill costs only running jobs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, job: Job) -> Result | None:
        try:
            return json.loads(self._path(job).read_bytes())["result"]
        except (FileNotFoundError, ValueError):  # a file that a power cut left short is no result
            return None

    def save(self, job: Job, result: Result) -> None:
        write_atomically(self._path(job), json.dumps(job.identity | {"result": result}).encode())

    def _path(self, job: Job) -> Path:
        return self.folder / f"{job.key}.json"
