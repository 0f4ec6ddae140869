"""TensorCircuit-NG's DMCircuit under jax.jit, vmap and value_and_grad, at the fastest settings found.

Two choices make it up to two orders of magnitude faster than at its defaults on shallow circuits. cotengra
searches for the contraction order, and the network is closed on the probabilities that the loss needs, so that
the density matrix is never formed. The search is random, and its time counts towards the first call only.
Contracting gate by gate and scanning over layers were slower.
"""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import cotengra
import jax
import joblib
import numpy as np
import tensorcircuit as tc
from jax.experimental import serialize_executable
from tensornetwork import connect

from benchmarks.rows import KEPT_PROGRAMS
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import CHANNELS, THERMAL, Workload

# Halves the time to compile, and leaves the time to run as it is.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


def step(workload: Workload, dtype: str) -> Measurement:
    search = cotengra.ReusableHyperOptimizer(
        methods=["greedy", "kahypar"], minimize="combo", max_repeats=32, parallel=False
    )
    tc.set_contractor("custom", optimizer=search, preprocessing=True)
    return time_step(workload, dtype, _from_closed_network)


def _from_closed_network(circuit: tc.DMCircuit, workload: Workload) -> jax.Array:
    n = workload.n_qubits
    if not workload.batch:
        return circuit.amplitude("0" * n)[None]
    state = circuit.get_dm_as_quoperator()
    diagonals = [tc.gates.Gate(np.einsum("ij,jk->ijk", *[np.eye(2, dtype=tc.npdtype)] * 2)) for _ in range(n)]
    for diagonal, ket, bra in zip(diagonals, state.out_edges, state.in_edges, strict=True):
        connect(diagonal[0], ket)
        connect(diagonal[1], bra)
    probabilities = tc.contractor(list(state.nodes), output_edge_order=[node[2] for node in diagonals]).tensor
    bits = np.indices([2] * n, np.int8).reshape(n, -1)
    return (1 - 2 * bits) @ probabilities.reshape(-1).real


def time_step(
    workload: Workload, dtype: str, read: Callable[[tc.DMCircuit, Workload], jax.Array]
) -> Measurement:
    tc.set_backend("jax")
    tc.set_dtype({"float64": "complex128", "float32": "complex64"}[dtype])

    def sample(weight, strength, x):
        amplitudes = x / jax.numpy.linalg.norm(x) if workload.amplitudes else None
        circuit, superoperator = tc.DMCircuit(workload.n_qubits, inputs=amplitudes), cache(_superoperator)
        trained = None if strength is None else _superoperator("amplitude_damping", 1, strength[0])
        for name, wires, parameter in workload.operations(weight, x, [trained]):
            if name not in CHANNELS:
                getattr(circuit, name)(*wires, **({} if parameter is None else {"theta": parameter}))
            elif trained is None:
                with jax.ensure_compile_time_eval():
                    constant = superoperator(name, len(wires), parameter)
                circuit.apply_superoperator(constant, *wires)
            else:
                circuit.apply_superoperator(trained, *wires)
        return read(circuit, workload).real

    def loss(leaves):
        run = jax.vmap(sample, (None, None, 0)) if workload.batch else sample
        values = run(leaves["weight"], leaves.get("strength"), leaves.get("x"))
        return workload.loss(values), values

    @jax.jit
    def call(leaves):
        (_, values), gradients = jax.value_and_grad(loss, has_aux=True)(leaves)
        return gradients | {"values": values}

    leaves = jax.device_put(workload.arguments(dtype))
    program, seconds = _compiled(call, leaves, (repr(vars(workload)), dtype, read.__name__))
    return replace(measure(lambda: jax.block_until_ready(program(leaves))), first_seconds=seconds)


def _compiled(function: Callable, leaves: dict, key: tuple) -> tuple[Callable, float]:
    """The jitted function's program and the time that compiling it took, from the kept ones if it is there."""

    def compile_(key: tuple, versions: tuple) -> tuple[tuple, float]:
        start = time.perf_counter()
        program = function.lower(leaves).compile()
        seconds = time.perf_counter() - start
        return serialize_executable.serialize(program), seconds

    kept = joblib.Memory(os.environ.get(KEPT_PROGRAMS), verbose=0)
    program, seconds = kept.cache(compile_)(key, (jax.__version__, tc.__version__, cotengra.__version__))
    return serialize_executable.deserialize_and_load(*program), seconds


def _superoperator(name: str, n_wires: int, strength: float | jax.Array | None) -> jax.Array:
    match name:
        case "amplitude_damping":
            kraus = tc.channels.amplitudedampingchannel(strength, 1.0)[:2]
        case "depolarizing":
            kraus = tc.channels.isotropicdepolarizingchannel(strength * (1 - 4**-n_wires), n_wires)
        case "thermal_relaxation":
            kraus = tc.channels.thermalrelaxationchannel(THERMAL["t1"], THERMAL["t2"], THERMAL["duration"])
    return tc.channels.kraus_to_super_gate(kraus)
