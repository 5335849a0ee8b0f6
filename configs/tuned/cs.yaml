# Chosen on validation data. docs/results.md has its scores.
data:
  graph: CS
  split: fixed
  normalise_features: true
spectrum:
  k: 0
model:
  propagate: residual
  layers: 1
  width: 128
  p_feat: 0.2
  p_prop: 0.5
  convolution: sage
  input_layer: true
  spectral_layers: 0
  label_inputs: 0.5
  norm: layer
train:
  lr: 0.01
  weight_decay: 1.0
  epochs: 100
  patience: 100
  optimiser: adamw
  warmup: 5
