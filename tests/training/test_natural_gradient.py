import copy
import gc
import io
import math
import pickle
from functools import partial

import pytest
import torch
from lightning.pytorch import LightningModule, seed_everything
from lightning.pytorch.plugins import MixedPrecision
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import hybridqnn as hq
from hybridqnn.training import (
    Classifier,
    GradientVarianceMonitor,
    HybridClassifier,
    NaturalGradientCallback,
    NoiseSchedule,
    QFIMMonitor,
    SklearnData,
    Trainer,
)

I2, X, Y = (
    torch.tensor(m, dtype=torch.complex128) for m in ([[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]])
)
CZ = torch.diag(torch.tensor([1, 1, 1, -1], dtype=torch.complex128))
assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)
assert_close = partial(torch.testing.assert_close, rtol=0, atol=1e-10)


def make_layer(gamma=0.1):
    torch.manual_seed(0)
    circuit = hq.templates.hardware_efficient(2, 2, encoding="reupload")
    return hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.AmplitudeDamping(gamma))).double()


def inputs(*shape, seed=1):
    return 3 * torch.rand(*shape, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def dense_state(x, w, gamma=0.1):
    """What `make_layer` prepares, from Kronecker products."""
    damp = torch.tensor([[[1, 0], [0, math.sqrt(1 - gamma)]], [[0, math.sqrt(gamma)], [0, 0]]], dtype=X.dtype)
    kraus = [torch.kron(a, b) for a in damp for b in damp]

    def turn(pauli, angle):
        return torch.cos(angle / 2) * I2 - 1j * torch.sin(angle / 2) * pauli

    rho = torch.diag(torch.tensor([1, 0, 0, 0], dtype=X.dtype))
    for angles in w.reshape(2, 2, 2):
        u = CZ @ torch.kron(*(turn(Y, b) @ turn(X, a) @ turn(Y, x[q]) for q, (a, b) in enumerate(angles)))
        rho = sum(k @ u @ rho @ u.mH @ k.mH for k in kraus)
    return rho


def dense_qfim(x, w):
    """Tr(∂_i ρ L_j), with L_j from the linear system ρL + Lρ = 2 ∂_j ρ."""
    rho, identity = dense_state(x, w), torch.eye(4)
    jacobian = torch.func.jacfwd(lambda at: torch.view_as_real(dense_state(x, at)))(w)
    tangents = torch.view_as_complex(jacobian.contiguous().movedim(-1, 0).contiguous()).flatten(1)
    lyapunov = torch.kron(rho, identity) + torch.kron(identity, rho.T.contiguous())
    return (tangents.conj() @ torch.linalg.solve(lyapunov, 2 * tangents.T)).real


@pytest.fixture(scope="module")
def metric():
    return torch.stack([dense_qfim(x, make_layer().weight.detach()) for x in inputs(3)]).mean(0)


def direction(layer, backward, **settings):
    """The step of size one after `backward()`, with its sign turned."""
    natural, before = hq.NaturalGradient(layer, lr=1.0, **settings), layer.weight.detach().clone()
    backward()
    natural.step()
    return before - layer.weight.detach()


def used_metric(natural, layer):
    state = natural.state[layer.weight]
    return state["eigenvectors"] * state["eigenvalues"] @ state["eigenvectors"].T


@pytest.mark.parametrize("p", [0.0, 0.3, 0.99])
def test_one_rotation_has_a_closed_form(p):
    """<Z> = (1 - p) cos θ and F = (1 - p)², where the pure state's formula would give another step."""
    circuit = hq.Circuit(1)
    circuit.rx(circuit.weights(1)[0], 0)
    layer = hq.QuantumLayer(circuit, noise=hq.AtEnd(hq.Depolarizing(p)), init=[0.5]).double()
    step = direction(layer, lambda: layer().sum().backward(), damping=0.0, epsilon=1e-9)
    assert step.item() == pytest.approx(-math.sin(0.5) / (1 - p), rel=1e-10)


@pytest.mark.parametrize(
    "form, mask",
    [
        ("full", torch.ones(8, 8)),
        ("block", torch.block_diag(torch.ones(4, 4), torch.ones(4, 4))),
        ("diagonal", torch.eye(8)),
    ],
)
def test_the_step_solves_the_damped_system_of_a_dense_simulation(form, mask, metric):
    layer = make_layer()
    step = direction(layer, lambda: layer(inputs(3)).square().mean().backward(), damping=0.02, form=form)
    assert_close((metric * mask + 0.02 * torch.eye(8).double()) @ step, layer.weight.grad)


def test_the_cut_off_gives_the_truncated_pseudo_inverse(metric):
    layer, epsilon = make_layer(), torch.linalg.eigvalsh(metric)[2:4].mean().item()
    step = direction(layer, lambda: layer(inputs(3)).sum().backward(), damping=0.0, epsilon=epsilon)
    assert_close(step, torch.linalg.pinv(metric, atol=epsilon, hermitian=True) @ layer.weight.grad)


@pytest.mark.parametrize("settings", [{"damping": 0.01}, {"damping": 0.0, "epsilon": 0.01}])
def test_eigenvalues_that_noise_turns_on_do_not_blow_the_step_up(settings):
    def step(gamma, **settings):
        circuit = hq.templates.hardware_efficient(2, 4)  # 16 weights, for a pure state's 6 directions
        torch.manual_seed(0)
        layer = hq.QuantumLayer(circuit, "Z0 X1", hq.AfterLayer(hq.AmplitudeDamping(gamma))).double()
        return direction(layer, lambda: layer().sum().backward(), **settings)

    noiseless = step(0.0, **settings)
    assert (step(1e-6, **settings) - noiseless).norm() < 1e-3 * noiseless.norm()
    assert (step(1e-6, damping=1e-12) - noiseless).norm() > 0.1 * noiseless.norm()


def test_the_metric_holds_just_the_calls_that_made_the_gradient(metric):
    layer, x, other = make_layer(), inputs(3), inputs(5, seed=2)
    natural = hq.NaturalGradient(layer)
    layer(other).sum().backward()
    layer.zero_grad(set_to_none=False)
    layer(other).sum().backward()
    first, unused = layer(buffer := x[:1].clone()), layer(other)
    layer.zero_grad()
    torch.autograd.grad(unused.sum(), layer.weight)
    first.sum().backward()
    buffer.zero_()
    hq.gradient_variance(layer, other, n_samples=2)
    hq.sample_gradient_variance(layer, other)
    copy.deepcopy(layer)(other).sum().backward()
    hq.purity(layer.density_matrix(x[None, 1:].numpy())).sum().backward()
    with torch.inference_mode():
        layer(other)
    layer(other)
    natural.step()
    assert_close(used_metric(natural, layer), metric)


def test_a_layer_that_shares_the_weights_counts_with_its_own_noise(metric):
    layer = make_layer(gamma=0.5)
    twin = layer.with_noise(hq.AfterLayer(hq.AmplitudeDamping(0.1)))
    natural = hq.NaturalGradient([layer, twin])
    twin(inputs(3)).sum().backward()
    natural.step()
    assert len(natural.param_groups[0]["params"]) == 1
    assert_close(used_metric(natural, layer), metric)


def test_circuits_with_tied_weights_have_one_metric():
    slow, fast = hq.Circuit(1), hq.Circuit(1)
    first = hq.QuantumLayer(slow.rx(slow.weights(), 0), init=0.5).double()
    second = hq.QuantumLayer(fast.rx(3 * fast.weights(), 0)).double()
    second.weight = first.weight
    optimizer = hq.NaturalGradient([first, first.noiseless(), second], lr=1.0, damping=1.0)
    (first() + second()).sum().backward()
    optimizer.step()
    assert_close(first.weight, 0.5 - first.weight.grad / ((1 + 9) / 2 + 1))


def test_chained_layers_each_get_their_own_metric():
    first = hq.QuantumLayer(hq.templates.hardware_efficient(2, 1, encoding="angle"), hq.State([0]))
    second = hq.QuantumLayer(hq.Circuit(1).state_input().append(hq.templates.strongly_entangling(1, 1)))
    chain, x = nn.Sequential(first, second).double(), inputs(4)
    expected = [hq.qfim(first, x).mean(0), hq.qfim(second, first(x)).mean(0)]
    natural = hq.NaturalGradient(chain)
    natural.step(lambda: chain(x).sum().backward())
    assert_close([used_metric(natural, layer) for layer in chain], expected)


def test_a_torchquantum_module_steps_like_the_same_circuit():
    tq = pytest.importorskip("torchquantum")

    class Model(tq.QuantumModule):
        def __init__(self):
            super().__init__()
            self.first = tq.RX(has_params=True, trainable=True, init_params=0.3)
            self.second = tq.U3(has_params=True, trainable=True, init_params=[0.5, 0.7, 0.9])

        def forward(self, device, x):
            device.ry(0, x[:, 0])
            self.first(device, wires=0)
            self.second(device, wires=0)

    circuit, noise = hq.Circuit(1), hq.AfterGate(hq.AmplitudeDamping(0.1))
    x, w = circuit.inputs(2), circuit.weights(4)
    circuit.ry(x[0], 0).rx(w[0], 0).u(*w[1:], 0)
    theirs = hq.from_torchquantum(Model(), noise=noise, n_wires=1).double()
    ours = hq.QuantumLayer(circuit, noise=noise).double()
    ours.weight.data.copy_(theirs.weight)
    steps = [direction(each, lambda each=each: each(inputs(3)).sum().backward()) for each in (theirs, ours)]
    assert steps[0].norm() > 1
    assert_close(*steps)


def test_the_metric_follows_a_noise_schedule():
    callbacks = [natural := NaturalGradientCallback(lr=0.0), NoiseSchedule(scales=[4.0])]
    module = Automatic(lambda parameters: torch.optim.SGD(parameters, lr=0.0))
    fit(module, callbacks, max_steps=1)
    encoder, layer, _ = module.network
    expected = hq.qfim(layer.with_noise_scale(4.0), encoder(BATCHES[0][0])).mean(0)
    assert_close(natural.state_dict()["network.1"]["eigenvalues"], torch.linalg.eigvalsh(expected))


def test_the_metric_is_kept_between_refreshes_and_drawn_from_a_few_inputs():
    layer, x = make_layer(), inputs(6)
    natural = hq.NaturalGradient(layer, lr=0.0, refresh_every=3, max_inputs=1)
    singles, random_state, used = hq.qfim(layer, x), torch.get_rng_state(), []
    for _ in range(12):
        natural.zero_grad()
        natural.step(lambda: (layer(x[:2]).sum() + layer(x[2:]).sum()).backward())
        distances = (singles - used_metric(natural, layer)).flatten(1).norm(dim=1)
        assert distances.min() < 1e-12
        used.append(distances.argmin().item())
    assert used == [row for row in used[::3] for _ in range(3)] and len(set(used)) > 1
    assert_equal(torch.get_rng_state(), random_state)


def make_network():
    seed_everything(0, verbose=False)
    circuit = hq.templates.hardware_efficient(2, 2, encoding="reupload")
    layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.Depolarizing(0.05, trainable=True)))
    return nn.Sequential(nn.Linear(2, 2), layer, nn.Linear(2, 2))


def test_a_float32_training_resumes_bit_for_bit_between_refreshes():
    def train(network, natural, steps):
        for step in steps:
            natural.zero_grad()
            natural.step(lambda step=step: network(inputs(6, seed=step).float()).square().mean().backward())

    network, resumed = make_network(), make_network()
    natural = hq.NaturalGradient(network, refresh_every=3, max_inputs=2, lr=0.5)
    train(network, natural, range(2))
    torch.save([network.state_dict(), natural.state_dict()], file := io.BytesIO())
    train(network, natural, range(2, 7))
    metric = used_metric(natural, network[1])
    natural = hq.NaturalGradient(resumed)
    for part, state in zip([resumed, natural], torch.load(io.BytesIO(file.getvalue())), strict=True):
        part.load_state_dict(state)
    assert natural.state[resumed[1].weight]["eigenvectors"].dtype is torch.float64
    train(resumed, natural, range(2, 7))
    assert_equal([resumed.state_dict(), used_metric(natural, resumed[1])], [network.state_dict(), metric])


def test_the_layer_still_pickles_and_is_let_go_with_the_optimizer():
    layer = make_layer()
    natural = hq.NaturalGradient(layer)
    assert_equal(pickle.loads(pickle.dumps(layer))(inputs(2)), layer(inputs(2)))
    del natural
    gc.collect()
    assert not layer._result_hooks and not layer.weight._post_accumulate_grad_hooks


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"lr": -1}, "lr must be finite and at least 0, got -1"),
        ({"damping": math.nan}, "damping must be finite"),
        ({"damping": 0}, "damping or epsilon must be above 0"),
        ({"form": "kfac"}, "'full', 'block', 'diagonal', got 'kfac'"),
        ({"refresh_every": 0}, "refresh_every must be a whole number"),
        ({"max_inputs": 0}, "max_inputs must be a whole number"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        hq.NaturalGradient(make_layer(), **settings)


def test_misuse_is_refused():
    layer = make_layer()
    with pytest.raises(TypeError, match="not their parameters"):
        hq.NaturalGradient(layer.parameters())
    with pytest.raises(ValueError, match="found none"):
        hq.NaturalGradient(make_layer().requires_grad_(False))
    with pytest.raises(ValueError, match="saw no call"):
        direction(layer, lambda: layer(inputs(2), weight=2 * layer.weight).sum().backward())
    assert_equal(layer.weight, make_layer().weight)


BATCHES = [(inputs(4, seed=seed), torch.arange(4) % 2) for seed in range(4)]


def scheduled_adam(parameters):
    adam = torch.optim.AdamW(parameters, lr=0.05, weight_decay=0.1)
    return [adam], [torch.optim.lr_scheduler.ExponentialLR(adam, 0.5)]


class Automatic(LightningModule):
    def __init__(self, optimizers=scheduled_adam):
        super().__init__()
        self.network, self.make_optimizers = make_network().double(), optimizers

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return self.make_optimizers(self.parameters())


class Manual(Automatic):
    automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(super().training_step(batch) / 2)
        if index % 2:
            self.clip_gradients(self.optimizers(), 0.01, "norm")
            self.optimizers().step()
            self.optimizers().zero_grad()

    def on_train_epoch_end(self):
        self.lr_schedulers().step()


def fit(module, callbacks, **options):
    loader = DataLoader(TensorDataset(*map(torch.cat, zip(*BATCHES, strict=True))), batch_size=4)
    options = {"max_epochs": 2, "logger": False, "enable_checkpointing": False} | options
    Trainer(callbacks=callbacks, enable_progress_bar=False, **options).fit(module, loader)
    return module.network.state_dict()


@pytest.fixture(scope="module")
def by_hand():
    """Two epochs in which two batches make a step, with clipping and a schedule."""
    network = make_network().double()
    natural = hq.NaturalGradient(network, lr=0.3)
    assert len(natural.other_parameters) == 5  # two matrices, two biases and the noise strength
    (adam,), schedulers = scheduled_adam(natural.other_parameters)
    schedulers.append(torch.optim.lr_scheduler.ExponentialLR(natural, 0.5))
    for _ in range(2):
        for pair in (BATCHES[:2], BATCHES[2:]):
            x, y = map(torch.cat, zip(*pair, strict=True))
            network.zero_grad()
            nn.functional.cross_entropy(network(x), y).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 0.01)
            natural.step()
            adam.step()
        for scheduler in schedulers:
            scheduler.step()
    return network.state_dict()


def test_the_callback_equals_a_plain_loop(by_hand):
    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.01}
    assert_close(fit(Automatic(), [NaturalGradientCallback(lr=0.3)], **options), by_hand)
    assert_close(fit(Manual(), [NaturalGradientCallback(lr=0.3)]), by_hand)


def test_the_callback_follows_a_gradient_scaler(by_hand):
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.01, "plugins": [plugin]}
    assert_close(fit(Automatic(), [NaturalGradientCallback(lr=0.3)], **options), by_hand)


def test_the_callback_refuses_what_it_cannot_take_over():
    for module, callback, message in [
        (Automatic(torch.optim.LBFGS), NaturalGradientCallback(), "got LBFGS"),
        (
            Automatic(lambda all: torch.optim.SGD(list(all)[:2])),
            NaturalGradientCallback(),
            "1.weight must be in 1",
        ),
        (Automatic(), NaturalGradientCallback("qnn"), "one of 'network.1', got 'qnn'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(module, [callback])


def test_only_the_named_layers_are_taken_over():
    def trained(callbacks):
        module = Automatic(lambda parameters: torch.optim.SGD(parameters, lr=0.1))
        module.network.append(make_layer())
        return fit(module, callbacks, max_steps=1)

    plain, mixed = trained([]), trained([NaturalGradientCallback("network.3")])
    assert [name for name in plain if not torch.equal(plain[name], mixed[name])] == ["3.weight"]


def test_monitors_and_validation_change_nothing():
    def trained(monitors, **options):
        seed_everything(0, verbose=False)
        model = Classifier(HybridClassifier(4, 3, n_qubits=2, noise=0.05).network)
        loader = DataLoader(TensorDataset(*SklearnData("iris").tensors("train")), batch_size=32)
        callbacks = [*monitors, NaturalGradientCallback(max_inputs=4)]
        Trainer(max_epochs=2, callbacks=callbacks, logger=False, enable_progress_bar=False, **options).fit(
            model, loader, loader
        )
        return model.state_dict()

    options = {"accumulate_grad_batches": 2, "enable_checkpointing": False}
    watched = trained([QFIMMonitor(), GradientVarianceMonitor()], val_check_interval=1, **options)
    assert_equal(watched, trained([], limit_val_batches=0, **options))


def test_the_config_finds_a_low_energy(command):
    line = command("fit --config {}/natural_gradient.yaml")
    # The lowest of twenty L-BFGS runs on this noisy circuit is -4.961.
    assert float(line.split()[1].rstrip(",")) < -4.95


def test_the_command_line_resumes_bit_for_bit(command):
    start = (
        "fit -c {}/digits.yaml --data.name=iris --model.n_qubits=2 --model.n_inputs=4 --trainer.callbacks=null "
        "--trainer.callbacks+=NaturalGradientCallback --trainer.callbacks.refresh_every=3 --trainer.max_epochs="
    )
    path = "runs/digits/version_{}/checkpoints/last.ckpt".format
    command(f"{start}3")
    command(f"{start}1")
    command(f"fit --ckpt_path {path(1)} --trainer.max_epochs=3")
    straight, resumed = (torch.load(path(version), weights_only=True) for version in (0, 2))
    assert_equal(resumed["state_dict"], straight["state_dict"])
    state = resumed["callbacks"][NaturalGradientCallback().state_key]["network.quantum"]
    assert (state["step"], state["refreshed_at"]) == (6, 3)
