# The paper's settings for Photo. It reports ten seeds: add --seeds 10.
data:
  graph: Photo
  split: balanced
  normalise_features: true
spectrum:
  k: all
model:
  propagate: logits
  layers: 2
  heads: 4
  width: 32
  p_tran: 0.2
  p_feat: 0.3
  p_prop: 0.2
train:
  lr: 0.0002
  weight_decay: 0.0001
  epochs: 2000
  patience: 200
  seeds: 1
