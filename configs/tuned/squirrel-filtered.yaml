# Chosen on validation data. docs/results.md has its scores.
data:
  graph: squirrel-filtered
  split: given
spectrum:
  k: 0
model:
  propagate: residual
  layers: 6
  width: 64
  norm: batch
  p_feat: 0.8
  p_prop: 0.4
  spectral_layers: 0
  degree_inputs: true
train:
  lr: 0.01
  weight_decay: 0.0002
  epochs: 100
  patience: 100
  warmup: 5
