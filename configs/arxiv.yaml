# The paper's settings for ogbn-arxiv. It reports ten seeds: add --seeds 10.
data:
  graph: ogbn-arxiv
  split: first
spectrum:
  k: 5000
model:
  propagate: hidden
  norm: layer
  layers: 1
  heads: 1
  width: 512
  p_tran: 0.1
  p_feat: 0.1
  p_prop: 0.1
train:
  lr: 0.001
  weight_decay: 0
  epochs: 2000
  patience: 200
  seeds: 1
