"""The user's own code that a config names: after an edit, it is another run."""

from __future__ import annotations

import ast
import hashlib
import pkgutil
import sys
import uuid
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .jobs import digest

_LIBRARIES = ("hybridqnn", "torch", "lightning")
"""Their versions are in every key."""

_NOT_FOLLOWED = {*_LIBRARIES, *sys.stdlib_module_names}


def code_digests(config: Any) -> dict[str, str]:
    """By the config's own names, since a worker process knows the script `__main__` under another."""
    return {name: code_digest(name) for name in _names(config) if name.partition(".")[0] not in _LIBRARIES}


def code_digest(name: str) -> str:
    return _digest_of(pkgutil.resolve_name(name), name.rpartition(".")[0])


def _names(value: Any) -> Iterator[str]:
    """The classes, and the functions that are given as `module.function`."""
    if isinstance(value, str):
        module, _, name = value.rpartition(".")
        if module not in _NOT_FOLLOWED and callable(getattr(sys.modules.get(module), name, None)):
            yield value
    if isinstance(value, dict) and "class_path" in value:
        yield value["class_path"]
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _names(each)


@cache  # a process goes on with the code that it loaded, whatever happens to the files
def _digest_of(definition: Any, module: str) -> str:
    homes = (sys.modules.get(name) for name in (module, getattr(definition, "__module__", module)))
    files = (Path(getattr(home, "__file__", None) or "").resolve() for home in homes)
    waiting, sources = [file for file in files if file.is_file()], dict[Path, bytes]()
    if not waiting:
        return uuid.uuid4().hex  # typed into a notebook, so no other definition is known to be the same
    while waiting:
        if (path := waiting.pop()) not in sources:
            sources[path] = path.read_bytes()
            if path.suffix == ".py" and not _is_installed(path):
                waiting += (each.resolve() for each in _imported(path, sources[path]) if each.is_file())
    return digest(sorted(hashlib.sha256(source).hexdigest() for source in sources.values()))


def _imported(path: Path, source: bytes) -> Iterator[Path]:
    """Where the files would be that its import statements load, found without running any."""
    for node in ast.walk(ast.parse(source, path)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            parts = f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".").split(".")
            if level := getattr(node, "level", 0):
                yield from _on_the_way(path.parents[level - 1], parts)
            elif parts[0] not in (*_NOT_FOLLOWED, "__main__") and (spec := find_spec(parts[0])):
                for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
                    if not _is_installed(place):
                        yield from (place, *_on_the_way(place, parts[1:]))


def _on_the_way(package: Path, parts: list[str]) -> Iterator[Path]:
    yield package / "__init__.py"
    if parts:
        yield package / f"{parts[0]}.py"
        yield from _on_the_way(package / parts[0], parts[1:])


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
