# Three kinds of wine, through a circuit transpiled onto a snapshot of IBM's 133-qubit Torino, with its gate,
# relaxation and readout errors. Only the four qubits in use are simulated. Needs: pip install ".[qiskit]"
model:
  class_path: HybridClassifier
  init_args:
    n_qubits: 4
    n_layers: 2
    ansatz: strongly_entangling
    backend: FakeTorino
    lr: 0.02
data:
  class_path: SklearnData
  init_args:
    name: wine
    batch_size: 16
trainer:
  name: device
  max_epochs: 20
  callbacks: [QFIMMonitor, GradientVarianceMonitor]
