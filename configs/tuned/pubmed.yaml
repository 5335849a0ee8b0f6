# Chosen on validation data. docs/results.md has its scores.
data:
  graph: PubMed
  split: balanced
spectrum:
  k: 500
model:
  propagate: residual
  layers: 1
  width: 64
  norm: batch
  p_feat: 0.1
  p_prop: 0.5
  convolution: sage
  input_layer: true
  label_shift: true
train:
  lr: 0.02
  weight_decay: 0.0005
  epochs: 120
  patience: 120
  warmup: 5
