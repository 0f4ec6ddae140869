"""A wrapped TorchQuantum model under train.py, with both monitors and checkpoints."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import torchquantum as tq
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

import hybridqnn as hq
from hybridqnn.cli import main
from hybridqnn.training import Classifier, GradientVarianceMonitor, QFIMMonitor, Trainer

CONFIG = Path(__file__).parents[2] / "configs" / "torchquantum.yaml"


@pytest.fixture(autouse=True)
def quiet_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.filterwarnings("error", ".*Monitor")  # which is how a monitor says that it measured nothing


def test_the_config_learns_logs_and_reloads(capsys):
    options = ["--trainer.max_epochs=2", "--trainer.enable_progress_bar=false"]
    main(["fit", "--config", str(CONFIG), *options])
    (run,) = Path("runs/torchquantum").iterdir()
    events = EventAccumulator(str(run)).Reload()
    assert events.Scalars("val/accuracy")[-1].value > 0.5
    assert 0 < events.Scalars("qfim/purity")[-1].value < 0.95
    assert np.isfinite(events.Scalars("gradient_variance/log10_over_samples")[-1].value)
    result = capsys.readouterr().out.split("test/accuracy ")[1][:6]
    main(["test", "--ckpt_path", str(run / "checkpoints" / "last.ckpt"), *options])
    assert f"test/accuracy {result}" in capsys.readouterr().out


class Published(tq.QuantumModule):
    """Keeps the device that it is given, and squeezes its output, as TorchQuantum's own examples do."""

    def __init__(self):
        super().__init__()
        self.encoder = tq.GeneralEncoder(tq.encoder_op_list_name_dict["2x1_ryry"])
        self.ansatz = tq.Op1QAllLayer(tq.RX, 2, has_params=True, trainable=True)
        self.measure = tq.MeasureAll(tq.PauliZ)

    def forward(self, x):
        self.q_device = qdev = tq.QuantumDevice(2, bsz=len(x), record_op=True)
        self.encoder(qdev, x)
        qdev.cnot([0, 1])
        self.ansatz(qdev)
        return self.measure(qdev).squeeze().log_softmax(dim=1)


def trained(layer, monitors, weight_decay=0.0):
    torch.manual_seed(0)
    data = TensorDataset(x := torch.rand(8, 2), (x[:, 0] > 0.5).long())
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    task = Classifier(layer, weight_decay=weight_decay)
    Trainer(max_epochs=2, callbacks=monitors, **options).fit(task, DataLoader(data, 4, shuffle=True))
    return layer.weight.detach()


def wrapped(shots=None):
    torch.manual_seed(1)
    return hq.from_torchquantum(Published(), hq.AfterGate(hq.Depolarizing(0.05)), shots)


def test_the_monitors_find_what_they_find_on_the_same_circuit_written_by_hand():
    circuit = hq.Circuit(2)
    x, w = circuit.inputs(2), circuit.weights(2)
    circuit.ry(x[0], 0).ry(x[1], 1).cx(0, 1).rx(w[0], 0).rx(w[1], 1)
    ours = wrapped()
    reports = []
    for layer in (ours, hq.QuantumLayer(circuit, noise=ours.noise, init=ours.weight)):
        trained(layer, monitors := [QFIMMonitor(), GradientVarianceMonitor(n_samples=4)], weight_decay=1.0)
        reports.append([monitor.latest["network"].scalars for monitor in monitors])
    for found, expected in zip(*reports, strict=True):
        assert len(expected) > 3 and found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shots", [20, hq.ParameterShift(20)])
def test_the_monitors_leave_the_shots_of_a_training_alone(shots):
    monitors = [QFIMMonitor(), GradientVarianceMonitor(n_samples=2)]
    assert torch.equal(trained(wrapped(shots), monitors), trained(wrapped(shots), []))
    assert "log10_over_samples" in monitors[1].latest["network"].scalars
