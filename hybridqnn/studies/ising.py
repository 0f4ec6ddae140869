"""The first paper's Ising ansatz, Eqs. 40 and 41, with depolarizing noise before and after each gate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from ..circuits.channels import Depolarizing, JointDepolarizing
from ..circuits.templates import ising_ansatz, ising_ground_energy, ising_hamiltonian
from ..diagnostics.capacity import capacity_d2, effective_dimension
from ..diagnostics.descent import descend
from ..diagnostics.lie import lie_algebra_dimension
from ..diagnostics.onset import generic_rank, overparametrization_onset
from ..diagnostics.qfim import qfim
from ..diagnostics.regime import regime_of_spectra, saturation
from ..diagnostics.spectrum import eigenvalues, epsilon_rank, qfim_spectrum, rank, without_rounding
from ..layers.quantum_layer import QuantumLayer
from ..noise.rules import Interleaved
from .jobs import Result
from .paper import random_weights, tidy

STEP_SIZE = 0.05
SOLVED = 1e-3
"""A training succeeds if, run without noise, its weights come this close to the ground energy."""

EPSILONS = (1e-6, 1e-3, 1.0)
N_DATA = 10_000
"""The size of the data set in the effective dimension."""

_CHANNELS = {"local": Depolarizing, "global": JointDepolarizing}


def ising_layer(qubits: int, layers: int, p: float, noise: str = "local") -> QuantumLayer:
    """It measures the energy of the critical Ising ring."""
    rule = Interleaved(_CHANNELS[noise](p)) if p else None
    return QuantumLayer(ising_ansatz(qubits, layers), ising_hamiltonian(qubits), rule, init=0.0).double()


def ising_spectrum(noise: str, p: float, qubits: int, layers: int, seed: int) -> Result:
    """The QFIM at one random point."""
    layer, (weight,) = ising_layer(qubits, layers, p, noise), random_weights([seed], 2 * layers)
    matrix, noiseless = qfim(layer, weight=weight), layer.noiseless()
    spectrum = without_rounding(eigenvalues(matrix))
    regime = regime_of_spectra(spectrum, qfim_spectrum(noiseless, weight=weight), saturation(noiseless))
    return {
        "spectra": tidy(ordinal=range(1, 2 * layers + 1), eigenvalue=spectrum),
        "qfim": tidy(
            rank=[regime.rank],
            noiseless_rank=regime.noiseless_rank,
            regime=regime.name,
            gap=regime.gap,
            retained=regime.retained,
            mean_entry=matrix.abs().mean(),
            std_entry=matrix.abs().std(),
            mean_eigenvalue=spectrum.mean(),
            std_eigenvalue=spectrum.std(),
        ),
    }


def ising_algebra(qubits: int) -> Result:
    """The two bounds on the noiseless rank, and the rank at which it saturates."""
    circuit = ising_ansatz(qubits, 1)
    onset = overparametrization_onset(circuit)
    return {
        "algebra": tidy(
            dimension=[lie_algebra_dimension(circuit)],
            sector_dimension=lie_algebra_dimension(circuit, sector=True),
            saturated_rank=onset.saturated_rank,
            critical_weights=onset.n_weights,
        )
    }


def ising_training(qubits: int, p: float, layers: int, seeds: Sequence[int], steps: int) -> Result:
    """The rank at this depth, and Adam on the energy from each seed, its step size falling evenly to 0."""
    layer, ground = ising_layer(qubits, layers, p), ising_ground_energy(qubits)
    step_sizes = np.linspace(STEP_SIZE, 0, steps, endpoint=False).tolist()
    energies, weights = descend(
        lambda w: layer(weight=w)[:, 0], random_weights(seeds, 2 * layers), step_sizes
    )
    with torch.no_grad():
        noiseless = layer.noiseless()(weight=weights)[:, 0] - ground
    return {
        "depth": tidy(
            rank=generic_rank(layer),
            seed=seeds,
            excess=energies[:, -1] - ground,
            excess_without_noise=noiseless,
            solved=noiseless < SOLVED,
        )
    }


def ising_capacity(qubits: int, layers: int, p: float, seeds: Sequence[int]) -> Result:
    """Capacities at the seeds' points. The classical ones are those of the bit strings on all wires."""
    layer, weights = ising_layer(qubits, layers, p), random_weights(seeds, 2 * layers)
    spectra = qfim_spectrum(layer, weight=weights)
    return {
        "capacity": tidy(
            seed=seeds,
            d1=rank(spectra),
            **{f"d1_above_{epsilon:g}": epsilon_rank(spectra, epsilon) for epsilon in EPSILONS},
            d2=capacity_d2(layer, weight=weights),
            effective_dimension=effective_dimension(layer, n_data=N_DATA, normalized=False, seed=seeds[0]),
            largest_eigenvalue=spectra[:, 0],
        )
    }
