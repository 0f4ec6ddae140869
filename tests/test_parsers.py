"""The readers of Pauli strings and state labels, on random text: each reads it rightly or names it in an error."""

import random
from functools import reduce
from itertools import groupby

import numpy as np
import pytest

import hybridqnn as hq
from hybridqnn.circuits.paulis import anticommuting, format_string, parse_string

STRAYS = [*"xiQ-+*.,_{(", "", " ", "\n", "\t", "\0", "\xa0", "٣", "²", "Ｚ", "１"]
PAULIS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}


def texts(pieces, count, strays=0.1):
    generator = random.Random(0)
    for _ in range(count):
        pools = (STRAYS if generator.random() < strays else pieces for _ in range(generator.randrange(6)))
        yield "".join(map(generator.choice, pools))


def by_hand(text):
    """The letter on each wire, or None for what is no Pauli string."""
    letters = {}
    for word in text.split():
        runs = ["".join(run) for _, run in groupby(word, "0123456789".__contains__)]
        for letter, digits in zip(runs[::2], [*runs[1::2], ""], strict=False):
            if letter not in PAULIS or not 0 < len(digits) < 10 or int(digits) in letters:
                return {} if text.strip() == "I" else None
            letters[int(digits)] = letter
    return letters or None


def test_pauli_strings():
    pieces, read = [*"IXYZ07 ", "12345", *(f"{a}{wire} " for a in "IXYZ" for wire in range(8))], 0
    for text in texts(pieces, 20_000):
        if (letters := by_hand(text)) is None:
            with pytest.raises(ValueError) as error:
                parse_string(text)
            assert repr(text) in str(error.value)
        else:
            read += 1
            written = " ".join(f"{a}{wire}" for wire, a in sorted(letters.items()) if a != "I") or "I"
            assert format_string(parse_string(text)) == written
            assert hq.PauliChannel({text: 0.1}).n_wires == 1 + max(letters, default=0)
    assert 2000 < read < 18_000


def test_matrices_and_commutation_of_the_strings_read():
    words = list(dict.fromkeys(texts("IXYZ", 400, strays=0)))
    words, wires = [word for word in words if len(word) == 3], [2, 0, 5]
    written = [" ".join(f"{a}{wire}" for a, wire in zip(word, wires, strict=True)) for word in words]
    matrices = np.array([reduce(np.kron, (np.array(PAULIS[a]) for a in word)) for word in words])
    assert len(words) > 30
    np.testing.assert_array_equal([hq.PauliSum(text).matrix(wires) for text in written], matrices)
    commutators = matrices[:, None] @ matrices - matrices @ matrices[:, None]
    found = anticommuting([parse_string(text) for text in written])
    np.testing.assert_array_equal(found.toarray(), commutators.any((2, 3)))


def test_state_labels():
    eigenstates = {
        "0": ("Z", 1),
        "1": ("Z", -1),
        "+": ("X", 1),
        "-": ("X", -1),
        "r": ("Y", 1),
        "l": ("Y", -1),
    }
    readers = [lambda text: hq.Circuit(max(1, len(text)), text), hq.Projector, hq.purity]
    read = 0
    for text in dict.fromkeys(texts([*eigenstates], 250, strays=0.3)):
        if not text or set(text) - set(eigenstates):
            for reader in readers:
                with pytest.raises(ValueError) as error:
                    reader(text)
                assert repr(text) in str(error.value)
        else:
            read += 1
            measure = [f"{eigenstates[a][0]}{wire}" for wire, a in enumerate(text)]
            layer = hq.QuantumLayer(readers[0](text), [*measure, hq.Projector(text)]).double()
            assert layer().tolist() == pytest.approx([*(eigenstates[a][1] for a in text), 1])
            assert hq.fidelity(layer.density_matrix(), text).item() == pytest.approx(1)
    assert read > 30
