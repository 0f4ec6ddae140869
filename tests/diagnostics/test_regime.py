"""The onset of overparametrization, and the regimes under noise."""

import math

import pytest
import torch
from models import ising, one_qubit, seeded

import hybridqnn as hq
from hybridqnn.circuits.templates import hardware_efficient, ising_ansatz
from hybridqnn.diagnostics.onset import repeated


@pytest.mark.parametrize("n", [4, 6, 10])
def test_the_ising_ansatz_saturates_at_n(n):
    onset = hq.overparametrization_onset(lambda depth: ising_ansatz(n, depth))
    assert (onset.saturated_rank, onset.n_weights, onset.depth) == (n, n, n // 2)
    assert onset.ranks == [min(count, n) for count in onset.weight_counts]
    assert hq.overparametrization_onset(ising_ansatz(n, 1)) == onset


def test_a_universal_ansatz_saturates_at_the_dimension_of_the_pure_states():
    layer = seeded(hardware_efficient(3, 1, encoding="angle"), hq.AfterLayer(hq.Depolarizing(0.1)))
    onset = hq.overparametrization_onset(layer, [[0.3, 1, 2]])
    assert (onset.saturated_rank, onset.depth, onset.n_weights) == (2 * 8 - 2, 3, 18)


def test_noise_moves_the_onset():
    noise = hq.AfterLayer(hq.AmplitudeDamping(0.05))
    onset = hq.overparametrization_onset(lambda depth: seeded(hardware_efficient(2, depth), noise))
    assert onset.saturated_rank == 4**2 - 1


def test_an_onset_beyond_the_last_depth_is_not_guessed():
    onset = hq.overparametrization_onset(ising_ansatz(8, 1), max_depth=5)
    assert (onset.depth, onset.n_weights, onset.saturated_rank, onset.ranks) == (
        None,
        None,
        None,
        [2, 4, 6, 8, 8],
    )


def test_only_the_trainable_part_is_repeated():
    def with_readout(depth):
        return ising_ansatz(3, depth, "angle").h(0)

    x, deep = [0.3, 1, 2], seeded(with_readout(6))
    torch.testing.assert_close(seeded(repeated(with_readout(2), 3))(x), deep(x))


@pytest.mark.parametrize(
    ("depth", "channel", "name"),
    [
        (2, None, "underparametrized"),
        (2, hq.Depolarizing(1e-3), "underparametrized"),
        (3, None, "overparametrized"),
        (3, hq.Depolarizing(1e-3), "undetermined"),
        (10, None, "overparametrized"),
        (10, hq.JointDepolarizing(0.05), "overparametrized"),
        (10, hq.Depolarizing(1e-5), "quasi-overparametrized"),
        (10, hq.Depolarizing(0.02), "intermediate"),
        (10, hq.Depolarizing(0.1), "noise-dominated"),
        (2, hq.JointDepolarizing(1.0), "noise-dominated"),
    ],
    ids=str,
)
def test_regimes_of_the_ising_ansatz(depth, channel, name):
    layer = ising(6, depth, channel and hq.Interleaved(channel))
    assert hq.regime(layer).name == hq.regime(layer, saturated_rank=6).name == name


def test_the_gap_and_the_retained_share_in_the_one_qubit_model():
    layer, weight = one_qubit(0.1), [math.pi / 4] * 4
    result = hq.regime(layer, weight=weight)
    assert (result.name, result.rank, result.noiseless_rank) == ("quasi-overparametrized", 3, 2)
    assert result.gap == pytest.approx(0.3152 / 0.0238, rel=3e-3)
    largest = hq.qfim_spectrum(layer.noiseless(), weight=weight)[0].item()
    assert result.retained == pytest.approx(0.9652 / largest, rel=1e-4)
    assert str(hq.regime(layer, weight=[0] * 4)).startswith(
        "undetermined: the noiseless rank is saturated at 2"
    )


def test_redundant_gates_are_not_overparametrization():
    circuit = hardware_efficient(3, 1, rotations=["rx", "rx", "ry", "ry"])
    result = hq.regime(seeded(circuit))
    assert (result.name, result.noiseless_rank, circuit.n_weights) == ("underparametrized", 6, 12)


def test_a_regime_on_data_leaves_the_random_state_alone():
    layer = seeded(hardware_efficient(2, 3, encoding="reupload"), hq.AfterLayer(hq.Depolarizing(1e-4)))
    before = torch.get_rng_state()
    assert hq.regime(layer, torch.linspace(0, 3, 12).view(2, 3, 2)).name == "quasi-overparametrized"
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("noisy", "saturated", "name"),
    [
        ([4, 1, 0.1], 2, "quasi-overparametrized"),
        ([4, 1, 0.11], 2, "intermediate"),
        ([0.041, 0.01, 0], 2, "overparametrized"),
        ([0.039, 0.01, 0], 2, "noise-dominated"),
        ([0.039, 0.01, 0], None, "noise-dominated"),
        ([4, 1, 0.1], 3, "underparametrized"),
        ([4, 1, 0.1], 1, "undetermined"),
        ([4, 1, 0.1], None, "undetermined"),
    ],
)
def test_thresholds(noisy, saturated, name):
    assert hq.regime_of_spectra(noisy, [4, 2, 0], saturated).name == name


def test_several_inputs_give_geometric_means_at_their_own_ranks():
    result = hq.regime_of_spectra(
        [[4, 1, 0.1], [1, 0.001, 0], [0, 0, 0]], [[4, 2, 0], [4, 0, 0], [0, 0, 0]], 2
    )
    assert (result.gap, result.retained) == pytest.approx((100, 0.5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hq.regime(ising(2, 1), weight=torch.zeros(3, 2)), r"one axis, got \(3, 2\)"),
        (lambda: hq.regime(ising(2, 1), saturated_rank=0), "at least 1, got 0"),
        (lambda: hq.regime_of_spectra([1, 0], [1], 1), r"\(2,\) and \(1,\)"),
        (lambda: hq.regime_of_spectra([0, 1], [1, 0], 1), "descending"),
        (lambda: hq.overparametrization_onset(hq.Circuit(1).h(0)), "needs a gate with a weight"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
