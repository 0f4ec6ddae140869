"""The studies' numbers against closed forms, dense matrices and values from a separate dense program."""

import itertools
from dataclasses import asdict
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hybridqnn.cli import main
from hybridqnn.studies import HQNet, Overparametrization
from hybridqnn.studies.identity import Model, identity_training
from hybridqnn.studies.ising import ising_algebra, ising_spectrum, ising_training
from hybridqnn.studies.overparametrization import decay_rates
from hybridqnn.studies.paper import random_weights

PAULIS = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}
COSTS = list(itertools.product("XYZ", ("parity", "mean", "probability", "local"), (0, 1)))


def quick(tmp_path_factory, name, *args):
    out = tmp_path_factory.mktemp(name)
    main(["study", name, "--quick", "--out", str(out), *args])
    return out / name / "version_0"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return quick(tmp_path_factory, "overparametrization")


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    return quick(tmp_path_factory, "hqnet", "--qubits", "2", "3")


@pytest.mark.parametrize(
    "paper, run, tag",
    [
        ("first", "local noise 0.01", "qfim/log10_spectrum_local"),
        ("second", "local X, damping 0.1", "distance/03_qubits"),
    ],
)
def test_a_study_writes_figures_tables_and_tensorboard_runs(request, paper, run, tag):
    folder = request.getfixturevalue(paper)
    figures = sorted(folder.glob("*.png"))
    assert len(figures) == 8 and all(np.asarray(Image.open(path).convert("L")).std() > 10 for path in figures)
    assert all(set(pd.read_csv(path).format_version) == {1} for path in folder.glob("*.csv"))
    shown = EventAccumulator(str(folder / "tensorboard" / "figures")).Reload().Tags()["images"]
    assert sorted(shown) == [f"figures/{path.stem}" for path in figures]
    assert len(EventAccumulator(str(folder / "tensorboard" / run)).Reload().Scalars(tag)) >= 10


def test_the_one_qubit_model_gains_rank_at_a_generic_point_only(first):
    spectra = pd.read_csv(first / "one_qubit_spectra.csv").set_index(["p", "point"]).sort_index()
    ranks = (
        spectra["rank"].groupby(["p", "point"]).first().unstack()[["theta1", "theta2", "theta3", "generic"]]
    )
    assert ranks.values.tolist() == [[1, 2, 2, 2], [1, 2, 2, 3]]
    assert spectra.eigenvalue[0.1, "theta3"].tolist() == pytest.approx([0.7477, 0.2471, 0, 0], abs=5e-5)
    assert spectra.eigenvalue[0.1, "generic"].tolist() == pytest.approx([0.9652, 0.3152, 0.0238, 0], abs=5e-5)


def test_the_bloch_trajectory_turns_and_then_shrinks(first):
    way = pd.read_csv(first / "one_qubit_trajectories.csv").query("point == 'theta2' and p == 0.1")
    turn = np.linspace(0, np.pi / 2, 17)
    np.testing.assert_allclose(
        way[way.gate == 1][["x", "y"]].T, 0.9 * np.array([np.cos(turn), np.sin(turn)]), atol=1e-14
    )
    assert way.y.iloc[-1] == pytest.approx(0.9 * 0.8**4)


def test_global_noise_scales_the_spectrum_as_in_closed_form(first):
    spectra = pd.read_csv(first / "spectra.csv").query("noise == 'global'").groupby("p").eigenvalue
    kept = 0.8**11
    expected = spectra.get_group(0).to_numpy() * kept**2 / (kept + 2 * (1 - kept) / 16)
    np.testing.assert_allclose(spectra.get_group(0.2), expected, rtol=1e-9)


def test_a_spectrum_has_the_reference_values():
    result = ising_spectrum("local", 1e-3, qubits=8, layers=20, seed=7)
    values = np.array(result["spectra"]["eigenvalue"])[[0, 7, 8, 39]]
    np.testing.assert_allclose(values, [472, 37.2, 3.16, 2.21e-7], rtol=3e-3)
    assert result["qfim"]["regime"] == ["quasi-overparametrized"]


def test_training_succeeds_only_from_the_depth_where_the_rank_saturates():
    algebra = {"dimension": [11], "sector_dimension": [6], "saturated_rank": [4], "critical_weights": [4]}
    assert ising_algebra(4)["algebra"] == algebra
    shallow, deep = (ising_training(4, 0.0, layers, range(4), 300)["depth"] for layers in (1, 5))
    assert not any(shallow["solved"]) and all(deep["solved"])
    assert min(deep["excess"]) > -1e-12


def test_the_depth_that_is_asked_for_is_trained():
    jobs = Overparametrization(experiments="depth", layers=15).jobs(Path())
    assert {job.settings["layers"] for job in jobs if "layers" in job.settings} == {*range(1, 11), 12, 15}


def test_a_known_decay_rate_is_recovered():
    points = pd.DataFrame({"p": 0.05, "layers": [2, 4, 9]})
    means = 7 * np.exp(-3 * 0.05 * np.array([5, 9, 19]))
    rates = decay_rates({"layers": points.assign(mean_entry=means, mean_eigenvalue=means**2)})
    np.testing.assert_allclose(rates[["prefactor", "rate"]], [[7, 3], [49, 6]])


def dense_cost(basis, reading, target, n, gamma=0.0):
    """The cost as a matrix, pulled back through one damping of each wire."""
    kraus = np.array([[[1, 0], [0, np.sqrt(1 - gamma)]], [[0, np.sqrt(gamma)], [0, 0]]])
    q, one = sum(k.T @ PAULIS[basis] @ k for k in kraus) * (-1) ** target, np.eye(2)
    singles = [reduce(np.kron, [q if i == wire else one for i in range(n)]) for wire in range(n)]
    if reading == "probability":
        return np.eye(2**n) - reduce(np.kron, [(one + q) / 2] * n)
    pauli = {"parity": reduce(np.matmul, singles), "mean": sum(singles) / n, "local": singles[0]}[reading]
    return (np.eye(2**n) - pauli) / 2


@pytest.mark.parametrize("basis, reading, target", COSTS)
def test_each_cost_and_its_floor_match_dense_matrices(basis, reading, target):
    layer = Model(3, 2, "cx", "chain", 0.2, basis, reading, target).layer()
    (weight,) = random_weights([0], 12)
    expected = np.trace(
        layer.density_matrix(weight=weight).detach().numpy() @ dense_cost(basis, reading, target, 3)
    )
    assert 1 - layer(weight=weight).item() == pytest.approx(expected.real, abs=1e-13)
    for n, gamma in itertools.product((3, 4), (0.0, 0.2, 0.7, 1.0)):
        least = np.linalg.eigvalsh(dense_cost(basis, reading, target, n, gamma))[0]
        assert Model(n, 2, "cz", "chain", gamma, basis, reading, target).floor == pytest.approx(
            least, abs=1e-13
        )


def test_seeds_in_one_batch_train_as_each_would_alone():
    settings = asdict(Model(3, 2, "cz", "chain", 0.1, "X", "mean", 0))
    curves = pd.DataFrame(identity_training([4, 5], 10, 0.1, (0, 1), **settings)["training"])
    layer = Model(**settings).layer()
    layer.weight.data = random_weights([5], 12)[0]
    optimizer, costs = torch.optim.Adam(layer.parameters(), lr=0.1), []
    for _ in range(11):
        optimizer.zero_grad()
        (cost := 1 - layer()[0]).backward()
        optimizer.step()
        costs.append(cost.item())
    np.testing.assert_allclose(curves[curves.seed == 5].cost, costs, atol=1e-10)


def test_a_landscape_passes_through_the_seeds_first_cost(second):
    summary, finals = pd.read_csv(second / "summary.csv"), pd.read_csv(second / "finals.csv")
    centers = pd.read_csv(second / "landscapes.csv").query("abs(first_shift) + abs(second_shift) < 1e-9")
    both = centers.merge(finals)
    assert len(both) == len(centers) == 30
    np.testing.assert_allclose(both.cost, both.initial, atol=1e-13)
    assert (finals.distance > 0).all() and summary.progress.between(0, 1).all()


def test_the_full_grid_is_the_papers():
    jobs = [job.settings for job in HQNet(experiments="training").jobs(Path())]
    assert {job["qubits"] for job in jobs} == {4, 6, 8, 10}
    assert {(job["layers"], job["steps"], job["step_size"], len(job["seeds"])) for job in jobs} == {
        (5, 50, 0.1, 5)
    }
    assert len(jobs) == 4 * 2 * 5 * (12 + 4)


@pytest.mark.parametrize(
    "paper, options, complaint",
    [
        (HQNet, {"damping": 1.5}, "damping must be above 0 and at most 1, got 1.5"),
        (HQNet, {"damping": float("nan")}, "damping"),
        (HQNet, {"seeds": (1, 1)}, "different values"),
        (HQNet, {"qubits": ()}, "one or more"),
        (HQNet, {"entanglers": "swap"}, "one of 'cz', 'cx'"),
        (HQNet, {"along": (0, 40)}, "from 0 to 39"),
        (HQNet, {"experiments": "gradients", "qubits": 4}, "two or more"),
        (Overparametrization, {"qubits": 30}, "at most 12"),
        (Overparametrization, {"layers": 2.5}, "whole number"),
    ],
)
def test_bad_options_are_named(paper, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        paper(**options)
