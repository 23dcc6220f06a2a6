# The paper's form: one label for each superpoint, and no per-point layers.
model: spg
model_args:
  local: []
  refine: []
  embedding: [64, 64, 128, 128, 256]
  sample: 128
  filter_widths: [32, 128, 64]
  filters: matrix
  rounds: 10
regularization: 0.02
