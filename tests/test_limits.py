"""What is past a limit, or cannot fit in memory, is refused at once with its size and what to change."""

import re
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import hybridqnn as hq
from hybridqnn import free_memory
from hybridqnn.circuits import gates, limits, trainable_observable
from hybridqnn.circuits.templates import hardware_efficient, ising_ansatz
from hybridqnn.diagnostics.onset import repeated
from hybridqnn.layers import readings, sampling, shots
from hybridqnn.noise import scaled

C, L = hq.Circuit, hq.QuantumLayer
NOISE = hq.AfterLayer(hq.Depolarizing(0.01))
X, SOFTMAX, MIB = torch.ones(4, 3), torch.nn.Softmax(-1), 2**20


@pytest.fixture
def little_memory():
    """A real cap of 512 MiB more, so that a missing check fails the test and not the machine."""
    if not psutil.LINUX:
        pytest.skip("only Linux enforces a cap on the address space")
    for dtype in (torch.float32, torch.float64):  # compiling and starting threads need room
        small().to(dtype)(torch.ones(2**15, 3))
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 512 * MIB, before[1]))
    yield
    process.rlimit(psutil.RLIMIT_AS, before)


def ring(n, depth=2, **options):
    return L(hardware_efficient(n, depth, entangler="cx", topology="ring"), **options)


def small(**options):
    return L(hardware_efficient(3, 2, encoding="reupload"), noise=NOISE, **options)


def with_weights(count):
    circuit = C(1)
    return L(circuit.rx(circuit.weights(count)[0], 0))


def vast(*shape):
    """It takes no memory until it is copied."""
    return torch.tensor(0.25).expand(shape)


def mixed(*leading):
    return (torch.eye(4) / 4).expand(*leading, 4, 4)


def never(layer):
    pytest.fail("the training came before the refusal")


def natural_step(layer):
    optimizer = hq.NaturalGradient(layer)
    layer().sum().backward()
    optimizer.step()


def named(cases):
    """Each case under the text of its line."""
    lines = Path(__file__).read_text(encoding="utf-8").splitlines()
    calls = (case[0] if isinstance(case, tuple) else case for case in cases)
    return [lines[call.__code__.co_firstlineno - 1].split("lambda: ")[1][:70] for call in calls]


PAST_A_LIMIT = [
    (lambda: C(10**9), "4,096 qubits, got 1,000,000,000"),
    (lambda: ising_ansatz(10**9, 1), "4,096 qubits"),
    (lambda: hq.Probabilities(range(10**10)), "4,096 qubits"),
    (lambda: hq.lie_algebra_dimension(["Z999999999"], sector="0"), "4,096 qubits"),
    (lambda: C(2).weights(10**6, 10**6), "1,000,000 weights"),
    (lambda: C(2).inputs(10**12), "1,048,576 inputs"),
    (lambda: C(40).amplitude_encode(np.broadcast_to(1.0, 10**10)), "1,048,576 inputs"),
    (lambda: hardware_efficient(4096, 1, encoding="amplitude"), r"inputs .* got 2\^4096 or more"),
    (lambda: hardware_efficient(4, 10**9), "1,000,000 gates"),
    (lambda: hardware_efficient(1000, 400), "1,000,000 gates.* got 1,200,000"),
    (lambda: hardware_efficient(2, 1000, encoding="reupload", n_inputs=1000), "1,000,000 gates"),
    (lambda: hq.identity_blocks(hardware_efficient(2, 1), 10**9), "1,000,000 gates"),
    (lambda: repeated(hardware_efficient(2, 1), 10**9), "1,000,000 gates"),
    (lambda: ring(1000, noise=hq.Interleaved(hq.BitFlip(0.1))), "1,000,000 gates"),
    (lambda: ring(200, noise=hq.Scaled(hq.AfterGate(hq.Kraus([np.eye(2)])), 1000)), "1,000,000 gates"),
    (lambda: hq.PauliSum("Z0") ** 10**12, "products of Pauli terms"),
    (lambda: hq.PauliSum({f"Z{i}": 1 for i in range(1001)}) ** 2, "products of Pauli terms"),
    (lambda: small()(vast(10**10, 3)), "100,000,000 rows in one call, got 10,000,000,000"),
    (lambda: small()(np.broadcast_to(1.0, (10**10, 3))), "rows in one call"),
    (lambda: small()(vast(10**5, 1, 3), weight=vast(10**5, 12)), "rows in one call"),
    (lambda: L(C(2).state_input())(mixed(10**9)), "rows in one call"),
    (lambda: hq.gradient_variance(small(), X, n_samples=10**10), "rows in one call"),
    (lambda: hq.gradient_resolution(small(), X, n_samples=10**10), "rows in one call"),
    (lambda: hq.effective_dimension(small(), X, n_data=100, n_samples=10**10), "rows in one call"),
    (lambda: hq.expressibility(small(), X, n_samples=10**10), "rows in one call"),
    (lambda: hq.overparametrization_onset(small(), X, n_samples=10**10), "rows in one call"),
    (
        lambda: hq.rank_observables(small(), x=X, n_samples=10**10, target=never, candidates="Z0"),
        "rows in one call",
    ),
    (lambda: hq.diagnose(small(), vast(10**9, 3)), "rows in one call"),
    (lambda: hq.qfim(with_weights(10_001)), "10,000 rows of a Fisher matrix, got 10,001"),
    (lambda: hq.capacity_d2(with_weights(10_001)), "rows of a Fisher matrix"),
    (lambda: hq.NaturalGradient(with_weights(10_001)), "rows of a Fisher matrix"),
    (lambda: hq.noise_sweep(small(), print, range(10**10)), "1,000 values in a scan"),
    (lambda: hq.ZeroNoiseExtrapolation(small(), range(1, 10**5)), "values in a scan"),
    (lambda: hq.gradient_variance_scaling(ring, range(2, 10**10)), "values in a scan"),
    (lambda: hq.effective_dimension(small(), X, n_data=vast(10**9)), "values in a scan"),
]


@pytest.mark.parametrize(("call", "message"), PAST_A_LIMIT, ids=named(PAST_A_LIMIT))
def test_past_a_limit(call, message, little_memory):
    with pytest.raises(ValueError, match=f"^the limit is .*{message}.*; \\w"):
        call()


TOO_LARGE = [
    lambda: small()(vast(10**8, 3)),
    lambda: small()(vast(10**4, 1, 3), weight=vast(10**3, 12)),
    lambda: small(measure=hq.Probabilities(log=True))(vast(4 * 10**6, 3)),
    lambda: L(C(2).state_input())(mixed(5 * 10**7)),
    lambda: L(C(8).h(0)).density_matrix(weight=vast(10**4, 0)),
    lambda: ring(30, 8)(),
    lambda: ring(20, measure=hq.Probabilities(), noise=NOISE)(weight=vast(10**3, 80)),
    lambda: ring(16, 16, noise=NOISE)(),
    lambda: ring(13, noise=NOISE).density_matrix(),
    lambda: L(C(40), [hq.Probabilities(), "Z0"]),
    lambda: L(C(100), hq.State())(),
    lambda: L(C(40).amplitude_encode([1, 2]))(),
    lambda: ring(24, shots=10)(),
    lambda: ring(4, 25, shots=hq.ParameterShift(10))(weight=vast(20_000, 200).requires_grad_()),
    lambda: ring(250, noise=hq.Interleaved(hq.BitFlip(0.1))),
    lambda: C(20, np.broadcast_to(0.0, (2**20, 2**20))),
    lambda: L(C(12).evolve(1, hq.templates.ising_hamiltonian(12)))(),
    lambda: hq.PauliSum("Z0").matrix(range(20)),
    lambda: hq.pure_state(vast(2**20)),
    lambda: hq.purity("0" * 40),
    lambda: hq.entropy(mixed(10**7)),
    lambda: hq.fidelity(mixed(10**4, 1), mixed(10**4)),
    lambda: hq.trace_distance(mixed(10**4, 1), mixed(10**4)),
    lambda: hq.rank(vast(10**10, 4)),
    lambda: hq.qfim(ring(12, noise=NOISE)),
    lambda: hq.qfim(small(), vast(10**6, 3)),
    lambda: hq.regime(ring(20, noise=NOISE)),
    lambda: hq.classical_fisher(ring(30)),
    lambda: hq.classical_fisher(small(), vast(10**6, 3)),
    lambda: hq.classical_fisher(with_weights(10_000), probabilities=SOFTMAX),
    lambda: hq.sample_gradient_variance(small(), vast(3 * 10**6, 3)),
    lambda: hq.gradient_variance(small(), vast(10**5, 3)),
    lambda: hq.expressibility(ring(50, 1)),
    lambda: hq.expressibility(small(), X, bins=10**12),
    lambda: hq.cost_landscape(small(), X, n_points=10**12),
    lambda: natural_step(with_weights(5000)),
]


@pytest.mark.parametrize("call", TOO_LARGE, ids=named(TOO_LARGE))
def test_too_large_for_the_memory(call, little_memory):
    with pytest.raises(MemoryError, match=r"needs [\d.^]+ (.iB|bytes) of memory, but \d+ MiB is free; \w"):
        call()


def test_what_fits_under_the_cap_runs(little_memory):
    assert ring(11, noise=NOISE).density_matrix().diagonal().sum().item() == pytest.approx(1, abs=1e-5)


def test_a_limit_itself_is_allowed_and_a_refused_gate_is_not_added(monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS", limits.OPERATIONS._replace(most=6))
    circuit = hardware_efficient(2, 1)
    for add in (circuit.end_layer, lambda: circuit.h(0), lambda: circuit.append(C(2).h(0))):
        with pytest.raises(ValueError, match="the limit is 6 gates, channels and layer ends, got 7"):
            add()
    assert len(circuit.instructions) == 6


def test_the_manual_states_the_limits_of_the_code():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text(encoding="utf-8")
    stated = [int(figure.replace(",", "")) for figure in re.findall(r"^\|[^|]+\| ([\d,]+) \|", page, re.M)]
    sizes = [each.most for each in vars(limits).values() if isinstance(each, limits.SizeLimit)]
    of_shots = [shots.MAX_SHOTS, sampling.MAX_JOINT_WIRES, readings.MAX_KET_WIRES]
    assert stated == [
        *sizes,
        *of_shots,
        gates.MAX_DENSE_WIRES,
        trainable_observable.MAX_WIRES,
        scaled.MOST_REPEATS,
    ]


def version_2(cap, used, cache=0):
    stat = f"anon 1\nfile {9 * MIB}\nactive_file {cache * MIB // 2}\ninactive_file {cache * MIB // 2}"
    return {
        "memory.max": cap if cap == "max" else cap * MIB,
        "memory.current": used * MIB,
        "memory.stat": stat,
    }


def version_1(cap, used, cache=0):
    stat = f"inactive_file 1\ntotal_active_file 0\ntotal_inactive_file {cache * MIB}"
    return {"memory.limit_in_bytes": cap * MIB, "memory.usage_in_bytes": used * MIB, "memory.stat": stat}


GROUPS = {
    "container": ("0::/", {"": version_2(100, 70)}, 30),
    "file cache gives way": ("0::/", {"": version_2(100, 99, cache=40)}, 41),
    "cap on an outer group": (
        "0::/job/step",
        {"job": version_2(100, 80), "job/step": version_2("max", 5)},
        20,
    ),
    "tighter inner group": ("0::/job/step", {"job": version_2(100, 50), "job/step": version_2(15, 5)}, 10),
    "colon in a name": ("0::/a:b", {"a:b": version_2(100, 1)}, 99),
    "over the cap": ("0::/", {"": version_2(100, 101)}, 0),
    "version 1": (
        "5:cpu,cpuacct:/other\n4:memory:/slurm/job\n0::/",
        {"memory": version_1(2**43 - 1, 900), "memory/slurm/job": version_1(100, 90, cache=15)},
        25,
    ),
    "version 1, outer groups hidden": ("4:memory:/docker/abc", {"memory": version_1(100, 60)}, 40),
}


@pytest.mark.parametrize(("membership", "folders", "free"), GROUPS.values(), ids=GROUPS)
def test_the_cap_of_a_control_group(membership, folders, free, tmp_path, monkeypatch):
    for folder, files in folders.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / folder / name).write_text(f"{content}\n")
    (tmp_path / "own").write_text(f"{membership}\n")
    monkeypatch.setattr(free_memory, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(free_memory, "_GROUPS", tmp_path)
    assert free_memory.available() == free * MIB
    with pytest.raises(MemoryError, match=f"needs .* but {free} (MiB|bytes) is free"):
        ring(12, noise=NOISE).density_matrix()
