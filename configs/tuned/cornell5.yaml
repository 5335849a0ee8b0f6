# Chosen on validation data. docs/results.md has its scores.
data:
  graph: Cornell5
  split: random
spectrum:
  k: 500
model:
  propagate: residual
  norm: batch
  p_feat: 0.4
  p_prop: 0.5
  neighbour_inputs: true
  layers: 2
  width: 32
train:
  lr: 0.01
  weight_decay: 0.001
  epochs: 100
  patience: 100
  warmup: 5
