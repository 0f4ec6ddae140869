"""NPZ files of features or quantum states."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ..layers.arguments import STATE_TOLERANCE
from .tables import MISSING_LABEL, missing_labels

USUAL_NAMES = {"features": ("x", "data"), "targets": ("target", "labels", "y")}


def is_archive(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".npz"


class Archive:
    """The arrays of an NPZ file, by name in any letter case. Pickled objects are never loaded."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        with open(path, "rb") as file:
            try:
                with np.lib.npyio.NpzFile(file) as stored:
                    self.arrays = {
                        name: each for name, each in stored.items() if isinstance(each, np.ndarray)
                    }
            except (
                Exception
            ) as error:  # a damaged file raises any of a dozen kinds, from zipfile, zlib or NumPy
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
        return as_states(self.numbers("states", "iufc"), f"{self.path}: states")

    def targets(self, name: str = "targets", *, are_classes: bool | None = None) -> np.ndarray:
        """Class labels as text or whole numbers, or else values as floats. By default the dtype decides."""
        kind = self.arrays[name := self.find(name)].dtype.kind
        if are_classes is False or (are_classes is None and kind == "f"):
            return self.numbers(name).astype(np.float64)
        labels = self.arrays[name] if kind in "US" else self.numbers(name)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
        if labels.ndim != 1:
            raise ValueError(
                f"{self.path}: {name} must hold one class label a row, got the shape {labels.shape}; "
                "for one-hot rows, save argmax(1)"
            )
        if kind in "US":
            return self._text(name, labels)
        if kind == "f" and len(
            bad := np.flatnonzero((labels % 1 != 0) | (np.abs(labels, dtype=float) > 2**53))
        ):
            raise ValueError(
                f"{self.path}: a class label is text or a whole number, but {name}[{bad[0]}] is {labels[bad[0]]}"
            )
        return labels.astype(np.int64) if kind == "f" else labels

    def _text(self, name: str, labels: np.ndarray) -> np.ndarray:
        try:
            labels = np.strings.strip(
                np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
            )
        except UnicodeError as error:
            raise ValueError(f"{self.path}: the labels in {name} are not UTF-8 text ({error})") from None
        check_text_labels(labels, f"{self.path}: {name}")
        return labels


def check_text_labels(labels: np.ndarray, what: str) -> None:
    if gaps := missing_labels(set(labels.tolist())):
        index = np.isin(labels, list(gaps)).argmax()
        raise ValueError(f"{what}[{index}], {str(labels[index])!r}, {MISSING_LABEL}")


def as_states(states: np.ndarray, what: str) -> np.ndarray:
    """Kets, (rows, 2^n), or density matrices, (rows, 2^n, 2^n), each physical within rounding, in complex128."""
    side = states.shape[-1] if states.ndim else 0
    if states.shape[1:] not in ((side,), (side, side)) or side < 2 or side & (side - 1):
        raise ValueError(f"{what} must have shape (rows, 2^n) or (rows, 2^n, 2^n), got {states.shape}")
    states = states.astype(np.complex128)

    def require(errors: np.ndarray, shown: np.ndarray, fault: str) -> None:
        if len(bad := np.flatnonzero(~(errors <= STATE_TOLERANCE))):
            raise ValueError(f"{what}[{bad[0]}] {fault.format(shown[bad[0]])}")

    if states.ndim == 2:
        norms = np.linalg.norm(states, axis=1)
        require(np.abs(norms - 1), norms, "has norm {:.6g}, not 1")
        return states
    skew = np.abs(states - states.conj().mT).max((1, 2))
    require(skew, skew, "is not Hermitian (off by {:.3g})")
    traces = np.trace(states, axis1=1, axis2=2).real
    require(np.abs(traces - 1), traces, "has trace {:.6g}, not 1")
    try:  # several times quicker than the eigenvalues
        np.linalg.cholesky(states + STATE_TOLERANCE * np.eye(side))
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(states)[:, 0]
        require(-lowest, lowest, "has the eigenvalue {:.3g}; a density matrix has none below 0")
    return states
