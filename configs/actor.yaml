# The paper's settings for Actor. It reports ten seeds: add --seeds 10.
data:
  graph: Actor
  split: balanced
  normalise_features: true
spectrum:
  k: all
model:
  propagate: logits
  layers: 2
  heads: 1
  width: 32
  p_tran: 0.5
  p_feat: 0.8
  p_prop: 0.5
train:
  lr: 0.0002
  weight_decay: 0.0001
  epochs: 2000
  patience: 200
  seeds: 1
