# Ten classes of handwritten digits, through a noisy quantum layer between two linear maps.
model:
  class_path: HybridClassifier
  init_args:
    n_qubits: 6
    n_layers: 2
    encoding: angle
    n_inputs: 12
    bases: XYZ
    channel: Depolarizing
    noise: 0.02
    lr: 0.01
data:
  class_path: SklearnData
  init_args:
    name: digits
    scaling: minmax
trainer:
  name: digits
  max_epochs: 40
  callbacks: [QFIMMonitor, GradientVarianceMonitor]
