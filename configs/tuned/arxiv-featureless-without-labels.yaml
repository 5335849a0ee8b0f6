# Chosen on validation data. docs/results.md has its scores.
data:
  graph: ogbn-arxiv
  split: first
  features: []
spectrum:
  k: 5000
model:
  propagate: residual
  width: 96
  norm: batch
  p_prop: 0.2
  spectral_layers: 0
  degree_inputs: true
  eigenvector_inputs: true
  layers: 2
train:
  lr: 0.06
  weight_decay: 0.3
  epochs: 80
  patience: 80
  optimiser: adamw
  beta2: 0.9
  warmup: 2
