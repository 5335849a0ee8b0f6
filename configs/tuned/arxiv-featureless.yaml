# Chosen on validation data. docs/results.md has its scores.
data:
  graph: ogbn-arxiv
  split: first
  features: []
spectrum:
  k: 5000
model:
  propagate: residual
  layers: 1
  width: 96
  norm: batch
  p_prop: 0.4
  input_layer: true
  spectral_layers: 0
  degree_inputs: true
  eigenvector_inputs: true
  label_inputs: 0.7
  label_propagation: 0.8
  smoothing: 0.3
train:
  lr: 0.03
  weight_decay: 0.1
  epochs: 110
  patience: 110
  optimiser: adamw
  beta2: 0.9
  warmup: 2
