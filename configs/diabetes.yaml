# Regression: the progress of diabetes after a year, from ten measurements.
model:
  class_path: HybridRegressor
  init_args:
    n_qubits: 4
    n_layers: 2
    channel: Depolarizing
    noise: 0.02
    lr: 0.01
data:
  class_path: SklearnData
  init_args:
    name: diabetes
    scaling: minmax
    batch_size: 32
trainer:
  name: diabetes
  max_epochs: 30
  callbacks: [QFIMMonitor, GradientVarianceMonitor]
