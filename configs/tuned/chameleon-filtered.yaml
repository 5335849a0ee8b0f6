# Chosen on validation data. docs/results.md has its scores.
data:
  graph: chameleon-filtered
  split: given
spectrum:
  k: 500
model:
  propagate: residual
  layers: 6
  width: 256
  norm: none
  p_feat: 0.3
  p_prop: 0.2
  root: false
  skip: false
train:
  lr: 0.003
  weight_decay: 0.001
  epochs: 150
  patience: 150
