# The digits, through an unchanged TorchQuantum model under gate noise and readout error.
# Needs the torchquantum extra. For your own model, put its class under `module`.
model:
  class_path: Classifier
  init_args:
    network:
      class_path: hybridqnn.from_torchquantum
      init_args:
        module:
          class_path: hybridqnn.interop.torchquantum.example.Digits
          init_args:
            n_wires: 4
            n_blocks: 2
        noise:
          - class_path: hybridqnn.AfterGate
            init_args:
              channel:
                class_path: hybridqnn.Depolarizing
                init_args: {p: 0.005}
          - class_path: hybridqnn.Readout
            init_args: {p1_given_0: 0.01, p0_given_1: 0.03}
    lr: 0.02
data:
  class_path: SklearnData
  init_args:
    name: digits
    scaling: minmax
trainer:
  name: torchquantum
  max_epochs: 30
  callbacks: [QFIMMonitor, GradientVarianceMonitor]
