# The ground state of the critical transverse-field Ising ring, with noise around every gate of the ansatz.
model:
  class_path: IsingGroundState
  init_args:
    n_qubits: 6
    n_layers: 6
    ansatz: ising_ansatz
    field: 1.0
    channel: Depolarizing
    placement: Interleaved
    noise: 0.001
    lr: 0.05
    steps_per_epoch: 20
trainer:
  name: ising
  max_epochs: 15
  precision: 64-true
  callbacks: [QFIMMonitor, GradientVarianceMonitor]
