# Noise that rises during training, from small first angles, and a test under twice the noise that was trained for.
model:
  class_path: HybridClassifier
  init_args:
    n_qubits: 4
    n_layers: 4
    init: small_angles
    channel: Depolarizing
    noise: 0.1
    lr: 0.03
data:
  class_path: SklearnData
  init_args:
    name: wine
    scaling: minmax
    batch_size: 16
trainer:
  name: noise_schedule
  max_epochs: 20
  callbacks:
    - class_path: NoiseSchedule
      init_args: {start: 0.0, end: 1.0, epochs: 10}
    - class_path: EvaluationNoise
      init_args: {scale: 2.0, stages: test}
    - class_path: QFIMMonitor
