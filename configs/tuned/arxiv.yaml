# The settings of arxiv-featureless, with the features. They have not been tuned or scored on the real features.
data:
  graph: ogbn-arxiv
  split: first
spectrum:
  k: 5000
model:
  propagate: residual
  width: 96
  norm: batch
  p_prop: 0.3
  input_layer: true
  spectral_layers: 0
  degree_inputs: true
  eigenvector_inputs: true
  label_inputs: 0.7
  label_propagation: 0.8
  layers: 2
train:
  lr: 0.03
  weight_decay: 0.1
  epochs: 200
  patience: 200
  optimiser: adamw
  beta2: 0.9
  warmup: 2
