# The paper's model for the band-rejection filter. Adam forgets the first, huge gradients sooner, and the rate warms up and falls.
data:
  graph: 2dgrid
  filter: band-rejection
spectrum:
  k: all
model:
  propagate: logits
  layers: 1
  heads: 1
  width: 16
train:
  lr: 0.02
  beta2: 0.9
  warmup: 100
  epochs: 1000
  patience: 1000
  precision: float32
