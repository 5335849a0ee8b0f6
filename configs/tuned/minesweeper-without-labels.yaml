# Chosen on validation data. docs/results.md has its scores.
data:
  graph: minesweeper
  split: given
spectrum:
  k: 0
model:
  propagate: residual
  layers: 18
  norm: batch
  p_prop: 0.35
  convolution: sage
  input_layer: true
  spectral_layers: 0
  width: 32
train:
  lr: 0.03
  weight_decay: 0.3
  epochs: 1000
  patience: 1000
  metric: roc_auc
  optimiser: adamw
  warmup: 5
