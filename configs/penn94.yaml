# The paper's settings for Penn94. It reports ten seeds: add --seeds 10.
data:
  graph: Penn94
  split: first
spectrum:
  k: 3000
  k_top: 3000
model:
  propagate: hidden
  norm: batch
  layers: 1
  heads: 1
  width: 64
  p_tran: 0
  p_feat: 0.4
  p_prop: 0.4
train:
  lr: 0.001
  weight_decay: 0.001
  epochs: 2000
  patience: 200
  seeds: 1
