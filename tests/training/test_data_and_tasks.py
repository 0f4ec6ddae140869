import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import hybridqnn as hq
from hybridqnn.files import write_table
from hybridqnn.training import (
    ArrayData,
    Classifier,
    HybridClassifier,
    IdentityLearning,
    IsingGroundState,
    Regressor,
    SklearnData,
)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("digits", (64, 10)),
        ("iris", (4, 3)),
        ("wine", (13, 3)),
        ("breast_cancer", (30, 2)),
        ("diabetes", (10, 1)),
    ],
)
def test_splits_share_no_row_and_keep_the_classes_in_proportion(name, sizes):
    data = SklearnData(name)
    assert (data.n_features, data.n_outputs) == sizes
    assert sorted(torch.cat(list(data.rows.values())).tolist()) == list(range(len(data.features)))
    assert data.tensors("test")[0].isfinite().all()
    if data.classes:
        assert (data.tensors("test")[1].bincount() - 0.2 * data.targets.bincount()).abs().max() <= 1


@pytest.mark.parametrize("scaling", ["standard", "minmax"])
def test_held_out_rows_do_not_touch_the_scaling(scaling):
    features, targets = np.random.default_rng(0).normal(3, 2, (2, 50, 2))
    before = ArrayData(features, targets, scaling=scaling)
    held_out = torch.cat([before.rows["val"], before.rows["test"]])
    features[held_out], targets[held_out] = 1e6, -1e6
    x, y = ArrayData(features, targets, scaling=scaling).tensors("train")
    torch.testing.assert_close((x, y), before.tensors("train"), rtol=0, atol=0)
    statistics = (x.mean(0), x.std(0, correction=0)) if scaling == "standard" else x.aminmax(dim=0)
    np.testing.assert_allclose(torch.stack(tuple(statistics)), [[0, 0], [1, 1]], atol=1e-12)


@pytest.mark.parametrize("dtype", [None, object])
@pytest.mark.parametrize("gap", ["NA", "", np.nan, None])
def test_a_gap_among_text_labels_is_no_class(gap, dtype):
    with pytest.raises(ValueError, match=r"targets\[2\].*missing label"):
        ArrayData(np.zeros((12, 1)), np.array(["a", "b", gap] * 4, dtype))


@pytest.mark.parametrize(
    ("cells", "classes"), [([0.5, 1.5], None), ([3, 1], [1, 3]), (["None", "Mild"], ["Mild", "None"])]
)
def test_targets_held_as_objects_are_read_by_their_own_type(cells, classes):
    assert ArrayData(np.zeros((10, 1)), np.array(cells * 5, object)).classes == classes


def test_labels_stay_text_in_a_spreadsheet():
    data = ArrayData(np.zeros((10, 1)), ["=1+1", "a,b"] * 5)
    write_table(Path("out.csv"), data.prediction_table(torch.eye(2)))
    assert [row[1] for row in csv.reader(Path("out.csv").read_text().splitlines())] == [
        "prediction",
        "'=1+1",
        "a,b",
    ]


@pytest.mark.parametrize(("n_qubits", "field"), [(2, 1.0), (3, 0.4), (5, -1.5), (6, 1.0)])
def test_the_ground_energy_is_that_of_exact_diagonalisation(n_qubits, field):
    exact = np.linalg.eigvalsh(hq.templates.ising_hamiltonian(n_qubits, field).matrix(range(n_qubits)))[0]
    assert IsingGroundState(field, n_qubits=n_qubits).ground_energy == pytest.approx(exact, abs=1e-12)


@pytest.mark.parametrize(
    ("observable", "scope", "cost"),
    [
        ("projector", "global", 1 - 0.9**3),
        ("projector", "local", 0.1),
        ("Z", "global", (1 - 0.8**3) / 2),
        ("X", "local", 0.5),
    ],
)
def test_identity_costs(observable, scope, cost):
    task = IdentityLearning(observable, scope, n_qubits=3, n_layers=1, channel="BitFlip", noise=0.1)
    nn.init.zeros_(task.network.weight)
    assert task.loss().item() == pytest.approx(cost)


def test_a_column_of_outputs_is_not_broadcast_against_the_targets():
    x = torch.arange(4.0)
    assert Regressor(nn.Identity()).loss((x[:, None], x)) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: Classifier(nn.Identity()).training_step((torch.eye(2), torch.tensor([0, 2]))),
            "0 to 1, .*got 2",
        ),
        (lambda: Classifier(nn.Identity()).training_step((torch.eye(2), torch.eye(2))), r"got \(2, 2\)"),
        (lambda: Regressor(nn.Identity()).loss((torch.eye(2), torch.ones(2))), r"\(2, 2\), got \(2, 1\)"),
        (lambda: Regressor(nn.Identity()).loss((torch.ones(2), torch.arange(2))), "floating-point .*int64"),
        (lambda: HybridClassifier(4, 2, ansatz="ising_ansatz", entangler="cx"), "takes no entangler"),
        (lambda: HybridClassifier(4, 2, noise=float("nan")), "between 0 and 1, got nan"),
        (lambda: ArrayData([[0.0], [np.inf]], [0, 1]), r"got inf at index \[1, 0\]"),
        (lambda: ArrayData(np.zeros((9, 2)), np.zeros(8)), r"\(9, 2\) and \(8,\)"),
        (lambda: SklearnData("iris").load_state_dict(SklearnData("wine").state_dict()), "class_0.*setosa"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
