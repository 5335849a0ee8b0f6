# A start for your own SMILES: python -m specformer.train own-molecules data.graph=molecules.csv
data:
  split: auto
spectrum:
  k: all
model:
  variant: small
  mixer: plain
  layers: 4
  heads: 4
  width: 80
  p_tran: 0.1
  p_feat: 0.05
train:
  optimiser: adamw
  lr: 0.001
  weight_decay: 0.0005
  epochs: 100
  warmup: 5
  patience: 100
  batch: 32
