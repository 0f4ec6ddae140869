"""Steps and seconds to a target for the natural gradient, Adam and plain descent, as a Markdown table.

Each method's settings are tuned on three seeds, and then run on five others. Seconds are the steps times the
mean time of a step.
"""

import argparse
import json
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

import torch
from sklearn.datasets import load_iris
from torch import Tensor, nn

import hybridqnn as hq
from benchmarks.timing import measure

TUNING_SEEDS, SEEDS = range(5, 8), range(5)
LIMIT = 1000
REFRESH = 10
STEP_SIZES = [0.1, 0.2, 0.05, 0.5, 0.02, 1.0, 0.01, 2.0, 5.0]
PLAIN = [{"lr": lr} for lr in [*STEP_SIZES, 0.005, 0.002]]
DAMPED = [{"lr": lr, "damping": damping} for lr, damping in product(STEP_SIZES, [0.1, 0.01])]


def weights_of(optimizer: type) -> Callable[..., torch.optim.Optimizer]:
    return lambda layer, **settings: optimizer([layer.weight], **settings)


METHODS = {
    "Plain descent": (weights_of(torch.optim.SGD), PLAIN),
    "Adam": (weights_of(torch.optim.Adam), PLAIN),
    "Natural": (hq.NaturalGradient, DAMPED),
    "Natural, block": (partial(hq.NaturalGradient, form="block"), DAMPED),
    "Natural, diagonal": (partial(hq.NaturalGradient, form="diagonal"), DAMPED),
    "Natural, thrifty": (partial(hq.NaturalGradient, refresh_every=REFRESH, max_inputs=8), DAMPED),
}


@dataclass
class Problem:
    layer: hq.QuantumLayer
    loss: Callable[[], Tensor]  # of the next minibatch
    solved: Callable[[], bool]
    classical: list[torch.optim.Optimizer]


def ising_layer(ansatz: str) -> hq.QuantumLayer:
    circuit = getattr(hq.templates, ansatz)(4, 4)
    noise = hq.AfterLayer(hq.Depolarizing(0.01))
    return hq.QuantumLayer(circuit, hq.templates.ising_hamiltonian(4, 1.0), noise).double()


@cache
def lowest_energy(ansatz: str) -> float:
    """The best of 20 L-BFGS runs: under noise the exact ground energy is out of reach."""

    def minimum(layer: hq.QuantumLayer) -> float:
        optimizer = torch.optim.LBFGS([layer.weight], max_iter=300, line_search_fn="strong_wolfe")

        def closure() -> Tensor:
            optimizer.zero_grad()
            (energy := layer().sum()).backward()
            return energy.detach()

        optimizer.step(closure)
        return layer().item()

    with torch.random.fork_rng():
        torch.manual_seed(100)
        return min(minimum(ising_layer(ansatz)) for _ in range(20))


def ground_state(ansatz: str) -> Problem:
    """The critical Ising ring on 4 qubits, to within 1% of the lowest energy that the noisy circuit reaches."""
    layer, target = ising_layer(ansatz), 0.99 * lowest_energy(ansatz)
    return Problem(layer, lambda: layer().sum(), lambda: layer().item() <= target, [])


def classifier() -> Problem:
    """Iris in batches of 16, to a cross-entropy of 0.1 on all rows. Adam trains the linear head throughout."""
    x, y = map(torch.tensor, load_iris(return_X_y=True))
    x = (x - x.mean(0)) / x.std(0)
    circuit = hq.templates.hardware_efficient(4, 3, encoding="reupload")
    layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.Depolarizing(0.02)))
    model = nn.Sequential(layer, nn.Linear(4, 3)).double()

    def loss(rows: Tensor | slice) -> Tensor:
        return nn.functional.cross_entropy(model(x[rows]), y[rows])

    return Problem(
        layer,
        lambda: loss(torch.randperm(len(x))[:16]),
        lambda: loss(slice(None)).item() <= 0.1,
        [torch.optim.Adam(model[1].parameters(), lr=0.1)],
    )


TASKS = {
    "Ground state, `ising_ansatz`": partial(ground_state, "ising_ansatz"),
    "Ground state, `hardware_efficient`": partial(ground_state, "hardware_efficient"),
    "Classifier": classifier,
}


def start(task: str, method: str, settings: dict, seed: int) -> tuple[Callable[[], None], Callable[[], bool]]:
    """A function that takes a step, and one that says whether the target is reached."""
    torch.manual_seed(seed)
    problem = TASKS[task]()
    optimizers = [METHODS[method][0](problem.layer, **settings), *problem.classical]

    def step() -> None:
        problem.loss().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step, torch.no_grad()(problem.solved)


def steps_to_target(task: str, method: str, settings: dict, seed: int, limit: int = LIMIT) -> float:
    step, solved = start(task, method, settings, seed)
    for count in range(1, limit + 1):
        step()
        if solved():
            return count
    return math.inf


def tune(task: str, method: str) -> dict:
    """The settings with the lowest median of steps. A run is stopped once it cannot lower that."""
    best, chosen = LIMIT, METHODS[method][1][0]
    for settings in METHODS[method][1]:
        counts: list[float] = []
        for seed in TUNING_SEEDS:
            if counts.count(math.inf) <= len(TUNING_SEEDS) // 2:
                counts.append(steps_to_target(task, method, settings, seed, best))
        if (median := statistics.median(counts)) < best:
            best, chosen = int(median), settings
    return chosen


def count_steps() -> list[dict]:
    rows = []
    for task, method in product(TASKS, METHODS):
        settings = tune(task, method)
        steps = [steps_to_target(task, method, settings, seed) for seed in SEEDS]
        rows.append({"task": task, "method": method, "settings": settings, "steps": steps})
    return rows


def table_row(task: str, method: str, settings: dict, steps: list[float]) -> str:
    step, _ = start(task, method, settings, 0)
    seconds = measure(lambda: [step() for _ in range(REFRESH)]).seconds / REFRESH
    median = statistics.median(steps)
    cells = [
        task,
        method,
        ", ".join(f"{value:g}" for value in settings.values()),
        " ".join(f"{count:g}" for count in steps),
        f"{median:g}",
        f"{1000 * seconds:.2f}",
        f"{median * seconds:.3f}",
    ]
    return f"| {' | '.join(cells)} |".replace("inf", "–")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.natural_gradient", description=__doc__)
    parser.add_argument(
        "--steps", type=Path, help="a JSON file that keeps the step counts for the next timing"
    )
    path = parser.parse_args().steps
    rows = json.loads(path.read_text()) if path and path.exists() else count_steps()
    if path:
        path.write_text(json.dumps(rows))
    print("| Task | Method | lr, damping | Steps by seed | Median | ms a step | Seconds |")
    print("| --- " * 7 + "|")
    for row in rows:
        print(table_row(**row))


if __name__ == "__main__":
    main()
