# Chosen on validation data. docs/results.md has its scores.
data:
  graph: tolokers
  split: given
spectrum:
  k: 0
model:
  propagate: residual
  layers: 4
  norm: batch
  p_prop: 0.3
  input_layer: true
  spectral_layers: 0
  degree_inputs: true
  width: 32
train:
  lr: 0.02
  weight_decay: 0.2
  epochs: 250
  patience: 250
  metric: roc_auc
  optimiser: adamw
  warmup: 5
