import errno
import json
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn

import hybridqnn as hq
from hybridqnn.files import claim_version, write_atomically
from hybridqnn.training import ArrayData, Classifier, HybridClassifier, SklearnData, Trainer

FIRST_FORMAT = Path(__file__).with_name("format_1.ckpt")
"""Never make it again: every later release must open this file. It is the last.ckpt of

python train.py fit --model=HybridClassifier --model.n_qubits=2 --model.n_inputs=4 --model.encoding=reupload \\
    --model.channel=AmplitudeDamping --model.noise=0.05 --model.trainable_noise=true --model.lr=0.05 \\
    --data=SklearnData --data.name=iris --trainer.max_epochs=10 --trainer.precision=64-true
"""


def weights(version):
    return torch.load(f"runs/run/version_{version}/checkpoints/last.ckpt", weights_only=True)["state_dict"]


def assert_same(first, second):
    torch.testing.assert_close(dict(first), dict(second), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--trainer.precision=64 --optimizer=SGD --optimizer.momentum=0.9 --lr_scheduler=LinearLR",
        "--trainer.max_steps=33 --optimizer=Adam --lr_scheduler=lightning.pytorch.cli.ReduceLROnPlateau "
        "--lr_scheduler.monitor=val/loss --lr_scheduler.patience=0 --lr_scheduler.threshold=0.9",
    ],
)
def test_a_resumed_command_ends_like_an_uninterrupted_one(command, options):
    line = f"fit -c {{}}/diabetes.yaml --trainer.name=run --model.trainable_noise=true {options}"
    command(f"{line} --trainer.max_epochs=4")
    command(f"{line} --trainer.max_epochs=2")
    halfway = weights(1)
    command("fit --ckpt_path runs/run/version_1/checkpoints/last.ckpt --trainer.max_epochs=4")
    assert_same(weights(2), weights(0))
    assert_same(weights(1), halfway)
    whole, resumed = (np.load(f"runs/run/version_{i}/qfim/network.quantum/epoch_0003.npz") for i in (0, 2))
    np.testing.assert_equal(dict(whole), dict(resumed))


def test_a_step_size_changed_on_resuming_is_used(command):
    command("fit -c {}/identity.yaml --trainer.name=run --trainer.callbacks=null --trainer.max_epochs=1")
    command("fit --ckpt_path runs/run/version_0/checkpoints/last.ckpt --trainer.max_epochs=2 --model.lr=0")
    assert_same(weights(1), weights(0))


def test_an_optimizer_section_resumes_as_it_was_saved(command):
    command("fit -c {}/identity.yaml --trainer.max_epochs=1 --optimizer=SGD --optimizer.lr=0.3")
    last = "runs/identity/version_{}/checkpoints/last.ckpt"
    command(f"fit --ckpt_path {last.format(0)} --trainer.max_epochs=2 --model.lr=0.5")
    assert torch.load(last.format(1))["optimizer_states"][0]["param_groups"][0]["lr"] == 0.3


def test_an_early_stop_holds_until_more_epochs_are_asked_for(command):
    stop = "{class_path: EarlyStopping, init_args: {monitor: val/cost, min_delta: 9, patience: 1}}"
    Path("stop.yaml").write_text(f"trainer:\n  callbacks: [{stop}]")
    stopped = command("fit -c {}/identity.yaml -c stop.yaml --trainer.name=run")
    resume = "fit --ckpt_path runs/run/version_0/checkpoints/last.ckpt"
    assert command(resume).split("|")[0] == stopped.split("|")[0]
    assert command(f"{resume} --trainer.max_epochs=11").split("|")[0] != stopped.split("|")[0]


class Jitter(nn.Module):
    def forward(self, x):
        return x + random.random() + np.random.randn()


def test_every_random_generator_resumes_exactly_from_python():
    def fit(seed, epochs, checkpoint=None):
        pl.seed_everything(seed)
        layer = hq.QuantumLayer(hq.templates.hardware_efficient(3, 1, encoding="angle", n_inputs=4))
        model = Classifier(nn.Sequential(nn.Dropout(0.2), Jitter(), layer))
        Trainer(max_epochs=epochs, enable_progress_bar=False).fit(
            model, SklearnData("iris"), ckpt_path=checkpoint
        )

    fit(0, 3)
    fit(0, 1)
    fit(1, 3, "runs/run/version_1/checkpoints/last.ckpt")
    assert_same(weights(2), weights(0))


def test_a_checkpoint_from_python_rebuilds_its_model_in_full_precision(command):
    model = HybridClassifier(4, 3, n_qubits=np.int64(2), noise=np.linspace(0, 1, 5)[1])
    trainer = pl.Trainer(max_epochs=1, precision="64-true", logger=False, enable_progress_bar=False)
    trainer.fit(model, SklearnData("iris", scaling="minmax"))
    trainer.save_checkpoint("model.ckpt")
    assert torch.load("model.ckpt", weights_only=True)["hybridqnn"]["format_version"] == 1
    loaded = HybridClassifier.load_from_checkpoint("model.ckpt")
    assert_same(loaded.state_dict(), model.state_dict())
    assert "Depolarizing(0.25)" in str(loaded.network.quantum.noisy_circuit)
    loss = trainer.test(model, SklearnData("iris", scaling="minmax"))[0]["test/loss"]
    assert f"test/loss {loss:.4f}" in command("test --ckpt_path model.ckpt")


def test_a_later_format_and_pickled_objects_are_refused(command, capsys):
    command("fit -c {}/identity.yaml --trainer.max_epochs=1")
    checkpoint = torch.load("runs/identity/version_0/checkpoints/last.ckpt")
    later = {"hybridqnn": checkpoint["hybridqnn"] | {"format_version": 2}}
    for change, message in [(later, "format version is 2"), ({"extra": Path()}, "tensors and plain data")]:
        torch.save(checkpoint | change, "changed.ckpt")
        with pytest.raises(SystemExit):
            command("test --ckpt_path changed.ckpt")
        assert message in capsys.readouterr().err


def test_runs_that_start_together_get_their_own_folders():
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(claim_version, [Path("runs")] * 64)) == list(range(64))


@pytest.mark.parametrize("options", [{"logger": False}, {"default_root_dir": "~/runs"}])
def test_no_run_shares_its_folder(options, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for _ in range(2):
        trainer = Trainer(max_epochs=1, enable_progress_bar=False, **options)
        trainer.fit(HybridClassifier(4, 3, n_qubits=2), SklearnData("iris"))
    found = sorted(path.as_posix() for path in Path().rglob("*.ckpt"))
    assert found == [f"runs/run/version_{i}/checkpoints/last.ckpt" for i in (0, 1)] and not Path("~").exists()


def fit_iris(epochs, **options):
    trainer = Trainer(max_epochs=epochs, enable_progress_bar=False, **options)
    trainer.fit(HybridClassifier(4, 3, n_qubits=2), SklearnData("iris"))


def test_further_checkpoints_of_a_run_without_a_logger_lie_in_its_folder():
    for _ in range(2):
        fit_iris(1, logger=False, callbacks=[ModelCheckpoint(filename="best", monitor="val/loss")])
    found = sorted(path.as_posix() for path in Path().rglob("best*.ckpt"))
    assert found == [f"runs/run/version_{i}/checkpoints/best.ckpt" for i in (0, 1)]


def test_last_is_the_last_epoch_beside_another_callbacks_save_last():
    fit_iris(3, callbacks=[ModelCheckpoint(monitor="epoch", mode="min", save_last=True)])
    epochs = {path.name: torch.load(path)["epoch"] for path in Path().rglob("*.ckpt")}
    assert epochs == {"epoch=0-step=2.ckpt": 0, "last.ckpt": 2}


@pytest.mark.filterwarnings("ignore:.*exists and is not empty")
def test_a_logger_with_a_fixed_folder_keeps_the_checkpoint_of_an_earlier_run():
    for epochs in (1, 2):
        fit_iris(epochs, logger=CSVLogger(".", "fixed", 0))
    epochs = {path.name: torch.load(path)["epoch"] for path in Path().rglob("*.ckpt")}
    assert epochs == {"last.ckpt": 0, "last-v1.ckpt": 1}


def test_another_split_of_the_same_rows_is_refused(command, capsys):
    command("fit -c {}/diabetes.yaml --trainer.name=run --trainer.callbacks=null --trainer.max_epochs=1")
    last = "--ckpt_path runs/run/version_0/checkpoints/last.ckpt"
    for line in ("test --data.split_seed=1", "fit --data.val_fraction=0.4", "robustness --data.split_seed=1"):
        with pytest.raises(SystemExit):
            command(f"{line} {last}")
        assert "not in the same split" in capsys.readouterr().err
    assert "test/r2" in command(f"test {last} --data.batch_size=7 --seed_everything=5")


@pytest.mark.parametrize("rows", [slice(None), slice(1, 30), slice(29, None, -1)])
def test_rows_added_deleted_or_reordered_are_refused_and_other_rows_are_not(rows):
    x, y = np.random.default_rng(0).random((40, 2)), np.arange(40) % 2
    state = ArrayData(x[:30], y[:30]).state_dict()
    ArrayData(x[30:], y[30:]).load_state_dict(state)
    for saved in (x, x.round(14)):
        with pytest.raises(ValueError, match="add, delete or move no rows"):
            ArrayData(saved[rows].copy(), y[rows]).load_state_dict(state)


def test_a_row_that_was_both_trained_on_and_held_out_may_come_again():
    x, y = np.arange(200.0)[:, None] % 4, np.arange(200) % 2
    data = ArrayData(x[:50], y[:50])
    data.load_state_dict(state := ArrayData(x, y).state_dict())
    assert data.feature_scale is state["feature_scale"]


def test_a_full_disk_keeps_the_old_file(monkeypatch):
    def fill(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically("last.ckpt", b"old")
    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OSError, match="cannot write last.ckpt: No space"):
        write_atomically("last.ckpt", b"new")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"last.ckpt": "old"}


def test_a_checkpoint_of_the_first_format_gives_its_outputs_and_resumes(command):
    assert torch.load(FIRST_FORMAT, weights_only=True)["hybridqnn"]["format_version"] == 1
    x = torch.tensor([[-1.0, 1.0, -1.5, -1.5], [1.0, 0.0, 1.0, 1.5]], dtype=torch.float64)
    recorded = [
        [0.844748331213, -0.569466069594, -1.387391451288],
        [-1.541048386483, -0.576734993646, 0.213974209045],
    ]
    outputs = HybridClassifier.load_from_checkpoint(FIRST_FORMAT)(x)
    np.testing.assert_allclose(outputs.detach(), recorded, rtol=0, atol=1e-10)
    shutil.copy(FIRST_FORMAT, "old.ckpt")
    assert "test/loss 0.4333, test/accuracy 0.9667" in command(
        "test --ckpt_path old.ckpt --trainer.name=test"
    )
    command("fit --ckpt_path old.ckpt --trainer.max_epochs=11")
    assert torch.load("runs/run/version_0/checkpoints/last.ckpt", weights_only=True)["global_step"] == 22


def test_a_checkpoint_names_no_folder_and_reads_only_the_config_of_its_run(command, tmp_path):
    trained = command("fit -c {}/identity.yaml --trainer.callbacks=null --trainer.max_epochs=1")
    Path("models").mkdir()
    moved = Path("runs/identity/version_0/checkpoints/last.ckpt").rename("models/mine.ckpt")
    assert tmp_path.name.encode() not in moved.read_bytes()
    Path("config.yaml").write_text("editor: of another program")
    assert command(f"test --ckpt_path {moved}").split(" | ")[0] in trained


def test_a_trained_strength_does_not_silently_replace_a_given_one(command, capsys):
    line = f"test --ckpt_path {shutil.copy(FIRST_FORMAT, 'old.ckpt')} --model.noise=1"
    with pytest.raises(SystemExit):
        command(line)
    assert "would replace noise=1.0" in capsys.readouterr().err
    assert "test/accuracy 0.3333" in command(f"{line} --model.trainable_noise=false")


CALL = {"class_path": "logging.FileHandler", "init_args": {"filename": "made.txt"}}


@pytest.mark.parametrize(
    "given", [CALL, json.dumps(CALL), "this.Module", {"class_path": "hybridqnn.training.run.Run"}]
)
def test_a_checkpoints_settings_call_only_what_builds_a_model(given, command, capsys):
    checkpoint = torch.load(Path(__file__).with_name("format_1.ckpt"), weights_only=True)
    checkpoint["hyper_parameters"]["rotations"] = given
    torch.save(checkpoint, "received.ckpt")
    with pytest.raises(ValueError, match="would call"):
        HybridClassifier.load_from_checkpoint("received.ckpt")
    with pytest.raises(SystemExit):
        command("test --ckpt_path received.ckpt")
    assert "would call" in capsys.readouterr().err and not Path("made.txt").exists()


def downloaded(**config):
    Path("download/checkpoints").mkdir(parents=True)
    Path("download/config.yaml").write_text(yaml.safe_dump(config))
    return shutil.copy(FIRST_FORMAT, "download/checkpoints/last.ckpt")


@pytest.mark.parametrize(
    "config",
    [
        {"trainer": {"callbacks": [CALL]}},
        {"trainer": {"callbacks": ["this.Callback"]}},
        {"trainer": {"callbacks": "download/config.yaml"}},
        {"trainer": {"logger": "CSVLogger"}},
        {
            "trainer": {
                "callbacks": {
                    "class_path": "hybridqnn.training.LandscapeMonitor",
                    "init_args": {"loss": "os.link"},
                }
            }
        },
        {
            "data": {
                "class_path": "hybridqnn.training.ArrayData",
                "init_args": {"features": CALL, "targets": []},
            }
        },
    ],
)
def test_the_config_beside_a_checkpoint_runs_no_code(config, command, capsys):
    with pytest.raises(SystemExit):
        command(f"test --ckpt_path {downloaded(**config)}")
    assert "name it: --config" in capsys.readouterr().err
    assert not Path("made.txt").exists() and "this" not in sys.modules


def test_the_config_beside_a_checkpoint_does_not_choose_where_to_write(command):
    path = downloaded(output="script.py", trainer={"default_root_dir": "elsewhere", "name": "../../mine"})
    assert command(f"predict --ckpt_path {path}").endswith(" runs/mine/version_0/predictions.csv")


class Own(pl.Callback):
    def on_test_start(self, trainer, pl_module):
        Path("made.txt").touch()


def test_a_config_that_is_named_is_trusted(command):
    path = downloaded(trainer={"callbacks": [{"class_path": f"{__name__}.Own"}]})
    with pytest.raises(SystemExit):
        command(f"test --ckpt_path {path}")
    command(f"test --config download/config.yaml --ckpt_path {path}")
    assert Path("made.txt").exists()
