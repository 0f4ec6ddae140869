"""A user's own files: reading them as people save them, and predicting on new ones."""

import csv
import io

import numpy as np
import pytest
import torch

from hybridqnn.cli import main
from hybridqnn.training import FileData, HybridClassifier, SklearnData, StateFileData, Trainer

FEATURES = np.random.default_rng(0).normal(size=(30, 3)).round(2) + np.arange(30)[:, None] % 3 * [1, 1000, -1]
CLASSES = ["=1+1", "Grün, hell", "red"]
HEADER = ["width", "weight", "depth", "kind"]
ROWS = [[*(f"{value:.2f}" for value in row), CLASSES[i % 3]] for i, row in enumerate(FEATURES)]


def as_text(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def with_numbers(change):
    return [HEADER, *([*map(change, row[:3]), row[3]] for row in ROWS)]


def with_cell(row, column, cell):
    """`row` counts as a spreadsheet does."""
    rows = [list(each) for each in [HEADER, *ROWS]]
    rows[row - 1][column] = cell
    return as_text(rows)


@pytest.fixture
def read(tmp_path):
    def read(text, target="kind", **options):
        (path := tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return FileData(path, target, **options)

    return read


CLEAN = as_text([HEADER, *ROWS])
COMMAS = with_numbers(lambda cell: cell.replace(".", ","))
FORMS = {
    "clean": CLEAN,
    "tabs": as_text([HEADER, *ROWS], "\t"),
    "decimal commas": as_text(COMMAS, ";"),
    "decimal commas in quotes": as_text(COMMAS),
    "thousands": as_text(with_numbers(lambda cell: f"{float(cell):,.2f}")),
    "German thousands": as_text(
        with_numbers(lambda c: f"{float(c):_.2f}".translate({46: ",", 95: "."})), ";"
    ),
    "typeset": as_text(with_numbers(lambda c: f"{float(c):_.2f}".replace("_", "\u202f").replace("-", "−"))),
    "full width": as_text(with_numbers(lambda cell: "".join(chr(ord(each) + 0xFEE0) for each in cell))),
    "exponents": as_text(with_numbers(lambda cell: f"{float(cell):E}")),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": as_text([HEADER, *ROWS], "\t").encode("utf-16"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n \n"),
    "title": '"Parts" by kind, 2024\nTarget,kind\n\n' + CLEAN,
    "padded title": "sep=;\nKind;;;\n" + as_text(COMMAS, ";"),
    "letter case and spaces": as_text([["width", " weight", "depth ", " KIND "], *ROWS]),
    "all in quotes": as_text([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "empty columns": as_text([["", *row, "", ""] for row in [HEADER, *ROWS]]),
    "pandas index": as_text([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "target first": as_text([[row[3], *row[:3]] for row in [HEADER, *ROWS]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    data = read(FORMS[form])
    np.testing.assert_allclose(data.features, FEATURES, rtol=1e-14, atol=1e-14)
    assert data.classes == CLASSES
    assert data.targets.tolist() == [0, 1, 2] * 10


THREE_DIGITS = with_numbers(lambda cell: f"{abs(float(cell)) % 1 + 1:.3f}".replace(".", ","))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell(7, 1, ""), "row 7, column 'weight': the cell is empty"),
        ("Title\n\n" + with_cell(7, 3, " "), "row 9, column 'kind': the cell is empty"),
        *(
            (with_cell(4, 2, cell), f"row 4, column 'depth': '{cell}' is not a")
            for cell in ("n/a", "nan", "1e999")
        ),
        *((with_cell(4, 2, cell), "row 4, column 'depth'") for cell in ("1_000", "1,5", "5%", "1.2.3", "-")),
        *(
            (CLEAN.replace("red", cell), "row 4, column 'kind': .* stands for a missing label")
            for cell in ("#N/A", "NA", "<NA>", "NULL", "?", "-")
        ),
        (with_cell(5, 3, "Red"), "row 5, column 'kind': 'Red' is elsewhere written 'red'"),
        (CLEAN + "1,2,3,Total\n", "row 32, column 'kind': 'Total' is the only row of its class"),
        (CLEAN + "1,2\n", "row 32, column 'depth': the cell is empty"),
        (CLEAN + "1,5,2,3,red\n", "row 32, column 5: 'red' has no name"),
        (CLEAN + '1,2,3,"red\n1,2,3,red\n', "from row 32 on: a quotation mark is not closed"),
        (CLEAN + CLEAN, "row 32, column 'width': 'width' is not a"),
        ("1,2,3,red\n" + CLEAN, "row 1 holds data"),
        (with_cell(1, 3, "type"), "no column named 'kind'.*'depth', 'type'"),
        (with_cell(1, 0, "depth"), "two columns named 'depth'"),
        (as_text([["id", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]), "'id' only counts the rows"),
        (as_text(THREE_DIGITS, ";"), "row 2, column 'width'.*may have a decimal mark or a thousands mark"),
        (as_text([HEADER, *ROWS[::3]]), "only the class"),
        (as_text([HEADER]), "no rows"),
        ("\n", "is empty"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*set encoding"),
    ],
    ids=lambda value: value if len(value) < 80 else "",
)
def test_faults_are_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    assert read(as_text(THREE_DIGITS, ";"), decimal=",").features.max() < 2
    assert read(as_text(THREE_DIGITS, ";"), decimal=".").features.min() >= 1000
    assert read(CLEAN.encode("cp1252"), encoding="cp1252").classes == CLASSES
    assert read(CLEAN, features=["Depth", "width"]).features.tolist() == FEATURES[:, [2, 0]].round(2).tolist()
    assert read(CLEAN, ignore="weight").n_features == 2


def test_a_stray_comma_never_turns_decimals_into_thousands(read):
    rows = [[cell.replace(",", ".") for cell in row[:3]] + [row[3], "1,2"] for row in THREE_DIGITS]
    assert read(as_text(rows), ignore="1,2").features.max() < 2
    rows[4][0] = "1,5"
    with pytest.raises(ValueError, match="row 5, column 'width'"):
        read(as_text(rows), ignore="1,2")


def test_a_row_whose_class_is_spelt_like_the_target_is_not_the_header(read):
    rows = [["", *HEADER[:3], "Red"], *([-i, *row] for i, row in enumerate(ROWS[::-1]))]
    np.testing.assert_allclose(read(as_text(rows), "Red").features, FEATURES[::-1])


@pytest.mark.parametrize("classes", [["K", "Li", "Na"], ["Mild", "None", "Severe"], ["+", "-", "0"]])
def test_classes_that_only_look_like_gaps(read, classes):
    assert (
        read(as_text([HEADER, *([*row[:3], classes[i % 3]] for i, row in enumerate(ROWS))])).classes
        == classes
    )


def test_numeric_targets(read):
    def with_targets(cells, **options):
        return read(as_text([HEADER, *([*row[:3], cells[i % 3]] for i, row in enumerate(ROWS))]), **options)

    assert with_targets(["10", "2.0", "-1"]).classes == [-1, 2, 10]
    assert with_targets(["007", "7", "08"]).classes == ["007", "08", "7"]
    assert with_targets(["10", "2", "-1"], target_type="values").targets[:3, 0].tolist() == [10, 2, -1]
    assert with_targets(["10", "2.5", "-1"]).targets[:3, 0].tolist() == [10, 2.5, -1]
    assert read(CLEAN, ["width", "depth"], ignore="kind").n_outputs == 2
    for cells in (["1", "2", "NA"], ["1", "2", "None"], ["1.5", "2", "two"]):
        with pytest.raises(ValueError, match="row 4, column 'kind'"):
            with_targets(cells)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": FEATURES}, r"one array named features or x or data, but has \['a'\]"),
        ({"states": FEATURES}, "StateFileData"),
        ({"X": FEATURES * [1, np.nan, 1], "y": [0, 1] * 15}, r"X\[0, 1\] is nan"),
        ({"X": FEATURES * 1j, "y": [0, 1] * 15}, "real numbers"),
        ({"X": FEATURES, "y": [0, 1]}, "as many rows"),
        ({"X": FEATURES, "y": np.array([None] * 30)}, "not an NPZ file of numbers and text"),
    ],
)
def test_faults_in_archives_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        FileData(tmp_path / "data.npz")


class Folder:
    """Runs the command line on files in one folder."""

    def __init__(self, path):
        self.path, self.checkpoint = path, path / "run/version_0/checkpoints/last.ckpt"

    def fit(self, model, data, *options):
        settings = [f"--trainer.default_root_dir={self.path}", "--trainer.enable_progress_bar=false"]
        sizes = ["--model.n_qubits=2", "--model.n_layers=1", "--trainer.max_epochs=2"]
        main(["fit", f"--model={model}", f"--data={data}", *options, *sizes, *settings])

    def run(self, command, *options):
        main([command, f"--ckpt_path={self.checkpoint}", *options])

    def write(self, name, text):
        (self.path / name).write_text(text, encoding="utf-8")
        return self.path / name

    def predict(self, path, option="--input"):
        self.run("predict", f"{option}={path}", f"--output={self.path / 'out.csv'}")
        with open(self.path / "out.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("trained"))
    path = folder.write("train.csv", CLEAN)
    folder.fit("HybridClassifier", "FileData", f"--data.path={path}", "--data.target=kind")
    with torch.no_grad():
        shift, spread = FileData(path, "kind").feature_scale
        model = HybridClassifier.load_from_checkpoint(folder.checkpoint)
        folder.probabilities = model((torch.tensor(FEATURES) - shift) / spread).softmax(-1).numpy()
    path.unlink()  # the checkpoint is enough
    return folder


@pytest.mark.parametrize("option", ["--input", "--data.path"])
def test_predict_on_a_new_file_with_other_columns_in_another_form(trained, option):
    rows = [
        ["DEPTH", "note", "width", "weight"],
        *([c, f"@{i}", a, b] for i, (a, b, c, _) in enumerate(COMMAS[1:8])),
    ]
    table = trained.predict(trained.write("new.csv", as_text(rows, ";")), option)
    probabilities = [[float(row[f"probability_{name}"]) for name in CLASSES] for row in table]
    np.testing.assert_allclose(probabilities, trained.probabilities[:7], atol=1e-6)
    shown = ["'=1+1", *CLASSES[1:]]
    assert [row["prediction"] for row in table] == [shown[i] for i in trained.probabilities[:7].argmax(-1)]
    assert [row["note"] for row in table] == [f"'@{i}" for i in range(7)]


def test_test_scores_every_row_of_a_new_file(trained, capsys):
    trained.run("test", f"--input={trained.write('held.csv', as_text([HEADER, *ROWS[1:12]]))}")
    accuracy = (trained.probabilities.argmax(-1) == np.arange(30) % 3)[1:12].mean()
    assert f"test/accuracy {accuracy:.4f}" in capsys.readouterr().out


def test_the_training_file_may_move_and_change_its_column_order(trained, capsys):
    trained.run("test", f"--data.path={trained.write('same.csv', CLEAN)}")
    trained.run(
        "test", f"--data.path={trained.write('turned.csv', as_text(r[::-1] for r in [HEADER, *ROWS]))}"
    )
    same, turned = (line.split("|")[0] for line in capsys.readouterr().out.splitlines())
    assert same == turned


@pytest.mark.parametrize(
    ("command", "option", "text", "message"),
    [
        ("predict", "--input", with_cell(1, 1, "mass"), "no column named 'weight'"),
        ("predict", "--input", with_cell(3, 0, ""), "row 3, column 'width': the cell is empty"),
        (
            "test",
            "--input",
            with_cell(3, 3, "blue"),
            "row 3, column 'kind': 'blue' is none of the model's classes",
        ),
        ("test", "--data.path", as_text([HEADER, *ROWS[:27]]), "give it as --input"),
        ("fit", "--input", CLEAN, "--input is for predict, test and validate"),
    ],
    ids=range(5),
)
def test_faults_in_new_files(trained, capsys, command, option, text, message):
    with pytest.raises(SystemExit):
        trained.run(command, f"{option}={trained.write('bad.csv', text)}")
    assert message in capsys.readouterr().err


def test_another_split_would_score_training_rows(trained, capsys):
    with pytest.raises(SystemExit):
        trained.run("test", f"--data.path={trained.write('same.csv', CLEAN)}", "--data.split_seed=1")
    assert "in the same split" in capsys.readouterr().err


def test_data_of_another_class_gets_the_checkpoints_scaling_and_columns(tmp_path):
    folder, iris = Folder(tmp_path), SklearnData("iris", scaling="minmax")
    rows = zip(iris.features.tolist(), iris.targets.tolist(), strict=True)
    text = as_text([[*iris.names["features"][::-1], "kind"], *([*x[::-1], iris.classes[y]] for x, y in rows)])
    options = f"--data.path={folder.write('iris.csv', text)}", "--data.target=kind"
    folder.fit("HybridClassifier", "FileData", *options)
    model = HybridClassifier.load_from_checkpoint(folder.checkpoint)
    trainer = Trainer(logger=False, enable_progress_bar=False)
    own, other = (
        trainer.test(model, data, ckpt_path=folder.checkpoint, verbose=False)
        for data in (FileData(tmp_path / "iris.csv", "kind"), iris)
    )
    assert own == other


def test_predictions_never_replace_the_input(trained):
    path = trained.write("precious.csv", CLEAN)
    with pytest.raises(SystemExit):
        trained.run("predict", f"--input={path}", f"--output={path}")
    assert path.read_text(encoding="utf-8") == CLEAN


def test_a_regressor_takes_whole_numbers_as_values_and_predicts_in_their_units(tmp_path):
    folder = Folder(tmp_path)
    np.savez(path := tmp_path / "data.npz", X=FEATURES.reshape(30, 3, 1), y=5000 + np.arange(30))
    folder.fit("HybridRegressor", "FileData", f"--data.path={path}")
    np.savez(path, X=FEATURES[:4])
    assert [4950 < float(row["prediction"]) < 5080 for row in folder.predict(path)] == [True] * 4


def test_quantum_states(tmp_path, capsys):
    folder, path = Folder(tmp_path), tmp_path / "states.npz"
    kets = np.eye(4)[[0, 3] * 10] * 1j
    np.savez(path, states=kets, targets=["up", "down"] * 10)
    folder.fit(
        "StateClassifier", "StateFileData", f"--data.path={path}", "--data.batch_size=1", "--model.lr=0.3"
    )
    folder.run("test", f"--input={path}")
    assert "test/accuracy 1.0000" in capsys.readouterr().out.splitlines()[-1]
    np.savez(path, states=[np.diag([0.1, 0, 0, 0.9]), np.diag([1, 0, 0, 0])])
    assert [row["prediction"] for row in folder.predict(path)] == ["down", "up"]
    np.savez(path, states=2 * kets, targets=[0, 1] * 10)
    with pytest.raises(ValueError, match=r"states\[0\] has norm 2"):
        StateFileData(path)


@pytest.mark.parametrize("gap", [" ", "nan", "NA"])
def test_a_missing_label_in_an_archive_is_no_class(tmp_path, gap):
    np.savez(tmp_path / "data.npz", features=np.eye(30), targets=["a", "b", gap] * 10)
    with pytest.raises(ValueError, match=r"targets\[2\].* missing label"):
        FileData(tmp_path / "data.npz")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ([[0.5, 0.7], [0.7, 0.5]], r"states\[7\] has the eigenvalue -0.2"),
        ([[0.5, 0.1j], [0.1j, 0.5]], r"states\[7\] is not Hermitian"),
        ([[0.5, 0], [0, 0.6]], r"states\[7\] has trace 1.1"),
    ],
)
def test_a_matrix_that_is_no_state_is_refused(tmp_path, state, message):
    states = np.array([[[0.5, 0.5j], [-0.5j, 0.5]]] * 10, dtype=np.complex64)
    np.savez(path := tmp_path / "states.npz", states=states, targets=[0, 1] * 5)
    assert StateFileData(path).n_features == 2
    states[7] = state
    np.savez(path, states=states, targets=[0, 1] * 5)
    with pytest.raises(ValueError, match=message):
        StateFileData(path)
