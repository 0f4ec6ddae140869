"""Sends a few of TorchQuantum's functions to a recorder, in one thread and for the length of one call.

Models import these functions by name, so replacing a module's attribute would miss them. Their code objects are
exchanged instead, which every name sees. Other threads meanwhile reach a copy of the original.
"""

from __future__ import annotations

import os
import pkgutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType
from typing import Any

FUNCTIONS = {
    "functional.gate_wrapper:gate_wrapper": "gate",
    "functional:reset": "reset",
    "operator:Operator.forward": "operator",
    "operator:OpHamilExp.forward": "evolution",
    "operator:OpPauliExp.forward": "evolution",
    "device:QuantumDevice.set_states": "set_states",
    "encoding:StateEncoder.forward": "encode",
    "measurement:measure": "counts",
    "measurement:expval": "expval",
    "measurement:expval_joint_analytical": "expval_joint",
    "measurement:expval_joint_sampling": "expval_sampled",
    "measurement:expval_joint_sampling_grouping": "expvals_sampled",
}
"""Each function, and the recorder's method that gets the original and the arguments."""

# TorchQuantum modules keep their device and more on themselves, so calls take turns.
_turn = threading.RLock()
_here = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


def _detour(*args: Any, _to: Callable[..., Any], **kwargs: Any) -> Any:
    return _to(*args, **kwargs)


def _dispatch(method: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    recorder = getattr(_here, "recorder", None)
    if recorder is None:
        return original(*args, **kwargs)
    return getattr(recorder, method)(original, *args, **kwargs)


@cache
def _functions() -> list[tuple[Any, Any, dict[str, Any]]]:
    found = []
    for path, method in FUNCTIONS.items():
        function = pkgutil.resolve_name(f"torchquantum.{path}")
        original = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
        found.append((function, function.__code__, {"_to": partial(_dispatch, method, original)}))
    return found


@contextmanager
def intercepted(recorder: Any) -> Iterator[None]:
    with _turn:
        outer, _here.recorder = getattr(_here, "recorder", None), recorder
        functions = _functions() if outer is None else []
        try:
            for function, _, target in functions:
                function.__kwdefaults__ = target  # first, so that another thread never meets half a change
                function.__code__ = _detour.__code__
            yield
        finally:
            _here.recorder = outer
            for function, code, _ in functions:
                function.__code__ = code
                function.__kwdefaults__ = None
