"""One translator per simulator, named as in `rows.PEERS`.

Each has some of the tasks `step` (loss and all gradients), `forward` and `qfim`. A task takes a workload and
a dtype name, times the call, and returns the results under names that all simulators share.
"""
