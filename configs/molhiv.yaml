# The paper's settings for MolHIV.
data:
  graph: ogbg-molhiv
spectrum:
  k: all
model:
  variant: small
  mixer: softmax
  layers: 8
  heads: 4
  width: 80
  p_tran: 0.1
  p_feat: 0.1
  p_attn: 0.3
train:
  metric: roc_auc
  optimiser: adamw
  lr: 0.0001
  weight_decay: 0.0001
  epochs: 50
  warmup: 5
  patience: 50
  batch: 64
