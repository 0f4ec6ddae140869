"""NPZ files of features or quantum states."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path

import numpy as np

USUAL_NAMES = {"features": ("x", "data"), "targets": ("target", "labels", "y")}


def is_archive(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".npz"


class Archive:
    """The arrays of an NPZ file, by name in any letter case. Pickled objects are never loaded."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        try:
            with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as stored:
                self.arrays = dict(stored)
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
            raise ValueError(
                f"{path} is not an NPZ file of numbers and text ({error}); write it with numpy.savez, "
                "and turn object arrays into text with astype(str)"
            ) from None

    def find(self, name: str) -> str:
        allowed = (name.casefold(), *USUAL_NAMES.get(name, ()))
        found = [name] if name in self.arrays else [key for key in self.arrays if key.casefold() in allowed]
        if len(found) != 1:
            hint = (
                "; StateFileData reads quantum states"
                if name == "features" and "states" in self.arrays
                else ""
            )
            raise ValueError(
                f"{self.path} must hold one array named {' or '.join(allowed)}, but has {list(self.arrays)}{hint}"
            )
        return found[0]

    def numbers(self, name: str, kinds: str = "biuf") -> np.ndarray:
        """A finite array with a row for each sample, of one of NumPy's `kinds`."""
        array = self.arrays[name := self.find(name)]
        if array.dtype.kind not in kinds or not (array.ndim and array.size):
            allowed = "numbers" if "c" in kinds else "real numbers"
            raise ValueError(
                f"{self.path}: {name} must hold rows of {allowed}, got {array.dtype} of shape {array.shape}"
            )
        if len(bad := np.argwhere(~np.isfinite(array))):
            raise ValueError(f"{self.path}: {name}{bad[0].tolist()} is {array[*bad[0]]}; it must be finite")
        return array

    def features(self, name: str = "features") -> np.ndarray:
        """With shape (rows, n): an image is flattened."""
        array = self.numbers(name)
        return array.reshape(len(array), -1).astype(np.float64)

    def states(self) -> np.ndarray:
        states = self.numbers("states", "iufc")
        sizes = np.trace(states, axis1=1, axis2=2) if states.ndim == 3 else np.linalg.norm(states, axis=-1)
        if len(bad := np.argwhere(np.abs(sizes - 1) > 1e-3)):
            size = "trace" if states.ndim == 3 else "norm"
            raise ValueError(
                f"{self.path}: states{bad[0].tolist()} has {size} {abs(sizes[*bad[0]]):.6g}, not 1"
            )
        return states.astype(np.complex128)

    def targets(self, name: str = "targets", *, are_classes: bool | None = None) -> np.ndarray:
        """Class labels as text or whole numbers, or else values as floats. By default the dtype decides."""
        array = self.arrays[self.find(name)]
        if array.dtype.kind in "US" and are_classes is not False:
            array = np.strings.decode(array) if array.dtype.kind == "S" else array
            if len(bad := np.argwhere(np.strings.strip(array) == "")):
                raise ValueError(f"{self.path}: the class label at {bad[0].tolist()} is empty")
        elif are_classes is False or (are_classes is None and array.dtype.kind == "f"):
            return self.numbers(name).astype(np.float64)
        elif array.dtype.kind != "b":
            if len(bad := np.argwhere(self.numbers(name) % 1)):
                raise ValueError(
                    f"{self.path}: a class label is text or a whole number, got {array[*bad[0]]} at {bad[0].tolist()}"
                )
            array = array.astype(np.int64)
        return array[:, 0] if array.shape[1:] == (1,) else array
