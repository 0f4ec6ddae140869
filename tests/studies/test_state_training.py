from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import hybridqnn as hq
from hybridqnn.cli import main
from hybridqnn.training import IsingPhaseData, StateClassifier, StateData, StateLearner
from hybridqnn.training.state_data import ising_ground_states

CONFIG = Path(__file__).parents[2] / "configs" / "ising_phases.yaml"


@pytest.mark.parametrize("n", [2, 3, 6])
def test_ground_states_have_the_least_energy_and_no_magnetisation(n):
    fields = np.array([0.01, 0.5, 1.0, 3.0])
    for field, ket in zip(fields, ising_ground_states(n, fields), strict=True):
        matrix = hq.templates.ising_hamiltonian(n, field).matrix(range(n))
        np.testing.assert_allclose(matrix @ ket, np.linalg.eigvalsh(matrix)[0] * ket, atol=1e-9)
        assert ket @ hq.PauliSum("Z0").matrix(range(n)) @ ket == pytest.approx(0, abs=1e-14)


def test_each_state_keeps_its_phase_through_the_split():
    data = IsingPhaseData(4, 20)
    kets, observables, _ = data.tensors("test")
    fields = data.fields[data.rows["test"]]
    np.testing.assert_allclose(kets, ising_ground_states(4, fields), atol=1e-12)
    assert [data.classes[k] for k in observables.argmax(1)] == [
        "ferromagnet" if h < 1 else "paramagnet" for h in fields
    ]


@pytest.mark.parametrize("as_matrices", [False, True])
@pytest.mark.parametrize(
    "penalty, f",
    [
        ("squared", lambda v, y: (v - y) ** 2),
        ("linear", lambda v, y: y - v),
        ("log", lambda v, y: -y * np.log(v)),
    ],
)
def test_the_loss_takes_each_samples_own_observable(penalty, f, as_matrices):
    """RX(0.7) on cos(a/2)|0> + sin(a/2)|1> gives <X> = sin a and <Z> = cos a cos 0.7."""
    angles, coefficients, targets = np.split(np.random.default_rng(0).uniform(0.1, 1, (10, 4)), [1, 3], 1)
    kets = np.hstack([np.cos(angles / 2), np.sin(angles / 2)])
    data = StateData(hq.pure_state(kets) if as_matrices else kets, targets[:, 0], coefficients)
    circuit = hq.Circuit(1).state_input()
    layer = hq.QuantumLayer(circuit.rx(circuit.weights(), 0), ["X0", "Z0"]).double()
    layer.weight.data.fill_(0.7)
    values = (coefficients * np.hstack([np.sin(angles), np.cos(angles) * np.cos(0.7)])).sum(1)
    expected = f(values, targets[:, 0])[data.rows["train"]].mean()
    assert StateLearner(layer, penalty).loss(data.tensors("train")).item() == pytest.approx(
        expected, abs=1e-13
    )


def test_the_config_learns_the_phases_and_its_checkpoint_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = ["--model.n_qubits=4", "--data.n_qubits=4", "--trainer.max_epochs=12", "--trainer.callbacks=[]"]
    main(["fit", "--config", str(CONFIG), *small, "--trainer.enable_progress_bar=false"])
    main(["predict", "--ckpt_path=runs/ising_phases/version_0/checkpoints/last.ckpt"])
    table = pd.read_csv("runs/ising_phases/version_1/predictions.csv")
    assert ((table.prediction == "ferromagnet") == (table.row < 60)).mean() > 0.85


@pytest.mark.parametrize(
    "make, complaint",
    [
        (lambda: StateData(np.ones((9, 3)), np.arange(9)), "2\\^n"),
        (lambda: StateData([[1, 0]] * 9, np.ones(9)), "class labels"),
        (lambda: StateData([[1, 0]] * 9, np.ones(9), np.ones((8, 2))), "observables"),
        (lambda: StateData([[[0.5, 0.7], [0.7, 0.5]]] * 10, [0, 1] * 5), "eigenvalue -0.2"),
        (lambda: StateData([[1, 1], [0, 0]] * 5, [0, 1] * 5), "states.1. has norm 0"),
        (lambda: IsingPhaseData(fields=(0.1, 0.9)), "both sides"),
        (lambda: IsingPhaseData(n_qubits=40), "at most 14"),
        (lambda: StateClassifier(64, 2, n_qubits=4), "same number of qubits"),
        (
            lambda: StateClassifier(4, 2, n_qubits=2).loss((torch.ones(3, 4), torch.ones(3, 1), 1)),
            "one coefficient",
        ),
    ],
)
def test_bad_input_is_named(make, complaint):
    with pytest.raises(ValueError, match=complaint):
        make()


def test_the_classifier_starts_from_the_weights_that_init_names():
    model = StateClassifier(4, 2, n_qubits=2, n_layers=4, init="identity_blocks")
    kets = torch.tensor([[0.6, 0.0, 0.8, 0.0], [0.0, 1.0, 0.0, 0.0]])
    torch.testing.assert_close(model(kets), torch.tensor([[0.36, 0.64], [1.0, 0.0]]))
    assert StateClassifier(4, 2, n_qubits=2, n_layers=4, init="small_angles").network.weight.abs().max() < 1.5
