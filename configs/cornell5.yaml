# The paper's settings for Penn94, on a smaller graph of the same kind, with the same share of its spectrum.
data:
  graph: Cornell5
  split: random
spectrum:
  k: 1350
  k_top: 1350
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
