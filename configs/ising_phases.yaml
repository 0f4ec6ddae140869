# Quantum data: tell the phase of a transverse-field Ising ring from its ground state, by measuring one wire.
model:
  class_path: StateClassifier
  init_args:
    n_qubits: 6
    n_layers: 3
    channel: Depolarizing
    noise: 0.01
    lr: 0.05
data:
  class_path: IsingPhaseData
  init_args:
    n_qubits: 6
    n_states: 120
trainer:
  name: ising_phases
  max_epochs: 30
  callbacks: [QFIMMonitor, GradientVarianceMonitor]
