# Chosen on validation data. docs/results.md has its scores.
data:
  graph: minesweeper
  split: given
spectrum:
  k: 500
model:
  propagate: residual
  layers: 10
  norm: batch
  p_prop: 0.15
  convolution: sage
  input_layer: true
  label_inputs: 0.8
  width: 32
train:
  lr: 0.03
  weight_decay: 0.2
  epochs: 400
  patience: 400
  metric: roc_auc
  optimiser: adamw
  warmup: 5
