# The paper's settings for Cora, on PubMed with a tenth of its spectrum.
data:
  graph: PubMed
  split: balanced
  normalise_features: true
spectrum:
  k: 2000
model:
  propagate: logits
  layers: 2
  heads: 2
  width: 32
  p_tran: 0.2
  p_feat: 0.6
  p_prop: 0.2
train:
  lr: 0.0002
  weight_decay: 0.0001
  epochs: 2000
  patience: 200
  seeds: 1
