# The paper's settings for ZINC.
data:
  graph: ZINC
spectrum:
  k: all
model:
  variant: small
  mixer: plain
  layers: 4
  heads: 8
  width: 160
  p_tran: 0.1
  p_feat: 0.05
  p_attn: 0
train:
  metric: mae
  optimiser: adamw
  lr: 0.001
  weight_decay: 0.0005
  epochs: 1000
  warmup: 50
  patience: 1000
  batch: 32
