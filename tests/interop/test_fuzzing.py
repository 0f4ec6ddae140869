"""Damaged files and programs: each gives the right result, or one error that says where the fault is."""

import io
import random
import re
from collections import Counter

import numpy as np
import pytest
from qiskit import qasm2, qasm3
from qiskit import quantum_info as qi

import hybridqnn as hq
from hybridqnn.training.archives import Archive
from hybridqnn.training.tables import Table

ROUNDS = 300


def damaged(parts, spares, rng):
    """With one to three parts dropped, replaced or added."""
    parts = list(parts)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(parts))
        parts[at : at + rng.randint(0, 1)] = rng.choices(spares, k=rng.randint(0, 1))
    return parts


def outcomes(attempt, names_the_fault, rounds=ROUNDS):
    """Each attempt checks its own result. Both outcomes must occur, or the damage tests nothing."""
    seen = Counter()
    for seed in range(rounds):
        try:
            attempt(random.Random(seed))
            seen["read"] += 1
        except ValueError as error:
            assert re.search(names_the_fault, str(error)), (seed, error)
            seen["refused"] += 1
    assert min(seen["read"], seen["refused"]) >= rounds // 50, seen


@pytest.mark.parametrize(("delimiter", "mark"), [",.", ";,", "\t."])
def test_damage_to_a_table_never_reaches_its_other_rows(tmp_path, delimiter, mark):
    path, spares = tmp_path / "data.csv", [*",;\t|\"'\n\r .-+eE019x\0−\ufeff٣²", "nan", "NA", "1e999", "000"]

    def attempt(rng):
        rows = [[*(round(rng.gauss(0, 99), 2) for _ in "ab"), rng.choice(["up", "down"])] for _ in range(8)]
        lines = [delimiter.join(map(str, row)).replace(".", mark) + "\n" for row in [["a", "b", "y"], *rows]]
        at = rng.randrange(len(lines))
        lines[at] = "".join(damaged(lines[at], spares, rng))
        path.write_bytes("".join(lines).encode())
        table = Table(path, ["a", "b", "y"])
        features = table.numbers(["a", "b", *set(table.columns) - set("aby")])
        found = [[*x, y] for x, y in zip(features.tolist(), table.labels("y"), strict=True)]
        before, after = rows[: max(at - 1, 0)], rows[at:]
        assert found[: len(before)] == before and found[len(found) - len(after) :] == after
        assert len(found) == len(rows)
        cells = lines[at].replace(mark, ".").split(delimiter)
        if at and all(re.fullmatch(r"-?[0-9]+\.[0-9]{1,2}", cell) for cell in cells[:2]):
            assert found[at - 1][:2] == list(map(float, cells[:2]))

    outcomes(attempt, "data.csv")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive(tmp_path, save):
    path, arrays = tmp_path / "data.npz", {"features": np.arange(6.0).reshape(3, 2), "targets": list("aba")}
    save(clean := io.BytesIO(), **arrays)

    def attempt(rng):
        content = bytearray(clean.getvalue())
        content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content[: rng.randrange(10 * len(content))])
        archive = Archive(path)
        np.testing.assert_equal({"features": archive.features(), "targets": archive.targets()}, arrays)

    outcomes(attempt, "data.npz")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arrays_of_any_kind_and_shape(tmp_path):
    path = tmp_path / "data.npz"
    dtypes = ["?", "i1", "u8", "f2", ">f8", "g", "c8", "U4", "S4", "M8[s]", "V8", "i4,i4"]

    def attempt(rng):
        shape = rng.choices([0, 1, 2, 2, 3], k=rng.randint(0, 3))
        values = np.reshape(rng.choices([0, 1, 1, 0.5, -3, 1e30, np.inf], k=np.prod(shape, dtype=int)), shape)
        stored = values.astype(rng.choice(dtypes))
        np.savez(path, features=stored, targets=stored, states=stored)
        archive = Archive(path)
        found = rng.choice([archive.features, archive.states, lambda: archive.targets(are_classes=True)])()
        assert len(found) == len(stored)
        if stored.dtype.kind in "US":
            assert found.ravel().tolist() == stored.astype(str).ravel().tolist()
        else:
            np.testing.assert_allclose(found.ravel() * 1.0, stored.ravel() * 1.0, rtol=1e-15)

    outcomes(attempt, "data.npz")


PROGRAMS = {
    2: """OPENQASM 2.0 ; include "qelib1.inc" ; gate g ( t ) a , b { rx ( t / 2 ) a ; cx a , b ; } qreg q [ 2 ] ;
        creg c [ 2 ] ; h q ; g ( pi * 0.3 ) q [ 1 ] , q [ 0 ] ; barrier q ; ry ( - 1 ) q [ 0 ] ; measure q -> c ;""",
    3: """OPENQASM 3 ; include "stdgates.inc" ; input float w ; qubit [ 2 ] q ; bit [ 2 ] c ; h q ;
        ctrl @ rx ( w / 2 ) q [ 1 ] , q [ 0 ] ; inv @ ry ( - 1 ) q [ 0 ] ; c = measure q ;""",
}


@pytest.mark.parametrize("version", PROGRAMS)
def test_a_damaged_program(version):
    tokens = PROGRAMS[version].split()
    spares = [
        *tokens,
        "0",
        "1e999",
        "99999999999",
        "reset",
        "opaque",
        "$1",
        "ln",
        "pow",
        "\0",
        "é",
        "//",
        '"',
    ]

    def attempt(rng):
        at = rng.randrange(len(tokens))
        if rng.random() < 0.5:  # a number for a number, which mostly gets past the syntax
            at = rng.choice([i for i, token in enumerate(tokens) if token[0].isdigit()])
            changed = [rng.choice(["0", "1", "2", "3", "0.5", "1 / 0", "1e999", "99999999999", "- 1"])]
        else:
            changed = damaged(tokens[at : at + 3], spares, rng) if at < len(tokens) - 2 else []
        text = " ".join(tokens[:at] + changed + tokens[at + (1 if len(changed) == 1 else 3) :])
        circuit = hq.from_qasm(text)
        weight = [0.7] * circuit.n_weights
        ours = hq.QuantumLayer(circuit).double().density_matrix(weight=weight).detach()
        theirs = (qasm2 if version == 2 else qasm3).loads(text)
        theirs = theirs.assign_parameters([0.7] * theirs.num_parameters).remove_final_measurements(False)
        np.testing.assert_allclose(ours, qi.DensityMatrix(theirs).reverse_qargs().data, atol=1e-10)

    outcomes(attempt, "QASM|finite|measurement|qubits", rounds=100)
