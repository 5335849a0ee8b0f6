# A quick run on the built-in generated graph.
data:
  graph: demo
  split: random
spectrum:
  k: 500
model:
  propagate: hidden
  norm: layer
  layers: 1
  heads: 2
  width: 64
  p_tran: 0.1
  p_feat: 0.1
  p_prop: 0.1
train:
  lr: 0.01
  weight_decay: 0
  epochs: 200
  patience: 200
  seeds: 1
