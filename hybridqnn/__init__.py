"""Fast, differentiable noisy quantum layers for PyTorch, with diagnostics of their trainability.

The names in `public.py` load together when the first is used, so that the command can act before torch is imported.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Tools that go through all modules ask for private names, also in the middle of an import.
        if name == "__all__" or not name.startswith("_"):
            _load()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load()
        return list(globals())

    def _load() -> None:
        public = import_module(".public", __name__)
        globals().update({name: getattr(public, name) for name in [*public.__all__, "__all__"]})
