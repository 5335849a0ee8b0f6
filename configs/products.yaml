# A residual model that trains on ogbn-products within --memory 12GB. It has not been tuned on the real data.
data:
  graph: ogbn-products
  split: first
spectrum:
  k: 500
model:
  propagate: residual
  layers: 3
  width: 64
  norm: layer
  p_feat: 0
  p_prop: 0.3
  spectral_layers: 1
train:
  lr: 0.01
  weight_decay: 0
  epochs: 300
  patience: 100
  seeds: 1
