# HQNET's identity learning: minimise 1 - p(0...0) under amplitude damping, by 50 Adam steps.
model:
  class_path: IdentityLearning
  init_args:
    n_qubits: 6
    n_layers: 5
    observable: projector
    scope: global
    channel: AmplitudeDamping
    noise: 0.05
    lr: 0.1
    steps_per_epoch: 5
trainer:
  name: identity
  max_epochs: 10
  callbacks: [QFIMMonitor, GradientVarianceMonitor]
