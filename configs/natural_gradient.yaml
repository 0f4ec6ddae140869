# The Ising ground state under noise, by quantum natural gradient. The callback works with any other config too.
model:
  class_path: IsingGroundState
  init_args:
    n_qubits: 4
    n_layers: 4
    ansatz: ising_ansatz
    channel: Depolarizing
    noise: 0.01
    steps_per_epoch: 20
trainer:
  name: natural_gradient
  max_epochs: 10
  callbacks:
    - class_path: NaturalGradientCallback
      init_args: {lr: 0.1, damping: 0.1}
    - QFIMMonitor
