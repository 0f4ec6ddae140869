"""Two processes against one. Run as a script, this file is one of the two, and goes through all the scenarios."""

import atexit
import os
import socket
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import EarlyStopping
from torch import distributed, nn

import hybridqnn as hq
from hybridqnn.cli import main
from hybridqnn.training import (
    Classifier,
    GradientVarianceMonitor,
    IsingGroundState,
    NaturalGradientCallback,
    QFIMMonitor,
    Regressor,
    SklearnData,
    Trainer,
)

ROOT = Path(__file__).parents[2]
LOOPBACK = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "OMP_NUM_THREADS": "1",
}
# One batch holds all 102 training rows, or each process's half. The 27 and 21 held-out rows do not halve.
OPTIONS = (
    "--data.name=iris --data.batch_size=102 --data.val_fraction=0.18 --data.test_fraction=0.14 "
    "--model.n_qubits=2 --model.n_inputs=4 --model.trainable_noise=true "
    "--trainer.max_epochs=3 --trainer.precision=64-true --trainer.enable_progress_bar=false "
    "--trainer.callbacks+=NaturalGradientCallback"
)
FIT = ["fit", f"--config={ROOT / 'configs/digits.yaml'}", *OPTIONS.split()]
RUN = Path("runs/digits/version_0")
LAST = RUN / "checkpoints/last.ckpt"
QUIET = {"enable_progress_bar": False}


def hybrid(*middle, **options):
    seed_everything(0, verbose=False)
    circuit = hq.templates.hardware_efficient(2, 2, encoding="reupload")
    layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.AmplitudeDamping(0.1, trainable=True)), **options)
    return nn.Sequential(nn.Linear(4, 2), layer, *middle, nn.Linear(2, 3))


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


def plain_loop(devices):
    """The processes get 5 and 3 of the 8 rows."""
    network = hybrid().double()
    x = torch.randn(8, 4, dtype=torch.float64)
    model = nn.parallel.DistributedDataParallel(network) if devices > 1 else network
    rows = x.split(5)[distributed.get_rank()] if devices > 1 else x
    natural = hq.NaturalGradient(model, damping=0.01)
    for _ in range(3):
        model.zero_grad()
        (devices * model(rows).square().sum() / 8).backward()
        natural.step()
    return {"gradient": flat(each.grad for each in model.parameters()), "weights": flat(model.parameters())}


def no_data(devices):
    seed_everything(0, verbose=False)
    model = IsingGroundState(n_qubits=2, noise=0.05, steps_per_epoch=5).double()
    trainer = Trainer(devices=devices, max_epochs=2, callbacks=[NaturalGradientCallback()], **QUIET)
    trainer.fit(model)
    return {"steps": trainer.global_step, "weights": flat(model.parameters()), **trainer.callback_metrics}


def regression_scores(devices):
    """45 and 89 held-out rows, which do not halve, through a layer with no weights."""
    seed_everything(0, verbose=False)
    circuit = hq.Circuit(1)
    circuit.ry(circuit.inputs(1)[0], 0)
    model = Regressor(nn.Sequential(nn.Linear(10, 1), hq.QuantumLayer(circuit)).double(), lr=0.0)
    data = SklearnData("diabetes", batch_size=22, val_fraction=0.101, test_fraction=0.201)
    trainer = Trainer(devices=devices, max_epochs=1, **QUIET)
    trainer.fit(model, data)
    scores = {tag: value.item() for tag, value in trainer.callback_metrics.items() if tag.startswith("val/")}
    return scores | trainer.test(model, data, verbose=False)[0]


class Gathering(Callback):
    """Talks to the other process at the end of an epoch, after the monitors."""

    def on_train_epoch_end(self, trainer, pl_module):
        self.ranks = pl_module.all_gather(torch.tensor(float(trainer.global_rank))).flatten().tolist()


def early_stop(devices):
    stop = EarlyStopping("qfim/rank", min_delta=100, patience=1, check_on_train_epoch_end=True)
    callbacks = [QFIMMonitor(), gathering := Gathering(), stop]
    trainer = Trainer(devices=devices, max_epochs=5, callbacks=callbacks, **QUIET)
    trainer.fit(Classifier(hybrid()), SklearnData("iris"))
    return {"epochs": trainer.current_epoch, "ranks": gathering.ranks}


class Drawing(Callback):
    def on_train_batch_end(self, *args):
        self.drawn = torch.rand(()).item()


def resumed(devices):
    """Minibatches, shots, dropout, and a metric that is still in use when the first epoch ends."""

    def fit(epochs, monitors=(), checkpoint=None):
        model = Classifier(hybrid(nn.Dropout(0.2), shots=50))
        callbacks = [NaturalGradientCallback(refresh_every=2, max_inputs=4), drawing := Drawing(), *monitors]
        trainer = Trainer(devices=devices, max_epochs=epochs, callbacks=callbacks, **QUIET)
        trainer.fit(model, SklearnData("iris", batch_size=16), ckpt_path=checkpoint)
        return flat(model.parameters()), Path(trainer.log_dir, "checkpoints/last.ckpt"), drawing.drawn

    straight, _, drawn = fit(2)
    draws = {"during": drawn, "after": torch.rand(()).item()}
    first, checkpoint, _ = fit(1, [QFIMMonitor(), GradientVarianceMonitor()])
    return {"straight": straight, "first": first, "resumed": fit(2, (), checkpoint)[0], **draws}


def commands(devices):
    """The checkpoint of `train.py fit` brings its own number of devices."""
    for command, *options in (["test"], ["predict"], ["fit", "--trainer.max_epochs=4"]):
        main([command, f"--ckpt_path={LAST}", f"--trainer.name={command}", *options])


SCENARIOS = [plain_loop, no_data, regression_scores, early_stop, resumed, commands]


def run_together(folder, commands, environments):
    """Waits for all the processes, and ends them and their children if one fails or hangs."""
    with open(folder / "output.txt", "w") as output:
        processes = [
            psutil.Popen(
                [sys.executable, *command],
                cwd=folder,
                env=os.environ | LOOPBACK | environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            for command, environment in zip(commands, environments, strict=True)
        ]
    _, alive = psutil.wait_procs(processes, timeout=1800)
    for process in alive:
        for each in [*process.children(recursive=True), process]:
            each.kill()
    text = (folder / "output.txt").read_text()
    assert not alive and not any(process.returncode for process in processes), text
    return text


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("one")):
        main(FIT)
        commands(1)
    return folder


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """The folder of a `train.py fit` that starts its second process itself."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = {"MASTER_PORT": str(server.getsockname()[1])}
    folder = tmp_path_factory.mktemp("two")
    output = run_together(folder, [[ROOT / "train.py", *FIT, "--trainer.devices=2"]], [port])
    assert output.count("test/accuracy") == 1
    return folder


@pytest.fixture(scope="module")
def ranks(two):
    """Each process's results, by scenario. They are started as a cluster's launcher would start them."""
    run_together(two, [[__file__]] * 2, [{"LOCAL_RANK": str(rank)} for rank in range(2)])
    return [torch.load(two / f"rank_{rank}.pt") for rank in range(2)]


def assert_same_weights(first, second):
    first, second = (torch.load(path)["state_dict"] for path in (first, second))
    torch.testing.assert_close(first, second, rtol=0, atol=1e-11)


def logged(log):
    """The steps and values of each scalar tag, and the steps of the other tags."""
    tags = log.Tags()
    scalars = {tag: [(each.step, each.value) for each in log.Scalars(tag)] for tag in tags["scalars"]}
    readers = {"images": log.Images, "histograms": log.Histograms, "tensors": log.Tensors}
    others = {tag: [each.step for each in read(tag)] for kind, read in readers.items() for tag in tags[kind]}
    return scalars, others


def test_fit_gives_the_weights_of_one_process(one, two):
    assert_same_weights(one / LAST, two / LAST)


def test_fit_writes_each_tag_once_with_the_value_of_one_process(one, two, events):
    (expected, expected_others), (scalars, others) = (logged(events(each / RUN)) for each in (one, two))
    assert {"qfim/rank", "gradient_variance/log10_over_weights", "train/loss", "test/loss"} <= scalars.keys()
    assert others == expected_others and others["qfim/spectrum"] == [0, 1, 2]
    torch.testing.assert_close(scalars, expected, rtol=1e-6, atol=0)
    assert [path.name for path in (two / RUN.parent).iterdir()] == ["version_0"]
    writers = {path.name.split(".")[-2] for path in (two / RUN).glob("events.*")}
    assert len(writers) == 1


@pytest.mark.parametrize("scenario", [plain_loop, no_data, regression_scores], ids=lambda each: each.__name__)
def test_both_processes_get_the_result_of_one(scenario, ranks):
    expected = scenario(1)
    tolerance = 1e-6 if scenario is regression_scores else 1e-12  # metrics are summed in float32
    for results in ranks:
        torch.testing.assert_close(results[scenario.__name__], expected, rtol=tolerance, atol=tolerance)


def test_other_callbacks_can_use_the_monitors_values_and_the_other_process(ranks):
    assert [results["early_stop"] for results in ranks] == [{"epochs": 2, "ranks": [0, 1]}] * 2


def test_resuming_is_exact_and_monitors_change_nothing(ranks):
    first, second = (results["resumed"] for results in ranks)
    assert not torch.equal(first["first"], first["straight"])
    for weights in (first["resumed"], second["straight"], second["resumed"]):
        assert torch.equal(weights, first["straight"])


def test_each_process_has_its_own_random_numbers_only_while_training(ranks):
    first, second = (results["resumed"] for results in ranks)
    assert first["during"] != second["during"] and first["after"] == second["after"]


def test_a_checkpoint_is_tested_predicts_and_resumes_as_in_one_process(one, two, ranks, events):
    scores = [logged(events(each / "runs/test/version_0"))[0] for each in (two, one)]
    assert "test/loss" in scores[0]
    torch.testing.assert_close(*scores, rtol=1e-6, atol=0)
    tables = [pd.read_csv(each / "runs/predict/version_0/predictions.csv") for each in (two, one)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-10)
    assert len(tables[0]) == 21
    assert_same_weights(*(each / "runs/fit/version_0/checkpoints/last.ckpt" for each in (two, one)))


def test_the_process_group_is_closed_before_python_shuts_down(two, ranks):
    assert [(two / f"open_{rank}").read_text() for rank in range(2)] == ["False"] * 2


if __name__ == "__main__":
    rank = int(os.environ["LOCAL_RANK"])
    atexit.register(lambda: Path(f"open_{rank}").write_text(str(distributed.is_initialized())))  # runs last
    distributed.init_process_group("gloo", Path("rendezvous").absolute().as_uri(), rank=rank, world_size=2)
    torch.save({each.__name__: each(2) for each in SCENARIOS}, f"rank_{rank}.pt")
