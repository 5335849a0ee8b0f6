# Chosen on validation data. docs/results.md has its scores.
data:
  graph: Physics
  split: fixed
spectrum:
  k: 0
model:
  propagate: residual
  layers: 4
  width: 32
  norm: batch
  p_prop: 0.3
  input_layer: true
  spectral_layers: 0
  degree_inputs: true
train:
  lr: 0.02
  weight_decay: 0.2
  epochs: 100
  patience: 100
  optimiser: adamw
  warmup: 5
