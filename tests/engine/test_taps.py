"""Results that leave the state early are those that would have ridden along with it."""

import random

import pytest
import torch

import hybridqnn as hq
from hybridqnn.circuits.templates import hardware_efficient
from hybridqnn.engine import simulation, torch_backend_only
from hybridqnn.engine.cpu import launch, tiling
from hybridqnn.engine.readouts import Expectations
from hybridqnn.engine.simulation import Simulation
from hybridqnn.layers.outputs import as_observable

DAMPING = hq.AfterLayer(hq.AmplitudeDamping(0.1))


def program(circuit, measure):
    layer = hq.QuantumLayer(circuit, measure, DAMPING)
    readout = Expectations([as_observable(each) for each in layer.measurements])
    return Simulation(layer.noisy_circuit, readout).forward.programs[0]


def random_measure(rng, n):
    def string():
        first = rng.randrange(n)
        return " ".join(
            f"{rng.choice('XYZ')}{wire}" for wire in range(first, min(n, first + rng.randint(1, 3)))
        )

    sums = [{string(): rng.uniform(-1, 1) for _ in range(4)} | {"I": 0.5} for _ in range(2)]
    return [
        *(string() for _ in range(n)),
        *map(hq.PauliSum, sums),
        "Z1",
        "Z1",
        "I",
        hq.Projector("+1", [2, 0]),
    ]


def test_z_on_each_wire_of_a_chain_costs_little_more_than_their_product():
    circuit = hardware_efficient(24, 4, encoding="reupload")
    each, product = program(circuit, None), program(circuit, hq.Projector("0" * 24))
    assert each.tapped.work < 1.1 * product.work < each.work / 5


@pytest.mark.parametrize("seed", range(12))
def test_taps_change_no_value_or_gradient(seed, monkeypatch):
    rng, n = random.Random(seed), 7 + seed % 3
    torch.manual_seed(seed)
    circuit = hardware_efficient(n, 2 + seed % 3, encoding="reupload")
    measure, batch = random_measure(rng, n), [1, 2, 11, 40][seed % 4]
    assert program(circuit, measure).tapped.taps
    monkeypatch.setattr(simulation, "_WORTH_A_CHOICE", float("inf"))
    if seed % 2:  # several tiles in a pass, shared by threads
        monkeypatch.setattr(tiling, "TILE", 64)
        monkeypatch.setattr(launch, "TILE", 1 if batch < 4 else launch.TILE)
        monkeypatch.setattr(launch, "THREADED_CALL", 0)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    layer = hq.QuantumLayer(circuit, measure, DAMPING, dtype=torch.float64)
    x = torch.rand(batch, n, dtype=torch.float64, requires_grad=True)

    def step():
        values = layer(x)
        return values, *torch.autograd.grad(values.sin().sum(), (x, layer.weight))

    found = step()
    with torch_backend_only():  # which follows no taps
        torch.testing.assert_close(found, step(), atol=1e-12, rtol=0)
