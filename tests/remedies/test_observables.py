import copy
import math

import pytest
import torch

import hybridqnn as hq

close = torch.testing.assert_close
DAMPING = hq.AfterLayer(hq.AmplitudeDamping(0.1))


def test_a_trainable_observable_starts_as_its_sum_in_its_own_column():
    circuit, terms = (
        hq.templates.hardware_efficient(3, 2, encoding="angle"),
        {"X0": 0.5, "Y1 Z2": -2.0, "I": 0.25},
    )
    noise, x = [DAMPING, hq.Readout(0.02, 0.05)], torch.rand(2, 5, 3)
    layer = hq.QuantumLayer(
        circuit,
        [hq.TrainableObservable(terms), hq.Probabilities([1]), hq.TrainableObservable(wires=[0, 2]), "X0"],
        noise,
    )
    plain = hq.QuantumLayer(
        circuit, [hq.PauliSum(terms), hq.Probabilities([1]), "Z0 Z2", "X0"], noise, init=layer.weight
    )
    assert layer.n_outputs == 5 and [len(each) for each in layer.observables] == [3, 15]
    close(layer(x), plain(x))
    close(layer.density_matrix(x), plain.density_matrix(x))
    close(layer.with_shots(10**8)(x), plain(x), atol=2e-3, rtol=0)


def test_it_turns_to_the_bloch_vector_and_is_shared_and_saved():
    def build():
        return hq.QuantumLayer(
            hq.Circuit(1).ry(1.0, 0), hq.TrainableObservable(wires=0), hq.AtEnd(hq.Depolarizing(0.2))
        )

    layer = build()
    twin, optimizer = layer.noiseless(), torch.optim.SGD(layer.parameters(), 0.5)
    for _ in range(40):
        optimizer.zero_grad()
        (-layer()).backward()
        optimizer.step()
    assert (layer().item(), twin().item()) == pytest.approx(
        (0.8, 1), abs=1e-5
    )  # no growth past a unit vector
    learned = layer.measurements[0].terms
    assert (learned[((0, 1),)], learned[((0, 3),)]) == pytest.approx((math.sin(1), math.cos(1)), abs=1e-3)
    (fresh := build()).load_state_dict(layer.state_dict())
    close(fresh(), layer())


def test_with_a_free_norm_the_gradient_is_the_expectation_values():
    observable = hq.TrainableObservable({"X0": 0.0, "Z0": 0.0}, fixed_norm=False)
    layer = hq.QuantumLayer(hq.Circuit(1).ry(1.0, 0), observable)
    layer().backward()
    assert layer.observables[0].grad.tolist() == pytest.approx([math.sin(1), math.cos(1)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs terms"),
        ({"terms": "Z0"}, "at least 2 strings"),
        ({"terms": {"X0": 0, "Z0": 0}}, "not all starting at 0"),
        ({"wires": range(5)}, "at most 4 wires"),
        ({"terms": ["X0", "Z7"]}, "wire 7 is not in the circuit"),
    ],
)
def test_a_bad_observable_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hq.QuantumLayer(hq.Circuit(2), hq.TrainableObservable(**options))


def test_the_ranking_follows_the_target_and_not_the_raw_cost():
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(3, 2), noise=DAMPING)
    before, state = copy.deepcopy(layer.state_dict()), torch.get_rng_state()
    ranking = hq.rank_observables(layer, target="111", steps=40, n_starts=3, n_samples=20)
    found, local = ranking.candidates, ranking.candidates["X on wire 0"]
    assert ranking.best.name.startswith("projector")
    assert local.cost < found["projector, global"].cost and local.score < ranking.best.score / 2
    floors = {
        "projector, global": 1 - 0.9**3,
        "projector, local": 0.1,
        "X on all wires": (1 - 0.9**1.5) / 2,
        "Z on wire 0": 0.1,
    }
    assert {name: found[name].floor for name in floors} == pytest.approx(floors)
    assert all((each.costs >= each.floor - 1e-6).all() for each in found.values())
    fidelity = hq.fidelity(ranking.best.layer.density_matrix(), "111").item()
    assert fidelity == pytest.approx(ranking.best.scores.max().item(), abs=1e-5)
    assert str(ranking).splitlines()[1].startswith(ranking.best.name)
    close(layer.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), state)


def test_batched_starts_train_as_each_would_alone_and_less_energy_is_better():
    energy = hq.templates.ising_hamiltonian(3)
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(3, 2), energy, DAMPING).double()
    ranking = hq.rank_observables(
        layer, {"Z": "Z0", "H": energy}, target=energy, steps=10, n_starts=2, n_samples=4
    )
    assert list(ranking.candidates) == ["H", "Z"]
    draws = torch.rand(2, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    layer.weight.data = 2 * math.pi * draws[1]
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    for _ in range(10):
        optimizer.zero_grad()
        layer().backward()
        optimizer.step()
    assert ranking.best.scores[1].item() == pytest.approx(layer().item())


def test_supervised_candidates_with_a_trainable_one():
    circuit = hq.Circuit(1)
    circuit.ry(circuit.inputs(1)[0], 0).rz(circuit.weights(), 0)
    x = torch.tensor([[-1.0], [-0.5], [0.5], [1.0]])  # Z cannot see the sign
    ranking = hq.rank_observables(
        hq.QuantumLayer(circuit),
        {"Z": "Z0", "trained": hq.TrainableObservable(wires=0)},
        x,
        loss=lambda outputs: (outputs - x.sign()) ** 2,
        target=lambda trained: (trained(x).sign() == x.sign()).float().mean(),
        steps=30,
        n_starts=2,
        n_samples=4,
    )
    assert {name: each.score for name, each in ranking.candidates.items()} == {"trained": 1.0, "Z": 0.5}


def test_unclear_candidates_are_refused():
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(2, 1))
    with pytest.raises(ValueError, match="need target="):
        hq.rank_observables(layer, ["Z0"])
    with pytest.raises(ValueError, match="not clear what cost"):
        hq.rank_observables(layer, [hq.Probabilities()], target="00")


def test_the_floor_counts_readout_error_and_trained_strengths():
    noise = [hq.AtEnd(hq.Depolarizing(0.5, trainable=True)), hq.Readout(0.1, 0.1)]
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(1, 1), noise=noise)
    layer.strengths[0].data.fill_(0.2)
    best = hq.rank_observables(layer, ["Y0"], target="r", steps=80, n_starts=2, n_samples=4).best
    assert best.floor == pytest.approx((1 - 0.8 * 0.8) / 2) and best.cost == pytest.approx(
        best.floor, abs=1e-3
    )


@pytest.mark.parametrize(("target", "best"), [("1", 0.9), (hq.PauliSum("Z0"), -0.8)])
def test_the_target_of_a_single_candidate_is_free_of_readout_error(target, best):
    noise = [DAMPING, hq.Readout(0.2, 0.2)]
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(1, 1), noise=noise)
    ranking = hq.rank_observables(layer, hq.Projector("1"), target=target, steps=150, n_starts=1, n_samples=2)
    assert ranking.best.score == pytest.approx(best, abs=1e-4)
