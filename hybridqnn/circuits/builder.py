"""One method for each gate, with Qiskit's names and argument order: angles, then wires."""

from __future__ import annotations

from typing import Self

from .symbols import Scalar


class GateMethods:
    def _gate(self, name: str, angles: tuple[Scalar, ...], wires: tuple[int, ...]) -> Self:
        raise NotImplementedError

    def id(self, wire: int) -> Self:
        """Identity: does nothing, but noise rules see it."""
        return self._gate("id", (), (wire,))

    def h(self, wire: int) -> Self:
        """Hadamard."""
        return self._gate("h", (), (wire,))

    def x(self, wire: int) -> Self:
        """Pauli X."""
        return self._gate("x", (), (wire,))

    def y(self, wire: int) -> Self:
        """Pauli Y."""
        return self._gate("y", (), (wire,))

    def z(self, wire: int) -> Self:
        """Pauli Z."""
        return self._gate("z", (), (wire,))

    def s(self, wire: int) -> Self:
        """diag(1, i)."""
        return self._gate("s", (), (wire,))

    def sdg(self, wire: int) -> Self:
        """diag(1, -i)."""
        return self._gate("sdg", (), (wire,))

    def t(self, wire: int) -> Self:
        """diag(1, exp(iπ/4))."""
        return self._gate("t", (), (wire,))

    def tdg(self, wire: int) -> Self:
        """diag(1, exp(-iπ/4))."""
        return self._gate("tdg", (), (wire,))

    def sx(self, wire: int) -> Self:
        """The square root of X."""
        return self._gate("sx", (), (wire,))

    def sxdg(self, wire: int) -> Self:
        """The inverse of `sx`."""
        return self._gate("sxdg", (), (wire,))

    def reset(self, wire: int) -> Self:
        """Put the wire in |0>, whatever its state."""
        return self._gate("reset", (), (wire,))

    def rx(self, theta: Scalar, wire: int) -> Self:
        """exp(-i·θ·X/2)."""
        return self._gate("rx", (theta,), (wire,))

    def ry(self, theta: Scalar, wire: int) -> Self:
        """exp(-i·θ·Y/2)."""
        return self._gate("ry", (theta,), (wire,))

    def rz(self, theta: Scalar, wire: int) -> Self:
        """exp(-i·θ·Z/2)."""
        return self._gate("rz", (theta,), (wire,))

    def p(self, theta: Scalar, wire: int) -> Self:
        """diag(1, exp(iθ))."""
        return self._gate("p", (theta,), (wire,))

    def u(self, theta: Scalar, phi: Scalar, lam: Scalar, wire: int) -> Self:
        """RZ(φ)·RY(θ)·RZ(λ)."""
        return self._gate("u", (theta, phi, lam), (wire,))

    def cx(self, control: int, target: int) -> Self:
        """Controlled X."""
        return self._gate("cx", (), (control, target))

    def cy(self, control: int, target: int) -> Self:
        """Controlled Y."""
        return self._gate("cy", (), (control, target))

    def cz(self, control: int, target: int) -> Self:
        """Controlled Z."""
        return self._gate("cz", (), (control, target))

    def swap(self, first: int, second: int) -> Self:
        """Exchange two wires."""
        return self._gate("swap", (), (first, second))

    def iswap(self, first: int, second: int) -> Self:
        """Exchange |01> and |10>, with a factor i."""
        return self._gate("iswap", (), (first, second))

    def ecr(self, first: int, second: int) -> Self:
        """Echoed cross-resonance, (X⊗I - Y⊗X)/√2."""
        return self._gate("ecr", (), (first, second))

    def rxx(self, theta: Scalar, first: int, second: int) -> Self:
        """exp(-i·θ·X⊗X/2)."""
        return self._gate("rxx", (theta,), (first, second))

    def ryy(self, theta: Scalar, first: int, second: int) -> Self:
        """exp(-i·θ·Y⊗Y/2)."""
        return self._gate("ryy", (theta,), (first, second))

    def rzz(self, theta: Scalar, first: int, second: int) -> Self:
        """exp(-i·θ·Z⊗Z/2)."""
        return self._gate("rzz", (theta,), (first, second))

    def rzx(self, theta: Scalar, first: int, second: int) -> Self:
        """exp(-i·θ·Z⊗X/2)."""
        return self._gate("rzx", (theta,), (first, second))

    def crx(self, theta: Scalar, control: int, target: int) -> Self:
        """Controlled `rx`."""
        return self._gate("crx", (theta,), (control, target))

    def cry(self, theta: Scalar, control: int, target: int) -> Self:
        """Controlled `ry`."""
        return self._gate("cry", (theta,), (control, target))

    def crz(self, theta: Scalar, control: int, target: int) -> Self:
        """Controlled `rz`."""
        return self._gate("crz", (theta,), (control, target))

    def cp(self, theta: Scalar, control: int, target: int) -> Self:
        """Controlled `p`."""
        return self._gate("cp", (theta,), (control, target))

    def ccx(self, control1: int, control2: int, target: int) -> Self:
        """Toffoli."""
        return self._gate("ccx", (), (control1, control2, target))

    def cswap(self, control: int, first: int, second: int) -> Self:
        """Fredkin."""
        return self._gate("cswap", (), (control, first, second))
