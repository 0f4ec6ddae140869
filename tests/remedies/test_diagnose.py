import copy
import math
from types import SimpleNamespace

import pytest
import torch

import hybridqnn as hq
from hybridqnn.diagnostics.limits import find_limit
from hybridqnn.diagnostics.step_cost import step_bytes
from hybridqnn.plots.diagnosis import diagnosis_figures


def one_rotation(p, factor=1):
    circuit = hq.Circuit(1)
    circuit.rx(factor * circuit.weights(), 0).end_layer()
    return hq.QuantumLayer(circuit, "Z0", hq.AfterLayer(hq.Depolarizing(p)))


def shots_for_one_rotation(p):
    """<Z> = k cos θ has the gradient variance k²/2, and one shot at each shift gives (1 - k²/2)/2."""
    return 1 / (1 - p) ** 2 - 0.5


@pytest.mark.parametrize("factor", [1, 3])
def test_the_shots_have_their_closed_form(factor):
    found = hq.gradient_resolution(one_rotation(0.8, factor), loss=lambda z: 7 * z, n_samples=20_000)
    assert found.shots == pytest.approx(shots_for_one_rotation(0.8), rel=0.04)
    assert found.variance.mean == pytest.approx((7 * 0.2 * factor) ** 2 / 2, rel=0.03)


@pytest.mark.parametrize("template", [hq.templates.hardware_efficient, hq.templates.ising_ansatz])
def test_the_shots_agree_with_sampled_parameter_shifts(template):
    layer = hq.QuantumLayer(
        template(3, 2, encoding="angle"), ["Z0 Z1", "X2"], hq.AfterLayer(hq.Depolarizing(0.2))
    )
    x, weights = torch.rand(3, 3), 2 * math.pi * torch.rand(1000, 1, len(layer.weight))

    def gradients(each):
        weight = weights.clone().requires_grad_()
        return torch.autograd.grad(each(x, weight=weight).mean((1, 2)).sum(), weight)[0][:, 0].double()

    exact, sampled = gradients(layer), gradients(layer.with_shots(hq.ParameterShift(100)))
    needed = 100 * (sampled - exact).var(0) / exact.var(0)
    found = hq.gradient_resolution(layer, x, n_samples=1000).per_weight
    torch.testing.assert_close(
        found, needed.where(~found.isnan(), math.nan), rtol=0.35, atol=0, equal_nan=True
    )
    assert (exact[:, found.isnan()].abs() < 1e-6).all()


def test_the_shots_of_many_wires_are_found_in_groups():
    circuit = hq.Circuit(30)
    for wire, angle in enumerate(circuit.weights(30)):
        circuit.rx(angle, wire)
    measure = ["Z0", hq.PauliSum({f"Z{wire}": 1.0 for wire in range(1, 30)})]
    found = hq.gradient_resolution(
        hq.QuantumLayer(circuit, measure, hq.AtEnd(hq.Depolarizing(0.5))), n_samples=2000
    )
    assert found.shots == pytest.approx(
        30 * shots_for_one_rotation(0.5), rel=0.1
    )  # every wire adds its noise


def test_expressibility_has_its_known_values():
    still, equator = hq.Circuit(1), hq.Circuit(1)
    still.rz(still.weights(), 0)
    equator.h(0).rz(equator.weights(), 0)
    assert hq.expressibility(hq.QuantumLayer(still)).divergence == pytest.approx(math.log(75))
    shares = (2 / math.pi * torch.linspace(0, 1, 76).sqrt().arcsin()).diff()  # F = cos²(Δ/2)
    found = hq.expressibility(hq.QuantumLayer(equator), n_samples=20_000)
    assert found.divergence == pytest.approx((shares * (75 * shares).log()).sum().item(), abs=0.015)
    assert found.frame_ratio == pytest.approx(3 * 3 / 8, rel=0.02)
    deep = hq.QuantumLayer(hq.templates.strongly_entangling(3, 8), noise=hq.AtEnd(hq.Depolarizing(0.5)))
    found, entangling = hq.expressibility(deep), hq.entangling_capability(deep)
    assert found.divergence < 2 * found.floor
    assert entangling.mean == pytest.approx(2 / 3, abs=4 * entangling.standard_error)


def test_entangling_capability_of_a_tunable_pair():
    circuit = hq.Circuit(3)
    circuit.ry(circuit.weights(), 0).cx(0, 2)  # Q = (2/3) sin² θ
    found = hq.entangling_capability(hq.QuantumLayer(circuit), n_samples=5000)
    assert found.mean == pytest.approx(1 / 3, abs=0.015)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("crossing", [1.5, 7.3, 40.2])
def test_the_search_brackets_the_crossing(crossing, whole):
    def measure(value):
        return SimpleNamespace(shots=100 * (value / crossing) ** 3)

    limit = find_limit(measure, {1: measure(1)}, 100, 64, math.inf, whole)
    assert limit.kept <= crossing < limit.lost <= max(1.1 * limit.kept, whole * (limit.kept + 1))
    assert len(limit.points) < 12


def test_the_limits_of_noise_and_depth_have_their_closed_forms():
    found = hq.diagnose(one_rotation(0.2), shots=20, n_samples=4000, seconds=600)
    noise, depth = found.noise_limit.limit, found.depth_limit.limit
    assert shots_for_one_rotation(0.2 * noise.kept) < 21.5 and shots_for_one_rotation(0.2 * noise.lost) > 18.5
    assert noise.lost <= 1.1 * noise.kept
    assert (depth.kept, depth.lost) == (6, 7)  # 0.8^(-2L) - 1/2 is 14 and 22
    assert "7 layers" in " ".join(str(found).split())


def test_the_report_of_a_symmetric_ansatz_changes_nothing():
    layer = hq.QuantumLayer(
        hq.templates.ising_ansatz(4, 4),
        hq.templates.ising_hamiltonian(4),
        hq.Interleaved(hq.JointDepolarizing(0.2)),
        50,
    )
    before, state = copy.deepcopy(layer.state_dict()), torch.get_rng_state()
    found = hq.diagnose(layer, n_samples=8, seconds=600)
    numbers = found.numbers()
    assert (
        not found.missing and found.regime.name == "overparametrized" and found.noise_limit.limit.budget == 50
    )
    assert (numbers["capacity"], numbers["lie_dimension"], numbers["idle_weights"]) == (4, 11, 0)
    assert all(any(map(str.isdigit, text)) for _, text in found._statements())
    torch.testing.assert_close(layer.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), state) and layer.weight.grad is None


def test_idle_weights_are_told_apart_and_targets_stay_with_their_inputs():
    circuit = hq.Circuit(2)
    x, w = circuit.inputs(1), circuit.weights(5)
    circuit.rz(w[0], 0).ry(x[0], 0).rx(w[1], 0).rz(w[2], 0).ry(w[3], 1)
    inputs = torch.rand(40, 1) + 1

    def loss(outputs, targets):
        return outputs * targets

    layer = hq.QuantumLayer(circuit, "Z0")  # cos x cos w1, so that each sample's loss is cos w1
    found = hq.diagnose(layer, (inputs, 1 / inputs.cos()), loss=loss, n_samples=50, shots=1, seconds=600)
    assert found.idle == ([0, 2, 3, 4], [0, 4])
    assert found.own_gradient[1].item() == pytest.approx(-layer.weight[1].sin().item(), rel=1e-3)


def test_a_loss_that_holds_its_targets_sees_all_rows_in_order():
    inputs = torch.rand(20, 1)
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(1, 1, "rx", encoding="angle"))
    found = hq.diagnose(layer, inputs, loss=lambda z: z / inputs.cos(), n_samples=4, shots=1, seconds=600)
    assert found.own_gradient.item() == pytest.approx(-layer.weight.sin().item(), rel=1e-4)


def test_what_is_out_of_reach_is_said():
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(2, 1), hq.State(), hq.AtEnd(hq.BitFlip(0.1)))
    found = hq.diagnose(layer, n_samples=4, seconds=600)
    assert set(found.missing) == {"noise_limit", "depth_limit"} and "shots do not give" in " ".join(
        str(found).split()
    )
    assert "limit of 1e-09 seconds" in hq.diagnose(layer, seconds=1e-9).missing["regime"]
    with pytest.raises(ValueError, match="needs an argument"):
        hq.diagnose(hq.QuantumLayer(hq.templates.hardware_efficient(2, 1, encoding="angle")))


def test_the_memory_of_a_step_holds_its_states():
    layer = hq.QuantumLayer(
        hq.templates.strongly_entangling(7, 3), hq.State(), hq.AfterLayer(hq.BitFlip(0.1))
    )
    assert 3 * 4 * 4**7 < step_bytes(layer, None) < 200 * 4 * 4**7


def test_the_algebra_of_one_layer_is_not_given_as_a_bound_for_more():
    found = hq.diagnose(hq.QuantumLayer(hq.templates.hardware_efficient(3, 1)), n_samples=2, seconds=600)
    deeper = hq.overparametrization_onset(found.layer).saturated_rank
    assert (found.lie_dimension, deeper) == (9, 14)
    assert "a deeper one may have a larger algebra" in dict(found._statements())["Lie algebra"]


def test_no_other_device_is_seeded(monkeypatch):
    seeded, layer = [], one_rotation(0.1)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    hq.diagnose(layer, n_samples=2, seconds=600)
    hq.rank_observables(layer, steps=1, n_starts=1, n_samples=2)
    assert not seeded


def test_the_numbers_leave_out_shots_that_cannot_be_measured():
    layer = hq.QuantumLayer(hq.templates.hardware_efficient(1, 1), hq.State())
    numbers = hq.diagnose(layer, n_samples=4).numbers()
    assert "gradient_variance" in numbers and "shots_needed" not in numbers


def test_the_report_names_the_strength_as_trained():
    circuit = one_rotation(0).circuit
    layer = hq.QuantumLayer(circuit, "Z0", hq.AfterLayer(hq.Depolarizing(0.01, trainable=True)))
    layer.strengths[0].data.fill_(0.25)
    report = str(hq.diagnose(layer, shots=20, n_samples=50, seconds=600))
    assert "Noise: Depolarizing(0.25)" in report and "×Depolarizing(0.25)" in report


def test_a_strength_of_zero_is_tried_like_no_noise():
    zero, none = (
        hq.diagnose(layer, shots=20, n_samples=50, seconds=600).noise_limit
        for layer in (one_rotation(0.0), one_rotation(0.0).noiseless())
    )
    assert zero.trial == "AfterLayer" and zero.limit.lost == pytest.approx(none.limit.lost)


def test_weights_that_drive_no_gate_stay_out_of_the_median():
    circuit = hq.Circuit(1)
    circuit.amplitude_encode(circuit.weights(2))
    found = hq.diagnose(hq.QuantumLayer(circuit), n_samples=4, seconds=600)
    assert "nothing to shift" in dict(found._statements())["Shots"] and "shots_needed" not in found.numbers()
    found = hq.gradient_resolution(hq.QuantumLayer(circuit.ry(circuit.weights(), 0)))
    assert found.per_weight[:2].isnan().all() and found.shots == found.per_weight[2] > 0


def test_the_figure_marks_idle_weights_but_not_those_that_only_lack_a_shift_rule():
    circuit = hq.Circuit(2)
    circuit.amplitude_encode(circuit.weights(2), [0]).ry(circuit.weights(), 0).ry(circuit.weights(), 1)
    found = hq.diagnose(hq.QuantumLayer(circuit, "Z0"), n_samples=8, seconds=1)
    assert found.resolution.per_weight.isnan().tolist() == [True, True, False, True]
    (axes,) = diagnosis_figures(found)["gradient_variance"].axes
    index, variances = axes.collections[0].get_offsets().T.tolist()
    assert index == [0, 1, 2] and variances == found.resolution.variance.per_weight[:3].tolist()
    assert axes.lines[0].get_xdata().tolist() == [3]
