# The paper's settings for CiteSeer. It reports ten seeds: add --seeds 10.
data:
  graph: CiteSeer
  split: balanced
  normalise_features: true
spectrum:
  k: all
model:
  propagate: logits
  layers: 2
  heads: 2
  width: 32
  p_tran: 0
  p_feat: 0.7
  p_prop: 0.5
train:
  lr: 0.0002
  weight_decay: 0.001
  epochs: 2000
  patience: 200
  seeds: 1
