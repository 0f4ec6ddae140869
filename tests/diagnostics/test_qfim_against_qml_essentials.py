"""The mixed-state QFIM against another library's."""

from importlib.util import find_spec

import numpy as np
import pytest
from models import seeded

import hybridqnn as hq


def test_qfim_agrees_with_qml_essentials():
    if not find_spec("qml_essentials"):
        pytest.skip("needs qml-essentials 0.2, which stops at Python 3.12")
    import jax

    circuit = hq.templates.ising_ansatz(3, 1)
    w = circuit.weights(2)
    circuit.ry(w[0], 0).cx(0, 2).crx(w[1], 2, 1).channel(hq.AmplitudeDamping(0.2), 1).rz(2 * w[0], 1)
    layer = seeded(circuit, hq.AfterGate(hq.Depolarizing(0.04), "evolve"))

    with jax.enable_x64():
        # Imported here, since it builds its constant matrices in the precision that it finds.
        from qml_essentials import operations as ops
        from qml_essentials.math import quantum_fisher_information
        from qml_essentials.script import Script

        def gates(w):
            for q in range(3):
                ops.H(wires=q)
            for q in range(3):
                ops.RZZ(2 * w[0], wires=[q, (q + 1) % 3])
            for q in range(3):
                ops.DepolarizingChannel(0.03, wires=q)  # its p is 3/4 of ours
                ops.RX(2 * w[1], wires=q)
                ops.DepolarizingChannel(0.03, wires=q)
            ops.RY(w[2], wires=0)
            ops.CX(wires=[0, 2])
            ops.CRX(w[3], wires=[2, 1])
            ops.AmplitudeDamping(0.2, wires=1)
            ops.RZ(2 * w[2], wires=1)

        script = Script(gates, n_qubits=3)
        theirs = jax.jit(
            lambda w: quantum_fisher_information(lambda v: script.execute("density", args=(v,)), w)
        )
        weights = np.random.default_rng(0).uniform(0, 2 * np.pi, (5, 4))
        expected = np.array([theirs(jax.numpy.asarray(row)) for row in weights])

    np.testing.assert_allclose(hq.qfim(layer, weight=weights), expected, rtol=0, atol=1e-12)
