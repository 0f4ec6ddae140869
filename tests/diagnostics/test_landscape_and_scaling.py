"""Cost landscapes, and the decay of gradient variances."""

import math

import numpy as np
import pytest
import torch
from models import ising, seeded
from torch.testing import assert_close

import hybridqnn as hq
from hybridqnn.plots.diagnostics import plot_decay, plot_landscape


def rotations(n, noise=None, **options):
    """RX on each wire, measured by Z on all: the cost is the product of the cosines."""
    circuit = hq.Circuit(n)
    for wire, angle in enumerate(circuit.weights(n)):
        circuit.rx(angle, wire)
    return seeded(circuit, noise, measure=" ".join(f"Z{wire}" for wire in range(n)), **options)


def test_a_landscape_over_two_weights_is_one_call():
    layer, calls = rotations(3), []
    layer.register_call_hook(lambda *_: calls.append(1))
    landscape = hq.cost_landscape(layer, along=(2, 0), weight=[0.1, 0.2, 0.3], n_points=101)
    t = torch.linspace(-math.pi, math.pi, 101, dtype=torch.float64)
    assert_close(landscape.costs, math.cos(0.2) * torch.outer((t + 0.3).cos(), (t + 0.1).cos()))
    assert len(calls) == 1 and landscape.plane.names == ("weight 2", "weight 0")
    assert (landscape.rms_slope, landscape.spread) == pytest.approx(
        math.cos(0.2) * np.array([0.5**0.5, 2]), rel=2e-3
    )


@pytest.mark.parametrize("entries", [1 << 24, 100], ids=["whole", "in pieces"])
@pytest.mark.parametrize("along", ["random", np.arange(16).reshape(2, 8)], ids=["random", "given"])
def test_a_landscape_of_a_loss_on_data(along, entries, monkeypatch):
    monkeypatch.setattr("hybridqnn.diagnostics.landscape._ENTRIES", entries)
    layer = seeded(hq.templates.hardware_efficient(2, 2, encoding="angle"), hq.AfterLayer(hq.BitFlip(0.1)))
    x, targets = torch.linspace(0, 3, 6).view(3, 2), torch.tensor([0, 1, 1])

    def loss(outputs):
        return torch.nn.functional.cross_entropy(outputs, targets)

    landscape = hq.cost_landscape(layer.with_shots(5), x, loss=loss, along=along, span=1, n_points=3)
    first, second = landscape.plane.directions
    assert (first.norm(), second.norm()) == pytest.approx((1, 1))
    for i, j in np.ndindex(3, 3):
        assert_close(
            landscape.costs[i, j], loss(layer(x, weight=layer.weight + (i - 1) * first + (j - 1) * second))
        )


def test_slopes_do_not_depend_on_the_angle_between_the_directions():
    layer, options = rotations(2), {"weight": [0.4, 1.0], "span": 1e-4}
    length = math.hypot(math.sin(0.4) * math.cos(1), math.cos(0.4) * math.sin(1))
    for along in ((0, 1), [[1, 0], [5, 1]]):
        assert hq.cost_landscape(layer, along=along, **options).rms_slope == pytest.approx(length)


def test_noise_flattens_a_landscape():
    noises = [hq.AtEnd(hq.Depolarizing(p)) for p in (0, 0.85, 0.95)]
    noiseless, noisy, flat = (hq.cost_landscape(rotations(2, noise), n_points=201) for noise in noises)
    assert noisy.rms_slope == pytest.approx(0.15**2 * noiseless.rms_slope)
    a, b = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 100_000))
    share = np.mean(0.15**2 * np.hypot(np.sin(a) * np.cos(b), np.cos(a) * np.sin(b)) < 0.01)
    assert [each.flatness for each in (noiseless, noisy, flat)] == pytest.approx([0, share, 1], abs=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"along": (0, 2)}, r"from 0 to 1.*got \(0, 2\)"),
        ({"along": "randon"}, "got 'randon'"),
        ({"along": (1, -1)}, "weight 1 and weight 1 are parallel"),
        ({"along": [[1, 1], [0, 0]]}, "parallel or zero"),
        ({"span": 0}, "span must be finite and above 0"),
        ({"n_points": 2}, "at least 3, got 2"),
        ({"loss": torch.log}, "the cost is nan"),
    ],
)
def test_bad_landscapes_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hq.cost_landscape(rotations(2), **options)


@pytest.mark.parametrize(
    ("build", "values", "rate"),
    [
        (rotations, range(1, 7), math.log(2)),
        (
            lambda depth: rotations(1, [hq.AtEnd(hq.Depolarizing(0.1))] * depth),
            [1, 5, 9, 20],
            -2 * math.log(0.9),
        ),
        (lambda t: rotations(2, hq.AtEnd(hq.Depolarizing(1 - math.exp(-t)))), np.linspace(0, 2, 5), 4),
    ],
    ids=["qubits", "depth", "noise"],
)
def test_the_rate_of_a_known_decay(build, values, rate):
    decay = hq.gradient_variance_scaling(build, values, n_samples=2000)
    assert abs(decay.rate - rate) < 3 * decay.rate_error < 0.05 * rate
    assert (abs(decay.means - decay.fitted(decay.values)) < 4 * decay.standard_errors).all()


def test_the_rate_error_is_the_scatter_of_the_rate():
    layers = {n: rotations(n) for n in (1, 2, 3, 4)}
    decays = [hq.gradient_variance_scaling(layers.get, layers, seed=seed) for seed in range(60)]
    scatter = np.std([each.rate for each in decays])
    assert 0.7 * scatter < np.median([each.rate_error for each in decays]) < 1.4 * scatter


def test_inputs_may_depend_on_the_value():
    def build(n):
        return seeded(hq.templates.hardware_efficient(n, 1, ["ry"], encoding="angle"), measure="Z0")

    decay = hq.gradient_variance_scaling(build, [1, 2], lambda n: torch.ones(3, n), n_samples=2000)
    assert decay.means == pytest.approx([1 / 2, 1 / 4], rel=0.06)  # one weight of n has a variance of 1/2


def test_a_fit_says_what_the_points_cannot_give():
    t = np.arange(1.0, 9)
    assert hq.fit_decay(t, t**-2, 0.01 * t**-2).misfit > 100
    decay = hq.fit_decay([0, 1, 2], [3, 3 / math.e, 0], [0.3, 0.3 / math.e, 0])
    assert (decay.rate, decay.prefactor, decay.rate_error) == pytest.approx((1, 3, 0.1 * 2**0.5))
    assert math.isnan(decay.misfit) and math.isnan(hq.fit_decay([0, 1], [1, 0], [0.1, 0]).rate)
    with pytest.raises(ValueError, match="at least 2 different values"):
        hq.gradient_variance_scaling(lambda n: ising(n, 1), [2, 2])
    with pytest.raises(TypeError, match="build must return a layer"):
        hq.gradient_variance_scaling(hq.Circuit, [1, 2])


def test_figures_show_the_numbers(tmp_path):
    landscape = hq.cost_landscape(rotations(3), along=(2, 0), n_points=5)
    figure = plot_landscape(landscape, r"$\a user's name$")
    axes = figure.axes[0]
    assert "weight 2" in axes.get_xlabel()
    np.testing.assert_array_equal(axes.collections[0].get_array()[0], landscape.costs[:, 0])
    figure.savefig(tmp_path / "landscape.png")
    axes = plot_decay(hq.fit_decay([0, 1], [1, math.exp(-2)], [0.1, 0.01]), "qubits").axes[0]
    assert axes.get_yscale() == "log" and "rate 2 ±" in axes.get_legend().get_texts()[0].get_text()


@pytest.mark.parametrize(
    "measure",
    [
        lambda layer, head: hq.cost_landscape(layer, loss=head, n_points=3).costs,
        lambda layer, head: hq.gradient_resolution(layer, loss=head, n_samples=8).variance.per_weight,
        lambda layer, head: hq.classical_fisher(layer, probabilities=lambda z: head(z).softmax(-1)),
    ],
)
def test_dropout_has_its_own_randomness_also_in_a_validation_loop(measure):
    layer, head = hq.QuantumLayer(hq.templates.hardware_efficient(2, 1)), torch.nn.Dropout(0.5)
    state = torch.get_rng_state()
    first = measure(layer, head)
    with torch.inference_mode():
        assert torch.equal(measure(layer, head), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_two_draws_are_too_few_for_a_decay():
    with pytest.raises(ValueError, match="n_samples"):
        hq.gradient_variance_scaling(
            lambda n: hq.QuantumLayer(hq.templates.hardware_efficient(n, 1)), [1, 2], n_samples=2
        )
