import csv
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hybridqnn as hq
from hybridqnn.cli import main
from hybridqnn.training import CostMinimizer, EvaluationNoise, NoiseSchedule, QFIMMonitor, Trainer

CONFIG = Path(__file__).parents[2] / "configs" / "noise_schedule.yaml"
pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


def task(lr=0.0, p=0.4, trainable=False):
    """The cost is (1 - p) cos θ from θ = 1, and the QFIM is (1 - p)²."""
    circuit = hq.Circuit(1)
    circuit.rx(circuit.weights(), 0).end_layer()
    layer = hq.QuantumLayer(
        circuit, "Z0", hq.AfterLayer(hq.Depolarizing(p, trainable)) if p else None, init=1.0
    )
    return CostMinimizer(layer, lr=lr, steps_per_epoch=2)


def trainer(*callbacks, epochs=3, **options):
    return Trainer(callbacks=list(callbacks), max_epochs=epochs, enable_progress_bar=False, **options)


def logged(folder, tag):
    return [each.value for each in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def kept(folder, tag):
    return [value / torch.tensor(1.0).cos().item() for value in logged(folder, tag)]


@pytest.mark.parametrize("order", [1, -1])
def test_training_monitors_validation_and_test_each_get_their_noise(order):
    model = task()
    callbacks = [
        NoiseSchedule(),
        EvaluationNoise(0.1, stages="val"),
        EvaluationNoise(scale=2, stages="test"),
        QFIMMonitor(),
    ]
    (run := trainer(*callbacks[::order])).fit(model)
    run.test(model, verbose=False)
    assert logged(run.log_dir, "noise/scale") == [0, 0.5, 1]
    assert kept(run.log_dir, "train/cost") == pytest.approx([1, 1, 0.8, 0.8, 0.6, 0.6])
    assert [10**each for each in logged(run.log_dir, "qfim/log10_trace")] == pytest.approx([1, 0.64, 0.36])
    assert kept(run.log_dir, "val/cost") == pytest.approx([0.9] * 3)
    assert kept(run.log_dir, "test/cost") == pytest.approx([0.2])
    assert model.network.noise[0].channel.p == 0.4


def test_validation_within_an_epoch_has_the_models_own_noise():
    (run := trainer(NoiseSchedule(scales=[2, 0.5]), val_check_interval=1)).fit(task())
    assert kept(run.log_dir, "train/cost") == pytest.approx([0.2, 0.2, 0.8, 0.8, 0.8, 0.8])
    assert kept(run.log_dir, "val/cost") == pytest.approx([0.6] * 6)


@pytest.mark.filterwarnings(
    "ignore:.*(resuming from a checkpoint|dirpath has changed|exists and is not empty)"
)
def test_a_resumed_schedule_goes_on_as_if_never_stopped():
    def fit(epochs, length, *callbacks, **options):
        model = task(lr=0.05, p=0.3, trainable=True)
        run = trainer(NoiseSchedule(0.2, epochs=length), EvaluationNoise(0.1), *callbacks, epochs=epochs)
        run.fit(model, **options)
        return model.state_dict(), run

    class Stop(Callback):
        def on_train_epoch_end(self, trainer, pl_module):
            trainer.should_stop = trainer.current_epoch == 1

    whole, _ = fit(5, 3)
    best = ModelCheckpoint(monitor="val/cost", save_on_train_epoch_end=False)  # saved beside other noise
    _, first = fit(3, None, Stop(), best)
    for path in (Path(first.log_dir, "checkpoints", "last.ckpt"), best.best_model_path):
        resumed, run = fit(5, None, ckpt_path=path)  # more epochs, and the ramp keeps its length
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
        assert logged(run.log_dir, "noise/scale")[-3:] == [1, 1, 1]


def test_a_failed_training_leaves_the_models_own_noise():
    class Fail(Callback):
        def on_train_batch_end(self, *_):
            raise RuntimeError("out of coffee")

    model = task()
    with pytest.raises(RuntimeError, match="coffee"):
        trainer(NoiseSchedule(), Fail()).fit(model)
    assert model.network.noise[0].channel.p == 0.4


def test_shapes_of_the_ramp():
    def scales(**options):
        return [NoiseSchedule(1, 8, 4, **options).scale_at(epoch) for epoch in range(5)]

    assert scales(shape="geometric") == pytest.approx([1, 2, 4, 8, 8])
    assert scales(shape="cosine") == pytest.approx([1, 2.75, 6.25, 8, 8])


@pytest.mark.parametrize(
    ("p", "callbacks", "message"),
    [
        (0, [NoiseSchedule()], "it has none"),
        (0.4, [NoiseSchedule(end=3)], "cannot be scaled by 3"),
        (0.4, [NoiseSchedule(layers="other")], "must be one of 'network'"),
        (0.4, [EvaluationNoise(1.5, stages="test")], "between 0 and 1"),
        (0.4, [EvaluationNoise(0.1), EvaluationNoise(0.2, stages="test")], "apply to 'test'"),
    ],
)
def test_bad_noise_is_refused_before_the_first_step(p, callbacks, message):
    run = trainer(*callbacks)
    with pytest.raises(ValueError, match=message):
        run.fit(task(p=p))
    assert run.global_step == 0


def test_a_sweep_scales_the_models_noise_or_the_one_given():
    model = task()

    def share(each):
        return (each() / torch.tensor(1.0).cos()).item()

    assert hq.noise_sweep(model, share, [0, 2]) == pytest.approx({0: 1, 2: 0.2})
    assert hq.noise_sweep(model, share, [0.1], hq.AtEnd(hq.BitFlip(1.0))) == pytest.approx({0.1: 0.8})
    assert share(model) == pytest.approx(0.6)
    with pytest.raises(ValueError, match="no noise to scale"):
        hq.noise_sweep(task(p=0), share, [1])


def test_the_commands_on_a_checkpoint(capsys):
    small = ["--model.n_qubits=2", "--model.n_layers=1", "--trainer.enable_progress_bar=false"]
    main(["fit", f"--config={CONFIG}", *small, "--trainer.max_epochs=2"])
    runs = Path("runs", "noise_schedule")
    checkpoint = f"--ckpt_path={runs / 'version_0/checkpoints/last.ckpt'}"

    main(["robustness", checkpoint, "--strengths", "0.1", "0.2", "1"])
    with open(runs / "version_1/robustness/metrics.csv") as file:
        rows = list(csv.DictReader(file))
    # The config's EvaluationNoise tested at 0.2, and with all information lost one class is guessed.
    assert float(rows[1]["test/loss"]) == pytest.approx(logged(runs / "version_0", "test/loss")[0])
    assert float(rows[0]["test/loss"]) != pytest.approx(float(rows[1]["test/loss"]))
    assert float(rows[2]["test/accuracy"]) == pytest.approx(1 / 3, abs=0.08)

    capsys.readouterr()
    main(["diagnose", checkpoint, "--n_samples=8", "--shots=100", "--seconds=600"])
    report = " ".join(capsys.readouterr().out.split())
    assert "checkpoint's weights" in report and "the training loss" in report and "Not measured" not in report
    events = EventAccumulator(str(runs / "version_2")).Reload()
    assert {"diagnose/spectrum", "diagnose/noise_limit"} <= set(events.Tags()["images"])
    assert logged(runs / "version_2", "diagnose/n_weights") == [4]
