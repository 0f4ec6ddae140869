import builtins
import csv
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from sklearn.datasets import load_diabetes, load_iris
from tensorboard.plugins.hparams import metadata

import hybridqnn as hq
from hybridqnn import public
from hybridqnn.cli import main
from hybridqnn.engine.dense import backend as torch_backend
from hybridqnn.training import Classifier, HybridClassifier, SklearnData
from hybridqnn.training.run import Run

ROOT = Path(__file__).parents[2]
IRIS = "fit -c {}/digits.yaml --data.name=iris --model.n_qubits=2 --model.n_inputs=4 --trainer.callbacks=null"
LAST = "runs/digits/version_0/checkpoints/last.ckpt"


def evaluation_under(noise):
    return "QFIMMonitor,", f"{{class_path: EvaluationNoise, init_args: {{noise: {noise}}}}},"


def result(line, tag):
    return float(re.search(rf"{tag} (-?[\d.]+)", line)[1])


def test_digits_learn_on_the_kernels_and_the_events_read_back(command, events, monkeypatch):
    monkeypatch.delattr(torch_backend, "evaluate")
    line = command("fit --config {}/digits.yaml")
    assert result(line, "test/accuracy") >= 0.95
    assert line.endswith("tensorboard --logdir runs/digits/version_0")

    run = Path("runs/digits/version_0")
    log = events(run)
    steps = [event.step for event in log.Scalars("val/accuracy")]
    assert len(steps) == 40 and len(log.Tags()["scalars"]) <= 24
    for tag in log.Tags()["scalars"]:
        if tag.startswith(("qfim/", "gradient_variance/")):
            assert [event.step for event in log.Scalars(tag)] == steps
    assert [event.step for event in log.Histograms("qfim/log10_spectrum")] == steps
    for tag in ("qfim/spectrum", "gradient_variance/by_layer"):
        assert [event.step for event in log.Images(tag)] == steps
        first, last = (Image.open(io.BytesIO(log.Images(tag)[i].encoded_image_string)) for i in (0, -1))
        assert first.size == last.size and first.tobytes() != last.tobytes()

    model, x = HybridClassifier.load_from_checkpoint(LAST), SklearnData(scaling="minmax").tensors("train")[0]
    layer, inputs = model.network.quantum, model.network.encoder(x[:4].float())
    spectra = torch.linalg.eigvalsh(hq.qfim(layer, inputs)).flip(-1).numpy()
    raw = np.load(run / "qfim/network.quantum/epoch_0039.npz")["eigenvalues"]
    assert raw.dtype == np.float64
    np.testing.assert_allclose(raw, spectra, atol=1e-12)
    variances = np.load(run / "gradient_variance/network.quantum/epoch_0039.npz")
    for tag, expected in {
        "qfim/log10_trace": np.log10(spectra.sum(1).mean()),
        "qfim/log10_largest_eigenvalue": np.log10(spectra[:, 0].mean()),
        "qfim/epsilon_rank": (spectra > 1e-3).sum(1).mean(),
        "qfim/purity": hq.purity(layer.density_matrix(inputs)).mean().item(),
        "gradient_variance/log10_over_weights": np.log10(variances["over_weights"].mean()),
        "gradient_variance/log10_over_samples/layer_1": np.log10(variances["over_samples"][12:].mean()),
    }.items():
        assert log.Scalars(tag)[-1].value == pytest.approx(expected, rel=1e-5)

    (drawing,) = log.Tensors("circuit/text_summary")
    assert b"[Depolarizing(0.02)]" in drawing.tensor_proto.string_val[0]
    stored = log.PluginTagToContent("hparams")
    settings = metadata.parse_session_start_info_plugin_data(stored[metadata.SESSION_START_INFO_TAG]).hparams
    assert settings["noise"].number_value == 0.02 and settings["data/name"].string_value == "digits"
    columns = [
        info.name.tag
        for info in metadata.parse_experiment_plugin_data(stored[metadata.EXPERIMENT_TAG]).metric_infos
    ]
    assert columns[:2] == ["val/accuracy", "test/accuracy"] and set(columns) <= set(log.Tags()["scalars"])


def test_regression_predicts_in_the_targets_own_units(command):
    r2 = result(command("fit -c {}/diabetes.yaml --trainer.callbacks=null"), "test/r2")
    path = command("predict --ckpt_path runs/diabetes/version_0/checkpoints/last.ckpt").split()[-1]
    rows, predictions = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    truth = load_diabetes().target[rows.astype(int)]
    assert 1 - np.mean((predictions - truth) ** 2) / truth.var() == pytest.approx(r2, abs=1e-4)
    assert r2 > 0.35


def test_classes_are_predicted_by_name(command):
    accuracy = result(command(f"{IRIS} --trainer.max_epochs=20"), "test/accuracy")
    rows = list(
        csv.DictReader(Path(command(f"predict --ckpt_path {LAST}").split()[-1]).read_text().splitlines())
    )
    iris = load_iris()
    right = [row["prediction"] == iris.target_names[iris.target[int(row["row"])]] for row in rows]
    assert np.mean(right) == pytest.approx(accuracy, abs=1e-4)
    assert sum(float(rows[0][f"probability_{name}"]) for name in iris.target_names) == pytest.approx(1)


def test_identity_and_ground_state_reach_their_optimum_without_noise(command):
    small = "--model.n_qubits=4 --model.noise=0 --trainer.check_val_every_n_epoch=5"
    assert result(command(f"fit -c {{}}/identity.yaml {small}"), "val/cost") < 0.02
    assert (
        0 <= result(command(f"fit -c {{}}/ising.yaml {small} --trainer.max_epochs=10"), "val/excess") < 0.01
    )


def test_options_overrule_a_checkpoint_which_overrules_a_config_file(command):
    trained = result(command(f"{IRIS} --model.noise=0.3 --trainer.max_epochs=3"), "test/loss")
    assert result(command(f"test --ckpt_path {LAST}"), "test/loss") == trained
    assert result(command(f"test -c {{}}/digits.yaml --ckpt_path {LAST}"), "test/loss") == trained
    assert result(command(f"test --model.noise=0 --ckpt_path {LAST}"), "test/loss") != trained
    alone = Path(LAST).rename("alone.ckpt")
    assert result(command(f"test --ckpt_path {alone}"), "test/loss") == trained
    assert "untrained" in command("validate -c {}/identity.yaml")


def test_any_network_can_be_written_in_yaml(command):
    def build(class_path, **init_args):
        return {"class_path": class_path, "init_args": init_args}

    circuit = build(
        "hybridqnn.templates.strongly_entangling", n_qubits=3, n_layers=1, encoding="angle", n_inputs=4
    )
    noise = build("hybridqnn.AfterGate", channel=build("hybridqnn.JointDepolarizing", p=0.1), gates=["cx"])
    model = build("Classifier", network=build("hybridqnn.QuantumLayer", circuit=circuit, noise=noise))
    Path("own.yaml").write_text(yaml.safe_dump({"model": model, "data": build("SklearnData", name="iris")}))
    trained = command("fit -c own.yaml --trainer.name=digits --trainer.max_epochs=1")
    assert "JointDepolarizing(0.1)" in str(Classifier.load_from_checkpoint(LAST).network.noisy_circuit)
    alone = Path(LAST).rename("alone.ckpt")
    assert result(command(f"test --ckpt_path {alone}"), "test/loss") == result(trained, "test/loss")


@pytest.mark.parametrize(("control", "count"), [("trained", 994), ("frozen", 970), ("removed", 910)])
def test_controls(control, count):
    model = Run([f"--config={ROOT}/configs/digits.yaml", f"--model.quantum={control}"]).model
    assert sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad) == count


def test_train_py_prints_a_config_that_reads_back():
    args = ["fit", "-c", ROOT / "configs/ising.yaml", "--model.n_qubits=3", "--print_config"]
    Path("printed.yaml").write_bytes(subprocess.check_output([sys.executable, ROOT / "train.py", *args]))
    main(["validate", "-c", "printed.yaml"])
    assert (
        yaml.safe_load(Path("runs/ising/version_0/config.yaml").read_text())["model"]["init_args"]["n_qubits"]
        == 3
    )


def test_the_command_lets_threads_sleep_before_torch_loads_and_an_import_sets_nothing():
    program = """if True:
        import os, sys
        os.environ.pop("OMP_WAIT_POLICY", None)
        from hybridqnn.cli import main
        assert "OMP_WAIT_POLICY" not in os.environ
        main(["--help"])
        assert os.environ["OMP_WAIT_POLICY"] == "passive" and "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_the_package_gives_every_name_that_public_imports():
    names = {name: each for name, each in vars(public).items() if not name.startswith("_")}
    assert {name: getattr(hq, name) for name in hq.__all__} == names and set(names) <= set(dir(hq))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--model.n_qbits=3", "model has no key 'n_qbits' .*the keys are .*n_qubits, n_layers"),
        ("--trainer.epochs=3", "trainer has no key 'epochs'.*max_epochs"),
        (("trainer:", "traner:"), "no key 'traner' .*trainer, model, data"),
        (
            ("QFIMMonitor,", "{class_path: QFIMMonitor, init_args: {prob: 3}},"),
            "no key 'prob' .*every_n_epochs",
        ),
        (("noise: 0.02", "noise: 0.02\n    noise: 0.3"), r"line \d+: 'noise' is given twice"),
        (("    name: digits", "   name: digits"), r"not valid YAML.*line \d+"),
        (("noise: 0.02", "noise:"), r"line \d+: 'noise' has no value"),
        (("noise: 0.02", "noise: null"), "model.noise: null is not allowed; .* 0.0"),
        (("max_epochs: 40", "num_nodes: null"), "trainer.num_nodes: null is not allowed"),
        (evaluation_under("{class_path: hybridqnn.BitFlip}"), "noise: .*BitFlip.* subclass of Rule"),
        (evaluation_under("[{class_path: AtEnd}]"), "noise: .*required: channel"),
        (evaluation_under("{class_path: AtEnd, init_args: {channel: 0.1}}"), "channel: .*of Channel.*0.1$"),
        (
            evaluation_under(
                "{class_path: AtEnd, init_args: {channel: {class_path: BitFlip, init_args: {p: 2}}}}"
            ),
            "between 0 and 1, got 2",
        ),
        ("--optimizer=hybridqnn.NaturalGradient", "callbacks.=NaturalGradientCallback"),
        ("--model.noise=1.5", "noise must be between 0 and 1, got 1.5"),
        ("--model.noise=much", "model.noise: .*float.*much"),
        ("--model.channel=Damping", "model.channel: .*'AmplitudeDamping'.*Damping$"),
        ("--model.bases=ZQ", "'X', 'Y', 'Z', got 'Q'"),
        ("--model=Hybrid", "no class is named 'Hybrid'"),
        ("--data.name=mnist", "data.name: .*'iris'.*mnist"),
        ("--data.val_fraction=0.9", "val_fraction=0.9 .*leave some"),
        ("--trainer.precision=65", "trainer.precision: .*'64-true'.*65"),
        ("--lr_scheduler=LinearLR", "needs an optimizer"),
        ("--ckpt_path=config.yaml", "config.yaml is not a checkpoint"),
    ],
)
def test_a_bad_config_gets_one_line(change, message, capsys):
    text = (ROOT / "configs/digits.yaml").read_text()
    Path("config.yaml").write_text(text if isinstance(change, str) else text.replace(*change))
    with pytest.raises(SystemExit) as stop:
        main(["fit", "-c", "config.yaml", *([change] if isinstance(change, str) else [])])
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2 and re.search(message, line) and not Path("runs").exists()


def test_evaluation_noise_takes_rules_in_yaml(command):
    rule = "{class_path: AtEnd, init_args: {channel: {class_path: Depolarizing, init_args: {p: 1}}}}"
    text = (ROOT / "configs/identity.yaml").read_text()
    for noise in (rule, f"[{rule}]"):
        Path("own.yaml").write_text(text.replace(*evaluation_under(noise)))
        assert result(command("test -c own.yaml --model.n_qubits=2"), "test/cost") == 0.75


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_unicode_in_any_locale(encoding, monkeypatch):
    def open_in_latin(file, mode="r", buffering=-1, encoding=None, *args, **kwargs):
        return real_open(
            file, mode, buffering, encoding or (None if "b" in mode else "latin-1"), *args, **kwargs
        )

    text = (ROOT / "configs/identity.yaml").read_text().replace("name: identity", "name: Schrödinger_ψ")
    Path("own.yaml").write_text(text, encoding)
    real_open = builtins.open
    monkeypatch.setattr(builtins, "open", open_in_latin)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    main(["validate", "-c", "own.yaml", "--trainer.enable_progress_bar=false"])
    saved = yaml.safe_load(Path("runs/Schrödinger_ψ/version_0/config.yaml").read_bytes())
    assert saved["trainer"]["name"] == "Schrödinger_ψ"


def test_a_run_without_a_logger_can_be_tested_and_refuses_another_circuit(command, capsys):
    trained = command(f"{IRIS} --trainer.max_epochs=1 --trainer.logger=false")
    line = "test --ckpt_path runs/digits/version_0/checkpoints/last.ckpt --trainer.logger=false"
    assert result(command(line), "test/loss") == result(trained, "test/loss")
    with pytest.raises(SystemExit):
        command(f"{line} --model.n_layers=3")
    assert "does not fit this model" in capsys.readouterr().err


@pytest.mark.parametrize(
    "option", ["max_steps=3", "check_val_every_n_epoch=2", "val_check_interval=3 --data.batch_size=20"]
)
def test_the_printed_validation_score_is_that_of_the_last_weights(option, command):
    trained = command(f"{IRIS} --trainer.max_epochs=3 --trainer.{option}")
    assert result(trained, "val/loss") == result(command(f"validate --ckpt_path {LAST}"), "val/loss")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit --model=HybridClassifier", "HybridClassifier needs data"),
        ("test --model=HybridClassifier --model.n_qubits=2", "needs data.*--input"),
        ("fit --model=HybridClassifier --data=IsingPhaseData", "holds quantum states.*got HybridClassifier"),
        ("fit --ckpt_path old.ckpt --trainer.max_epochs=2", "current_epoch=9.*max_epochs=2"),
        (
            f"{IRIS} --trainer.callbacks=EarlyStopping --trainer.callbacks.monitor=val/los",
            "val/los`.*val/loss",
        ),
    ],
)
def test_settings_that_do_not_go_together_get_one_line(line, message, command, capsys):
    shutil.copy(Path(__file__).with_name("format_1.ckpt"), "old.ckpt")
    with pytest.raises(SystemExit) as stop:
        command(line)
    assert stop.value.code == 2 and re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("test --data.scaling=standard", "trained with, minmax, got data.scaling=standard"),
        ("robustness --data.scaling=none", "trained with, minmax, got data.scaling=none"),
        ("fit --optimizer.lr=0.5", "optimizer .* lr is 0.001, got 0.5"),
        ("fit --optimizer=SGD", "Adam, got .*SGD"),
        ("fit --lr_scheduler.total_iters=9", "lr_scheduler .* total_iters is 5, got 9"),
        ("predict --data.batch_size=8 --trainer.limit_predict_batches=1", "all 30 rows, but got 8"),
    ],
)
def test_an_option_that_cannot_hold_beside_a_checkpoint_is_refused(line, message, command, capsys):
    command(f"{IRIS} --trainer.max_epochs=1 --optimizer=Adam --lr_scheduler=LinearLR")
    with pytest.raises(SystemExit, match="2"):
        command(f"{line} --ckpt_path {LAST}")
    assert re.fullmatch(f"error: .*{message}.*\n", capsys.readouterr().err)


def test_the_first_command_resumes_with_its_own_options_and_predict_always_writes(command):
    line = f"{IRIS} --data.scaling=none --optimizer=Adam --optimizer.eps=1e-7 --lr_scheduler=LinearLR"
    command(f"{line} --trainer.max_epochs=1")
    assert "test/accuracy" in command(f"{line} --trainer.max_epochs=2 --ckpt_path {LAST}")
    assert command(f"predict --ckpt_path {LAST} --return_predictions=false").startswith(
        "Wrote 30 predictions"
    )


def test_one_batch_stays_one_batch_whatever_was_imported_first():
    """These imports leave Lightning's Optional[Union[int, float]] in the other order."""
    code = (
        "import tensorboard.backend.event_processing.event_accumulator, torch, sklearn.datasets\n"
        "import hybridqnn.public\n"
        "from hybridqnn.training.run import Run\n"
        "trainer = Run(['--model=IdentityLearning', '--trainer.limit_train_batches=1']).trainer\n"
        "assert type(trainer.limit_train_batches) is int"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
