"""What `diagnose` found, and the report that says it in words."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from torch import Tensor

from ..circuits.instructions import ChannelOp, GateOp, LayerEnd
from ..circuits.measurements import State
from ..circuits.steps import does_nothing
from ..layers.base import Layer
from ..noise.readout import Readout
from ..noise.rules import plain_rules
from .expressibility import EntanglingCapability, Expressibility
from .limits import Limit
from .regime import Regime
from .resolution import Resolution
from .spectrum import epsilon_rank, rank

EPSILON = 1e-3
"""The ε-capacity counts the QFIM's eigenvalues above this."""

_WIDTH, _MARGIN, _MOST_NAMES = 100, 16, 6


class Step(NamedTuple):
    seconds: float
    bytes: int
    batch_size: int | None


class Spectra(NamedTuple):
    """QFIM eigenvalues at the layer's weights, with shape (inputs, M). The noisy ones may be out of reach."""

    noisy: Tensor | None
    noiseless: Tensor


class Idle(NamedTuple):
    """The `weights` that change no output, and those of them that leave even the noiseless state `still`."""

    weights: list[int]
    still: list[int] | None


class Scan(NamedTuple):
    """A limit under `noise`, with `labels` for the values on either side of it.

    `trial` names the rule that was tried, where the layer has no noise of its own.
    """

    limit: Limit
    labels: dict[float, str]
    noise: str
    trial: str | None = None


@dataclass(repr=False)
class Diagnosis:
    """A field is None where it could not be measured, and `missing` then says why. `str` gives the report.

    `layer` is a copy of the one that was measured. `own_gradient` is the cost's gradient at its weights. The
    values of `noise_limit` are factors on the noise, and those of `depth_limit` factors on the depth.
    """

    MEASURED: ClassVar = (
        *("step", "resolution", "own_gradient", "idle", "spectra", "regime", "lie_dimension"),
        *("expressibility", "entanglement", "noise_limit", "depth_limit"),
    )

    layer: Layer
    cost: str
    n_inputs: int
    step: Step | None = None
    resolution: Resolution | None = None
    own_gradient: Tensor | None = None
    idle: Idle | None = None
    spectra: Spectra | None = None
    regime: Regime | None = None
    lie_dimension: int | None = None
    expressibility: Expressibility | None = None
    entanglement: EntanglingCapability | None = None
    noise_limit: Scan | None = None
    depth_limit: Scan | None = None
    missing: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0

    def numbers(self) -> dict[str, float]:
        """The headline figures by name, for a table or a log. What was not measured is left out."""
        spectra, resolution = self.spectra, self.resolution
        noisy = None if spectra is None else spectra.noisy
        found = {
            "n_weights": len(self.layer.weight),
            "capacity": None if noisy is None else _mean(rank(noisy)),
            "epsilon_capacity": None if noisy is None else _mean(epsilon_rank(noisy, EPSILON)),
            "noiseless_capacity": spectra and _mean(rank(spectra.noiseless)),
            "lie_dimension": self.lie_dimension,
            "idle_weights": self.idle and len(self.idle.weights),
            "gradient_variance": resolution and resolution.variance.mean,
            "shots_needed": resolution and resolution.shots,
            "noise_scale_limit": self.noise_limit and self.noise_limit.limit.lost,
            "depth_scale_limit": self.depth_limit and self.depth_limit.limit.lost,
            "expressibility": self.expressibility and self.expressibility.divergence,
            "entangling_capability": self.entanglement and self.entanglement.mean,
            "step_seconds": self.step and self.step.seconds,
            "step_bytes": self.step and self.step.bytes,
        }
        return {k: v for k, v in found.items() if isinstance(v, int | float) and not math.isnan(v)}

    def __repr__(self) -> str:
        return "\n".join(
            textwrap.fill(
                text,
                _WIDTH,
                initial_indent=topic.ljust(_MARGIN),
                subsequent_indent=" " * _MARGIN,
                break_on_hyphens=False,
            )
            for topic, text in self._statements()
        )

    def _statements(self) -> Iterator[tuple[str, str]]:
        yield "Circuit", _circuit(self.layer)
        for topic, name, say in [
            ("Regime", "regime", _regime),
            ("Capacity", "spectra", _capacity),
            ("Lie algebra", "lie_dimension", _lie),
            ("Idle weights", "idle", _idle),
            ("Gradient", "resolution", _gradient),
            ("Shots", "resolution", _shots),
            ("Noise limit", "noise_limit", _noise_limit),
            ("Depth limit", "depth_limit", _depth_limit),
            ("Expressibility", "expressibility", _expressibility),
            ("Entanglement", "entanglement", _entanglement),
            ("Step", "step", _step),
        ]:
            found = getattr(self, name)
            yield topic, f"Not measured: {self.missing[name]}." if found is None else say(found, self)  # type: ignore[operator]


def noise_in_words(layer: Layer) -> str:
    """The different channels and any readout error, or their number; empty if there is no noise."""
    now = layer.strengths.as_numbers(layer.noisy_circuit).instructions
    ops = (op for op in now if isinstance(op, ChannelOp) and not all(map(does_nothing, op.steps())))
    readouts = (rule for rule in plain_rules(layer.circuit, layer.noise) if isinstance(rule, Readout))
    names = list(dict.fromkeys([*map(str, ops), *("readout error" for _ in readouts)]))
    return " and ".join(names) if len(names) < 3 else f"{len(names)} different channels"


def _circuit(layer: Layer) -> str:
    ops = layer.circuit.instructions
    gates, ends = (sum(isinstance(op, kind) for op in ops) for kind in (GateOp, LayerEnd))
    counts = {"qubit": layer.n_qubits, "layer": ends, "gate": gates, "weight": len(layer.weight)}
    parts = ", ".join(_counted(count, name) for name, count in counts.items() if count)
    return f"{parts}. Noise: {noise_in_words(layer) or 'none'}."


def _regime(regime: Regime, _: Diagnosis) -> str:
    text = f"{regime.name.capitalize()}: {regime.reason}."
    if regime.name != "noise-dominated" and regime.retained < 1 - 1e-9:
        text += f" Noise leaves {regime.retained:.3g} of the QFIM's largest eigenvalue."
    return text


def _capacity(spectra: Spectra, found: Diagnosis) -> str:
    numbers, count = found.numbers(), len(spectra.noiseless)
    text = f"QFIM rank {numbers['noiseless_capacity']:.4g} without noise"
    if spectra.noisy is not None and not spectra.noisy.equal(spectra.noiseless):
        text += f" and {numbers['capacity']:.4g} with it"
    text += f", for {_counted(len(found.layer.weight), 'weight')}."
    if spectra.noisy is not None:
        text += f" Eigenvalues above {EPSILON:g}: {numbers['epsilon_capacity']:.4g}."
    return f"{text} These are means over {count} inputs." if count > 1 else text


def _lie(dimension: int, found: Diagnosis) -> str:
    n = found.layer.n_qubits
    return (
        f"Dimension {_figure(dimension)} of a possible {_figure(4**n - 1)}. That bounds this circuit's "
        "noiseless rank; with fixed gates a deeper one may have a larger algebra. No pure state has a rank "
        f"above {_figure(2 ** (n + 1) - 2)}."
    )


def _idle(idle: Idle, found: Diagnosis) -> str:
    symbols, count = found.layer.circuit.weight_symbols, len(found.layer.weight)
    if not idle.weights:
        return f"0 of {count}: each weight changes some output."
    names = ", ".join(str(symbols[index]) for index in idle.weights[:_MOST_NAMES])
    more = f" and {len(idle.weights) - _MOST_NAMES} more" if len(idle.weights) > _MOST_NAMES else ""
    text = f"{len(idle.weights)} of {count} change no output: {names}{more}."
    if idle.still is None:
        return text
    unseen = len(idle.weights) - len(idle.still)
    return f"{text} Of these, {unseen} would show in other measurements, and {len(idle.still)} in none."


def _gradient(resolution: Resolution, found: Diagnosis) -> str:
    variance = resolution.variance
    inputs = "" if found.layer.input_shape is None else f" on {_counted(found.n_inputs, 'input')}"
    text = (
        f"Variance {variance.mean:.2e} ± {variance.standard_error:.0e} over {variance.n_samples} draws of the "
        f"weights, for {found.cost}{inputs}"
    )
    first, *later = variance.by_layer.values()
    text += f": {first:.1e} in the first layer and {later[-1]:.1e} in the last." if later else "."
    if found.own_gradient is not None:
        text += f" The mean square at the layer's own weights is {_mean(found.own_gradient**2):.1e}."
    return text


def _shots(resolution: Resolution, found: Diagnosis) -> str:
    needed = resolution.per_weight[~resolution.per_weight.isnan()]
    if math.isnan(resolution.shots):
        if isinstance(found.layer.measurements[0], State):
            return "Not measured: the layer returns a state, which shots do not give."
        return "Not measured: no weight that moves this cost drives a gate, so there is nothing to shift."
    if not len(needed):
        return f"No number is enough: 0 of {len(resolution.per_weight)} weights move this cost."
    samples = resolution.variance.n_samples * found.n_inputs
    rough = (
        f" From {samples} samples, that is good to about {math.sqrt(2 / samples):.0%}."
        if samples < 50
        else ""
    )
    return (
        f"To rise above the sampling noise, the gradient of the median weight needs {_whole(resolution.shots)} a "
        f"circuit, and that of the hardest {_whole(needed.max().item())}.{rough} The parameter-shift rule runs "
        f"{resolution.n_circuits} circuits for each input and basis."
    )


def _noise_limit(scan: Scan, _: Diagnosis) -> str:
    def at(factor: float) -> str:
        if not factor:
            return "without noise"
        label = scan.labels[factor]
        return f"at {scan.trial}({label})" if scan.trial else f"at {factor:.3g} times this noise, {label}"

    return _limit(scan.limit, at, "It cannot be made much stronger.")


def _depth_limit(scan: Scan, _: Diagnosis) -> str:
    def at(times: float) -> str:
        return "at this depth" if times == 1 else f"at {times:g} times this depth, {scan.labels[times]}"

    return _limit(scan.limit, at, "No deeper circuit was tried.")


def _limit(limit: Limit, at: Callable[[float], str], at_end: str) -> str:
    def needs(value: float) -> str:
        return f"{at(value)}, where it needs {_whole(limit.points[value].shots, 3)}"

    subject = f"With {_figure(limit.budget)} shots the median gradient is"
    late = " The time limit ended the search." if limit.timed_out else ""
    if limit.lost is None:
        return f"{subject} still resolved {needs(max(limit.points))}.{late or f' {at_end}'}"
    if limit.kept is None:
        return f"{subject} already lost {needs(limit.lost)}."
    return f"{subject} lost {needs(limit.lost)}. It is resolved {needs(limit.kept)}.{late}"


def _expressibility(found: Expressibility, _: Diagnosis) -> str:
    return (
        f"Divergence {found.divergence:.3g} from Haar-random states, which themselves give {found.floor:.2g} "
        f"on {len(found.fidelities)} pairs; lower is more expressive. The mean squared fidelity is "
        f"{found.frame_ratio:.3g} times Haar's."
    )


def _entanglement(found: EntanglingCapability, _: Diagnosis) -> str:
    return (
        f"Meyer–Wallach measure {found.mean:.3f} ± {found.standard_error:.3f}; product states have 0, "
        f"and Haar-random ones {found.haar:.3f}."
    )


def _step(step: Step, found: Diagnosis) -> str:
    batch = "" if step.batch_size is None else f" of a batch of {step.batch_size}"
    dtype, device = str(found.layer.weight.dtype).removeprefix("torch."), found.layer.weight.device
    return (
        f"{_figure(1000 * step.seconds)} ms and at most {_figure(step.bytes / 2**20)} MiB for the layer's "
        f"outputs and gradient{batch}, in {dtype} on {device}."
    )


def _figure(value: float, digits: int = 2) -> str:
    """A count in full, and a measured number to a few digits."""
    if not value < 1e7:
        return f"{value:.1e}" if value < 1e300 else "infinitely many"
    return f"{value if isinstance(value, int) else float(f'{value:.{digits}g}'):,.10g}"


def _whole(shots: float, digits: int = 2) -> str:
    return _figure(float(math.ceil(shots)) if shots < 1e7 else shots, digits)


def _counted(count: float, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _mean(values: Tensor) -> float:
    return values.double().mean().item()
