# The paper's settings for MolPCBA.
data:
  graph: ogbg-molpcba
spectrum:
  k: all
model:
  variant: medium
  mixer: softmax
  layers: 8
  heads: 8
  width: 272
  p_tran: 0.3
  p_feat: 0.1
  p_attn: 0.1
train:
  metric: ap
  optimiser: adamw
  lr: 0.0005
  weight_decay: 0.005
  epochs: 30
  warmup: 5
  patience: 30
  batch: 64
