import random
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import SumMetric

import hybridqnn as hq
from hybridqnn.diagnostics.gradients import random_weights
from hybridqnn.diagnostics.regime import REGIMES
from hybridqnn.training import (
    Classifier,
    GradientVarianceMonitor,
    IdentityLearning,
    LandscapeMonitor,
    NoiseSchedule,
    QFIMMonitor,
)
from hybridqnn.training.monitors.overview import Overview
from hybridqnn.training.monitors.verdict import verdict

pytestmark = pytest.mark.filterwarnings("error:.*Monitor on ")

X = torch.rand(24, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > X[:, 1]).long()


def quantum(n_layers=2):
    circuit = hq.templates.hardware_efficient(2, n_layers, encoding="reupload")
    return hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.AmplitudeDamping(0.1, trainable=True)))


class Own(pl.LightningModule):
    """A user's module, full of things that a careless replay would disturb."""

    def __init__(self, rate=0.05):
        super().__init__()
        self.save_hyperparameters()
        self.before = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.2))
        self.qnn, self.head, self.seen, self.steps = quantum(), nn.Linear(2, 2), SumMetric(), 0

    def forward(self, x):
        random.random(), np.random.rand()
        self.log("forwards", 1.0, on_step=False, on_epoch=True, reduce_fx="sum")
        return self.head(self.qnn.forward(self.before(x)))

    def training_step(self, batch):
        self.steps += 1
        self.seen.update(len(batch[0]))
        return functional.cross_entropy(self(batch[0]), batch[1]) * (1 + random.random() + np.random.rand())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)


def loss(module, batch):
    return functional.cross_entropy(module(batch[0]), batch[1])


def fit(build, *callbacks, data=(X, Y), shuffle=False, **options):
    pl.seed_everything(0, verbose=False)
    module = build().double()
    defaults = {"max_epochs": 2, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        callbacks=list(callbacks), accelerator="cpu", enable_model_summary=False, **defaults | options
    )
    trainer.fit(module, DataLoader(TensorDataset(*data), 8, shuffle=shuffle))
    return module


def test_training_is_bit_identical_and_nothing_is_replayed():
    plain = fit(Own, shuffle=True, max_epochs=3)
    monitors = QFIMMonitor(), GradientVarianceMonitor(), GradientVarianceMonitor(loss=loss)
    monitors += LandscapeMonitor(n_points=3), LandscapeMonitor(n_points=3, loss=loss)
    watched = fit(Own, *monitors, shuffle=True, max_epochs=3, logger=True)
    assert all(monitor.latest["qnn"].scalars for monitor in monitors)
    torch.testing.assert_close(dict(watched.state_dict()), dict(plain.state_dict()), rtol=0, atol=0)
    assert (watched.steps, watched.seen.compute(), watched.trainer.callback_metrics["forwards"]) == (9, 72, 3)
    assert all(each.training for each in watched.modules()) and not watched.qnn._call_hooks


def test_an_own_module_is_probed_on_fixed_samples_and_told_the_cost(events):
    qfim, variance = QFIMMonitor(), GradientVarianceMonitor()
    module = fit(Own, qfim, variance, logger=True).eval()
    inputs = module.before(X[:8])
    torch.testing.assert_close(
        qfim.latest["qnn"].arrays["eigenvalues"], hq.qfim_spectrum(module.qnn, inputs[:4])
    )
    expected = hq.gradient_variance(module.qnn, inputs, n_samples=32).per_weight
    torch.testing.assert_close(variance.latest["qnn"].arrays["over_weights"], expected)
    log = events("lightning_logs/version_0")
    (note,) = log.Tensors("gradient_variance/notes/text_summary")
    assert b"mean of the layer's measurements" in note.tensor_proto.string_val[0]
    assert "hp_metric" not in log.Tags()["scalars"] and len(log.Tensors("circuit/text_summary")) == 1


@pytest.mark.parametrize("has_forward", [True, False])
def test_inputs_are_those_of_the_training_step_where_forward_is_another_path(has_forward):
    class Indirect(Own):
        forward = Own.forward if has_forward else pl.LightningModule.forward

        def training_step(self, batch):
            return self.qnn.density_matrix(3 * batch[0])[:, 0, 0].real.mean()

    sampled, given = QFIMMonitor(probe=8), QFIMMonitor(probe=X[:2])
    fit(Indirect, sampled, given)
    torch.testing.assert_close(sampled.latest["qnn"].arrays["inputs"], 3 * X[-8:])
    torch.testing.assert_close(given.latest["qnn"].arrays["inputs"], X[:2])


class Twice(nn.Module):
    """The second call's input depends on the weights, and `first` has weights of its own."""

    def __init__(self):
        super().__init__()
        self.first, self.again, self.head = quantum(1), quantum(), nn.Linear(2, 2)

    def forward(self, x):
        return self.head(self.again(self.again(self.first(x)).tanh()))


@pytest.mark.parametrize("branching", [False, True])
def test_variances_are_those_of_the_real_loss(branching):
    def checked_loss(module, batch):
        assert batch[1].max().item() < 2
        return loss(module, batch) + 0 * module.network.again.weight.sum().item()

    monitor = GradientVarianceMonitor(
        probe=(X[:5], Y[:5]), n_samples=6, loss=checked_loss if branching else None
    )
    task = fit(lambda: Classifier(Twice()), monitor, max_epochs=1)
    assert {"gradient_variance/network.first/log10_over_weights"} < set(task.trainer.callback_metrics)
    layer = task.network.again

    def gradient(rows, weight):
        layer.weight.data = weight.detach()
        return torch.autograd.grad(task.loss((X[rows], Y[rows])), layer.weight)[0]

    over_samples = torch.stack([gradient([i], layer.weight) for i in range(5)]).var(0)
    over_weights = torch.stack([gradient(slice(5), draw) for draw in random_weights(layer, 6, seed=0)]).var(0)
    arrays = monitor.latest["network.again"].arrays
    torch.testing.assert_close(arrays["over_samples"], over_samples, rtol=1e-9, atol=1e-25)
    torch.testing.assert_close(arrays["over_weights"], over_weights, rtol=1e-9, atol=1e-25)


@pytest.mark.parametrize(
    ("n_layers", "p", "name"),
    [(1, 1e-4, "underparametrized"), (3, 1e-4, "quasi-overparametrized"), (3, 0.8, "noise-dominated")],
)
def test_the_regime_the_gap_and_the_capacities_are_the_library_s(events, n_layers, p, name):
    def build():
        return Classifier(quantum(n_layers).with_noise(hq.AfterLayer(hq.Depolarizing(p))))

    layer = fit(build, QFIMMonitor(probe=X[:3], epsilon=0.1), logger=True).network
    log, regime = events("lightning_logs/version_0"), hq.regime(layer, X[:3])
    expected = {
        "qfim/regime": REGIMES.index(name),
        "qfim/rank": hq.capacity_d1(layer, X[:3]).item(),
        "qfim/epsilon_rank": hq.epsilon_capacity(layer, X[:3], epsilon=0.1).item(),
        "qfim/capacity_d2": hq.capacity_d2(layer, X[:3]),
        "qfim/log10_gap": np.log10(regime.gap),
    }
    logged = {tag: log.Scalars(tag)[-1].value if tag in log.Tags()["scalars"] else np.inf for tag in expected}
    assert logged == pytest.approx(expected, rel=1e-6)
    assert log.Tensors("qfim/regime/text_summary")[-1].tensor_proto.string_val[0].decode().strip() == str(
        regime
    )


def test_the_noiseless_variance_has_the_noise_of_every_layer_off():
    noisy, clean = (GradientVarianceMonitor(probe=(X[:5], Y[:5]), n_samples=6) for _ in range(2))
    task = fit(lambda: Classifier(Twice(), lr=1e-30), noisy, max_epochs=1)
    assert task.network.first.noise and task.network.again.noise

    def without_noise():
        network = Twice()
        network.first, network.again = network.first.noiseless(), network.again.noiseless()
        return Classifier(network, lr=1e-30)

    fit(without_noise, clean, max_epochs=1)
    for name, report in noisy.latest.items():
        expected = clean.latest[name].arrays["over_weights"]
        torch.testing.assert_close(report.arrays["noiseless_over_weights"], expected, rtol=1e-9, atol=1e-25)
        assert not torch.allclose(report.arrays["over_weights"], expected)


@pytest.mark.parametrize(
    ("noisy", "noiseless", "words"),
    [
        (1e-3, 5e-2, "Trainable; noise does not dominate"),
        (2e-6, 1e-3, "Trainable, but noise flattens the cost"),
        (0, 1e-3, "Plateau, and noise is the reason"),
        (5e-7, 2e-6, "Plateau; noise does not dominate"),
        (1e-12, 5e-7, "Plateau, even without noise"),
        (0, 0, "Plateau, even without noise"),
    ],
)
def test_the_verdict(noisy, noiseless, words):
    assert verdict(noisy, noiseless, sampled=noisy) == words


@pytest.mark.parametrize(("p", "words"), [(1.0, "Plateau, and noise is"), (0.7, "Shot noise hides")])
def test_shot_noise_is_not_taken_for_a_gradient(p, words):
    def build():
        return Classifier(
            quantum().with_noise(hq.AfterLayer(hq.Depolarizing(p))).with_shots(hq.ParameterShift(5))
        )

    fit(build, monitor := GradientVarianceMonitor(n_samples=8), max_epochs=1)
    report = monitor.latest["network"]
    assert report.scalars["log10_over_weights"] > -4 and report.headline.startswith(words)


def test_the_regime_is_undetermined_where_a_deeper_circuit_is_out_of_reach():
    monitor = QFIMMonitor(probe=1, max_operations=2 * hq.qfim_cost(quantum().noiseless()).operations)
    fit(lambda: Classifier(quantum().noiseless()), monitor, max_epochs=1)
    report = monitor.latest["network"]
    assert report.arrays["regime"] == "undetermined" and "deeper circuit" in report.notes[-1]


@pytest.mark.parametrize("shots", [None, 20])
def test_the_landscape_is_that_of_the_real_loss_without_shots(events, shots):
    def build():
        return Classifier(nn.Sequential(quantum().with_shots(shots), nn.Linear(2, 2)))

    monitor = LandscapeMonitor(probe=(X[:5], Y[:5]), along=(3, 0), n_points=5)
    layer, head = fit(build, monitor, logger=True).network
    expected = hq.cost_landscape(
        layer, X[:5], loss=lambda z: functional.cross_entropy(head(z), Y[:5]), along=(3, 0), n_points=5
    )
    torch.testing.assert_close(monitor.latest["network.0"].arrays["costs"], expected.costs)
    log = events("lightning_logs/version_0")
    assert log.Scalars("landscape/log10_rms_slope")[-1].value == pytest.approx(np.log10(expected.rms_slope))
    assert len(log.Images("landscape/cost")) == 2 and layer.shots == shots


def test_the_landscape_of_an_own_module_is_that_of_the_default_cost():
    module = fit(Own, monitor := LandscapeMonitor(n_points=3), max_epochs=1).eval()
    expected = hq.cost_landscape(module.qnn, module.before(X[:8]), along="random", n_points=3)
    torch.testing.assert_close(monitor.latest["qnn"].arrays["costs"], expected.costs)


def test_patches_count_towards_the_probe():
    def build():
        return Classifier(nn.Sequential(quantum(), nn.Flatten(), nn.Linear(8, 2)))

    qfim, variance = QFIMMonitor(probe=3), GradientVarianceMonitor(probe=12)
    fit(build, qfim, variance, data=(torch.rand(8, 2, 2, 2), Y[:8]), max_epochs=1)
    assert qfim.latest["network.0"].arrays["eigenvalues"].shape == (3, 8)
    assert "batch of 3" in variance.latest["network.0"].notes[0]


def test_a_qfim_out_of_reach_is_named_and_the_rest_is_logged():
    layer = quantum()
    monitor = QFIMMonitor(max_operations=hq.qfim_cost(layer, 2).operations)
    fit(Own, monitor, max_epochs=1)
    assert len(monitor.latest["qnn"].arrays["eigenvalues"]) == 2

    monitor = QFIMMonitor(max_operations=hq.qfim_cost(layer.noiseless()).operations)
    with pytest.warns(match="noisy QFIM is out of reach") as caught:
        fit(Own, monitor, logger=True)
    assert sum("out of reach" in str(each.message) for each in caught) == 1
    assert set(monitor.latest["qnn"].scalars) == {"noiseless_rank", "noiseless_log10_trace", "purity"}


def test_forty_qubits_train_on_with_gradient_variances_only():
    qfim, variance = QFIMMonitor(), GradientVarianceMonitor()
    with pytest.warns(match="out of reach"):
        fit(
            lambda: IdentityLearning(scope="local", n_qubits=40, n_layers=1, noise=0.1),
            qfim,
            variance,
            max_epochs=1,
        )
    assert not qfim.latest["network"].scalars and len(qfim.latest["network"].problems) == 3
    assert variance.latest["network"].arrays["over_weights"][:2].min() > 0


def test_a_state_that_noise_has_erased_logs_rank_zero(events):
    fit(
        lambda: IdentityLearning(n_qubits=2, noise=1.0), QFIMMonitor(), GradientVarianceMonitor(), logger=True
    )
    log = events("lightning_logs/version_0")
    assert [log.Scalars(f"qfim/{tag}")[-1].value for tag in ("rank", "purity")] == [0, 0.25]
    assert log.Scalars("qfim/noiseless_rank")[-1].value == 6 and not log.Tags()["histograms"]


def broken(*_):
    raise KeyError("mine")


def not_a_number(module, batch):
    return loss(module, batch) * torch.nan


def too_large(module, batch):
    return loss(module, batch) + hq.QuantumLayer(hq.Circuit(30).h(0)).density_matrix().sum()


WITH_LOSS = [GradientVarianceMonitor, partial(LandscapeMonitor, n_points=3)]


def assert_trains_on_and_logs_nothing(monitor, events, words):
    with pytest.warns(match=words):
        assert fit(Own, monitor, logger=True).steps == 6
    tags = events("lightning_logs/version_0").Tags()
    assert not [tag for kind in ("scalars", "images") for tag in tags[kind] if tag.startswith(monitor.group)]
    assert f"{monitor.group}/notes/text_summary" in tags["tensors"]


@pytest.mark.parametrize("kind", WITH_LOSS)
@pytest.mark.parametrize(
    ("given", "words"),
    [(broken, "KeyError"), (too_large, "Error"), (not_a_number, "nan"), (lambda *_: None, "Error")],
)
def test_a_failing_loss_does_not_end_the_training(kind, given, words, events):
    assert_trains_on_and_logs_nothing(kind(loss=given), events, f"not measured: .*{words}")


@pytest.mark.parametrize("kind", [QFIMMonitor, *WITH_LOSS])
@pytest.mark.parametrize("probe", [X[:2] * torch.nan, X[:0], torch.ones(2, 5), [Path()]])
def test_a_bad_probe_does_not_end_the_training(kind, probe, events):
    assert_trains_on_and_logs_nothing(kind(probe=probe), events, "not measured|no probe")


def test_a_loss_without_a_gradient_is_not_taken_for_a_plateau(events):
    monitor = GradientVarianceMonitor(loss=lambda module, batch: loss(module, batch).detach())
    assert_trains_on_and_logs_nothing(monitor, events, "not measured")


def test_a_failing_picture_or_a_nan_costs_only_itself(events):
    class Careless(QFIMMonitor):
        def measure(self, name, layer, probe, report):
            report.scalars |= {"good": 1.0, "bad": np.nan}
            report.pictures["cost"] = broken

    with pytest.warns(match="bad is nan|cost is not drawn") as caught:
        fit(Own, Careless(), logger=True)
    assert sum("Careless" in str(each.message) for each in caught) == 2
    assert [tag for tag in events("lightning_logs/version_0").Tags()["scalars"] if "qfim" in tag] == [
        "qfim/good"
    ]


def test_layers_interval_and_another_logger():
    monitor = QFIMMonitor(layers="network.first", every_n_epochs=2)
    fit(lambda: Classifier(Twice()), monitor, max_epochs=5, logger=CSVLogger(".", "csv", 0))
    files = sorted(path.as_posix() for path in Path("csv/version_0/qfim").rglob("*.npz"))
    assert files == [f"csv/version_0/qfim/network.first/epoch_000{epoch}.npz" for epoch in (1, 3)]
    assert "qfim/rank" in Path("csv/version_0/metrics.csv").read_text()


def test_the_drawing_has_the_models_own_noise_under_a_schedule(events):
    fit(
        lambda: IdentityLearning(n_qubits=2, noise=0.1),
        NoiseSchedule(scales=[0, 1]),
        QFIMMonitor(),
        logger=True,
    )
    log = events("lightning_logs/version_0")
    (drawing,) = log.Tensors("circuit/text_summary")
    assert b"Depolarizing(0.1)" in drawing.tensor_proto.string_val[0]
    assert log.Scalars("qfim/purity")[0].value == pytest.approx(1)  # the measurement follows the schedule


def test_a_parametrized_layer_is_drawn(events):
    def build():
        return Classifier(nn.utils.parametrize.register_parametrization(quantum(), "weight", nn.Tanh()))

    fit(build, Overview(), logger=True, max_epochs=1)
    (drawing,) = events("lightning_logs/version_0").Tensors("circuit/text_summary")
    assert b"AmplitudeDamping" in drawing.tensor_proto.string_val[0]


def test_a_monitor_that_is_used_again_keeps_nothing_of_the_earlier_model():
    fit(Own, monitor := QFIMMonitor(every_n_epochs=2))
    assert monitor.latest
    fit(Own, monitor, max_epochs=1)
    assert not monitor.latest


def test_bad_arguments():
    with pytest.raises(ValueError, match="one of 'qnn', got 'head'"):
        fit(Own, QFIMMonitor(layers=["head"]))
    with pytest.raises(ValueError, match="probe.*at least 1, got 0"):
        QFIMMonitor(probe=0)
    with pytest.raises(ValueError, match=r"from 0 to 7.*got \(0, 8\)"):
        fit(Own, LandscapeMonitor(along=(0, 8)))
    with pytest.warns(match="found no quantum layer"):
        fit(lambda: Classifier(nn.Linear(2, 2)), QFIMMonitor(), max_epochs=1)
