# A start for your own small graphs: python -m specformer.train own-graphs data.graph=DIRECTORY
data:
  split: auto
spectrum:
  k: all
model:
  variant: small
  mixer: plain
  layers: 3
  heads: 2
  width: 48
  p_tran: 0.1
  p_feat: 0.1
train:
  optimiser: adamw
  lr: 0.002
  weight_decay: 0.01
  epochs: 100
  warmup: 5
  patience: 100
  batch: 32
