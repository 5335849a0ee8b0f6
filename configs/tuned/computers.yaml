# Chosen on validation data. docs/results.md has its scores.
data:
  graph: Computers
  split: fixed
spectrum:
  k: 500
model:
  propagate: residual
  layers: 3
  width: 128
  norm: batch
  p_feat: 0.3
  p_prop: 0.5
  root: false
  input_layer: true
train:
  lr: 0.01
  weight_decay: 0.5
  epochs: 200
  patience: 200
  optimiser: adamw
  warmup: 5
