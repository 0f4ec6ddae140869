"""Optional packages, imported when a function first needs them."""

import importlib
from types import ModuleType


def require(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise an ImportError that says how to install the `extra` that brings it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module_name}, which does not import ({error}). "
            f'In your clone of hybridqnn, run: pip install ".[{extra}]"'
        ) from error
